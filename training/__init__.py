"""Optimizers, data, checkpoints and the training loop."""

from vbtensor.extend import publish as _publish

from . import augment, datasets, lr_scheduler
from .checkpoints.saving import load, save
from .data.loader import DataLoader
from .data.padding import PaddedLoader
from .data.samplers import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from .fitting.early_stopping import EarlyStopping
from .fitting.epoch_metrics import auc, f1_score, precision, recall
from .fitting.evaluation import evaluate
from .fitting.history import History
from .fitting.loop import fit
from .fitting.metrics import BatchMean, accuracy, binary_accuracy, top_k_accuracy
from .fitting.prediction import predict
from .optim.adam import Adam, AdamW
from .optim.adaptive import Adadelta, Adagrad, Adamax, RMSprop
from .optim.averaging import EMA
from .optim.clipping import clip_grad_norm_
from .optim.lbfgs import LBFGS
from .optim.optimizer import Optimizer
from .optim.scaling import GradScaler
from .optim.sgd import SGD

__all__ = [
    "AdamW", "Adam", "SGD", "RMSprop", "Adagrad", "Adadelta", "Adamax", "LBFGS", "Optimizer",
    "lr_scheduler", "clip_grad_norm_", "EMA", "GradScaler",
    "DataLoader", "SequentialSampler", "RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler",
    "BatchSampler", "PaddedLoader", "datasets", "augment",
    "save", "load",
    "fit", "evaluate", "predict", "EarlyStopping", "History",
    "accuracy", "binary_accuracy", "top_k_accuracy", "auc", "f1_score", "precision", "recall", "BatchMean",
]  # fmt: skip

_publish(
    __name__,
    moved={
        f"{__name__}.batches": f"{__name__}.data.batches",
        f"{__name__}.loader": f"{__name__}.data.loader",
        **{
            f"{__name__}.{old}": __name__
            for old in (
                "checkpoint", "clipping", "early_stopping", "evaluation", "history", "loop", "metrics",
                "optimizers",
            )
        },
    },
)  # fmt: skip
