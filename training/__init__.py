"""Optimizers, data, checkpoints and the training loop."""

from . import datasets

__all__ = ["datasets"]
