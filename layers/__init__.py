"""Layers, losses and initialisers."""

from vbtensor import Module, Parameter

from . import init
from .activations import ELU, GELU, LeakyReLU, ReLU, Sigmoid, Swish, Tanh
from .basic import Dropout, Flatten, Identity, Linear, Sequential
from .batch_norm import BatchNorm
from .conv import Conv2D
from .graph import GraphConv, normalized_adjacency
from .losses import binary_cross_entropy_with_logits, cross_entropy, huber_loss, kl_div, l1_loss, mse_loss
from .pool import AvgPool2D, GlobalAvgPool2D, MaxPool2D
from .spiking import LIF

# fmt: off
__all__ = [
    "Module", "Parameter", "init",
    "Linear", "Sequential", "Identity", "Flatten", "Dropout", "BatchNorm",
    "Conv2D", "MaxPool2D", "AvgPool2D", "GlobalAvgPool2D",
    "ReLU", "LeakyReLU", "ELU", "GELU", "Swish", "Sigmoid", "Tanh",
    "GraphConv", "normalized_adjacency", "LIF",
    "cross_entropy", "binary_cross_entropy_with_logits", "mse_loss", "l1_loss", "huber_loss", "kl_div",
]
# fmt: on
