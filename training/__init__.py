"""Optimizers, data, checkpoints and the training loop."""

from . import datasets
from .checkpoint import load, save
from .clipping import clip_grad_norm_
from .early_stopping import EarlyStopping
from .evaluation import evaluate, predict
from .history import History
from .loader import DataLoader
from .loop import fit
from .metrics import accuracy
from .optimizers import SGD, Adam, AdamW, Optimizer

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
    "EarlyStopping",
    "History",
]
