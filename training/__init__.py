"""Optimizers, data, checkpoints and the training loop."""
