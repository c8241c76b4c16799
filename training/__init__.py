"""Optimizers, data, checkpoints and the training loop."""

from . import datasets
from .optimizers import SGD, Adam, AdamW, Optimizer, clip_grad_norm_

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm_", "datasets"]
