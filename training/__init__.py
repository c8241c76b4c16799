"""Optimizers, data, checkpoints and the training loop."""

import typing as _typing

from vbtensor.core.spellings import advise as _advise

from . import datasets
from .checkpoint import load, save
from .clipping import clip_grad_norm_
from .early_stopping import EarlyStopping
from .evaluation import evaluate
from .history import History
from .loader import DataLoader
from .loop import fit
from .metrics import BatchMean, accuracy, binary_accuracy
from .optimizers import SGD, Adam, AdamW, Optimizer
from .prediction import predict

if not _typing.TYPE_CHECKING:  # to a type checker this would make every name valid
    __getattr__ = _advise(__name__)

__all__ = [
    "AdamW",
    "Adam",
    "SGD",
    "Optimizer",
    "clip_grad_norm_",
    "DataLoader",
    "datasets",
    "save",
    "load",
    "fit",
    "evaluate",
    "predict",
    "accuracy",
    "binary_accuracy",
    "BatchMean",
    "EarlyStopping",
    "History",
]
