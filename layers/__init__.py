"""Layers, losses and initialisers."""

from vbtensor import (
    Module,
    Parameter,
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    cross_entropy,
    ctc_loss,
    gaussian_nll_loss,
    huber_loss,
    kl_div,
    l1_loss,
    linear_cross_entropy,
    mse_loss,
    nll_loss,
    normalized_adjacency,
    smooth_l1_loss,
    triplet_margin_loss,
)
from vbtensor.extend import publish as _publish

from . import init, models
from .activations import (
    CELU,
    ELU,
    GELU,
    GLU,
    SELU,
    Hardshrink,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    RReLU,
    Sigmoid,
    Softmax,
    Softmin,
    Softplus,
    Softshrink,
    Softsign,
    Swish,
    Tanh,
    Tanhshrink,
    Threshold,
)
from .attention import KVCache, MultiheadAttention, Rotary
from .basic import ChannelDropout, Dropout, Flatten, Identity, Linear, Sequential
from .batch_norm import BatchNorm
from .conv import Conv1D, Conv2D, Conv3D, ConvTranspose1D, ConvTranspose2D, ConvTranspose3D
from .embedding import Embedding
from .graph import GraphConv
from .lora import add_lora, load_lora, merge_lora, save_lora
from .norms import GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from .pool import (
    AdaptiveAvgPool1D,
    AdaptiveAvgPool2D,
    AdaptiveAvgPool3D,
    AdaptiveMaxPool1D,
    AdaptiveMaxPool2D,
    AdaptiveMaxPool3D,
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    GlobalAvgPool2D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)
from .recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from .resizing import Fold, Pad, PixelShuffle, PixelUnshuffle, Unfold, Upsample
from .spiking import LIF
from .torch_state import load_torch_state, torch_state
from .transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from .weight_norms import remove_norm, spectral_norm, weight_norm

# fmt: off
__all__ = [
    "Module", "Parameter", "init", "models", "load_torch_state", "torch_state",
    "add_lora", "merge_lora", "save_lora", "load_lora",
    "Linear", "Sequential", "Identity", "Flatten", "Dropout", "ChannelDropout", "Embedding",
    "Conv1D", "Conv2D", "Conv3D", "ConvTranspose1D", "ConvTranspose2D", "ConvTranspose3D",
    "MaxPool1D", "MaxPool2D", "MaxPool3D", "AvgPool1D", "AvgPool2D", "AvgPool3D", "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D", "AdaptiveAvgPool3D", "AdaptiveMaxPool1D", "AdaptiveMaxPool2D", "AdaptiveMaxPool3D",
    "GlobalAvgPool2D",
    "Upsample", "PixelShuffle", "PixelUnshuffle", "Unfold", "Fold", "Pad",
    "BatchNorm", "LayerNorm", "RMSNorm", "GroupNorm", "InstanceNorm", "weight_norm", "spectral_norm",
    "remove_norm",
    "MultiheadAttention", "KVCache", "Rotary", "Transformer", "TransformerEncoder", "TransformerDecoder",
    "TransformerEncoderLayer", "TransformerDecoderLayer",
    "RNN", "LSTM", "GRU", "RNNCell", "LSTMCell", "GRUCell",
    "ReLU", "LeakyReLU", "ELU", "GELU", "Swish", "Sigmoid", "Tanh", "ReLU6", "SELU", "CELU", "Mish",
    "Hardtanh", "Hardsigmoid", "Hardswish", "Softplus", "Softsign", "LogSigmoid", "Tanhshrink",
    "Softshrink", "Hardshrink", "Threshold", "PReLU", "RReLU", "Softmax", "LogSoftmax", "Softmin", "GLU",
    "GraphConv", "normalized_adjacency", "LIF",
    "cross_entropy", "binary_cross_entropy_with_logits", "mse_loss", "l1_loss", "huber_loss", "kl_div",
    "nll_loss", "binary_cross_entropy", "smooth_l1_loss", "ctc_loss", "cosine_embedding_loss",
    "triplet_margin_loss", "gaussian_nll_loss", "linear_cross_entropy",
]
# fmt: on

_publish(__name__, moved={"vbtensor.layers.losses": "vbtensor"})
