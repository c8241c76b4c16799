"""Names in `torch` for what is defined elsewhere: as methods, in `nn.functional`, or by Python."""

from __future__ import annotations

import math
from typing import Any

from ._core import dtypes
from ._tensor import Tensor, TensorType, tensor_type
from .nn import functional as F

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "abs_", "avg_pool1d", "bilinear", "celu", "channel_shuffle",
    "clamp_", "clip_", "constant_pad_nd", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "cosine_similarity", "dropout", "e", "exp_", "group_norm",
    "hardshrink", "index_put_", "inf", "is_complex", "is_floating_point", "is_nonzero", "is_tensor",
    "layer_norm", "max_pool1d", "max_pool2d", "max_pool3d", "nan", "nan_to_num_", "neg_", "newaxis", "numel",
    "pairwise_distance", "pdist", "pi", "pixel_shuffle", "pixel_unshuffle", "prelu", "relu_", "rms_norm",
    "selu", "set_default_tensor_type", "sigmoid_", "sqrt_", "tanh_", "threshold", "typename",
]  # fmt: skip

e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None

FloatTensor, DoubleTensor = tensor_type("Float", dtypes.float32), tensor_type("Double", dtypes.float64)
HalfTensor, BFloat16Tensor = tensor_type("Half", dtypes.float16), tensor_type("BFloat16", dtypes.bfloat16)
LongTensor, IntTensor = tensor_type("Long", dtypes.int64), tensor_type("Int", dtypes.int32)
ShortTensor, CharTensor = tensor_type("Short", dtypes.int16), tensor_type("Char", dtypes.int8)
ByteTensor, BoolTensor = tensor_type("Byte", dtypes.uint8), tensor_type("Bool", dtypes.bool_)

numel, is_nonzero = Tensor.numel, Tensor.is_nonzero
is_floating_point, is_complex = Tensor.is_floating_point, Tensor.is_complex
abs_, clamp_, clip_, exp_, neg_ = Tensor.abs_, Tensor.clamp_, Tensor.clip_, Tensor.exp_, Tensor.neg_
relu_, sigmoid_, sqrt_, tanh_ = Tensor.relu_, Tensor.sigmoid_, Tensor.sqrt_, Tensor.tanh_
nan_to_num_, index_put_ = Tensor.nan_to_num_, Tensor.index_put_

conv1d, conv2d, conv3d = F.conv1d, F.conv2d, F.conv3d
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    F.conv_transpose1d,
    F.conv_transpose2d,
    F.conv_transpose3d,
)
max_pool1d, max_pool2d, max_pool3d, avg_pool1d = F.max_pool1d, F.max_pool2d, F.max_pool3d, F.avg_pool1d
celu, selu, prelu, hardshrink, threshold = F.celu, F.selu, F.prelu, F.hardshrink, F.threshold
cosine_similarity, pairwise_distance, pdist = F.cosine_similarity, F.pairwise_distance, F.pdist
pixel_shuffle, pixel_unshuffle, channel_shuffle = F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle
layer_norm, group_norm, rms_norm, bilinear = F.layer_norm, F.group_norm, F.rms_norm, F.bilinear


def constant_pad_nd(input: Tensor, pad: Any, value: float = 0) -> Tensor:
    return F.pad(input, pad, value=value)


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return F.dropout(input, p, train)


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def typename(obj: Any) -> str:
    return obj.type() if isinstance(obj, Tensor) else type(obj).__qualname__


def set_default_tensor_type(t: Any) -> None:
    kind = TensorType.all.get(t, t)
    dtypes.set_default_dtype(kind.dtype)
    dtypes.defaults.device = None if kind.where == "cpu" else kind.where
