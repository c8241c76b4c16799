"""Normalisation. Features and channels are on the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.context import context, no_grad
from ..core.dispatch import TensorLike, apply
from ..core.dtypes import FLOATS, bfloat16, float16, float32, float64
from ..core.variable import Variable
from ..kernels import norm as kernels
from .arguments import Shape, as_array, as_float, as_int, as_shape, cast, float_or_default, working_in
from .inplace import copy_, require_writable

if TYPE_CHECKING:
    from ..tensors import Tensor


def layer_norm(
    x: TensorLike,
    normalized_shape: Shape,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias over the last axes, which are `normalized_shape`."""
    shape = as_shape("layer_norm", [normalized_shape], 1)
    eps = _eps("layer_norm", eps)
    return _by_sample(kernels.layer_norm, shape, x, weight, bias, rank=len(shape), eps=eps)


def rms_norm(
    x: TensorLike, normalized_shape: Shape, weight: TensorLike | None = None, eps: float | None = None
) -> Tensor:
    """x / sqrt(mean(x^2) + eps) * weight over the last axes, which are `normalized_shape`.

    `eps` defaults to the machine epsilon of float32, or of float64 in that dtype.
    """
    shape = as_shape("rms_norm", [normalized_shape], 1)
    eps = None if eps is None else _eps("rms_norm", eps)
    return _by_sample(kernels.rms_norm, shape, x, weight, rank=len(shape), eps=eps)


def group_norm(
    x: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each group of neighbouring channels of each sample, on (batch, ..., channels)."""
    shape, groups = as_array(x).shape, as_int("group_norm", "num_groups", num_groups, 1)
    if len(shape) < 2:
        raise ValueError(f"group_norm: x must be (batch, ..., channels), got {shape}. Write x[None].")
    if shape[-1] % groups:
        raise ValueError(
            f"group_norm: the {shape[-1]} channels of {shape} do not divide into {groups} groups."
        )
    eps = _eps("group_norm", eps)
    return _by_sample(kernels.group_norm, shape[-1:], x, weight, bias, groups=groups, eps=eps)


def batch_norm(
    x: TensorLike,
    running_mean: TensorLike,
    running_var: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias for each channel, on (batch, ..., channels).

    With `training` it uses the batch's own statistics, and moves the two running ones (the variance unbiased)
    towards them by `momentum`, in place. Otherwise it uses the running ones.
    """
    array = as_array(x, [running_mean])
    mean, variance, weight, bias = operands = [
        None if a is None else as_array(a, [x]) for a in (running_mean, running_var, weight, bias)
    ]
    shapes = [None if a is None else a.shape for a in operands]
    if mean is None or variance is None or mean.ndim != 1 or set(shapes) - {None, mean.shape}:
        raise ValueError(
            f"batch_norm: the statistics, weight and bias must each be (channels,), got {shapes}."
        )
    if array.ndim < 2 or array.shape[-1:] != mean.shape:
        raise ValueError(
            f"batch_norm: x must be (batch, ..., {mean.shape[0]}), got {array.shape}. Channels come last; "
            "for NCHW write x.transpose(0, 2, 3, 1)."
        )
    dtype, eps = float_or_default((mean if weight is None else weight).dtype), _eps("batch_norm", eps)
    if weight is None and context.autocast is None and array.dtype in (float16, bfloat16):
        dtype = array.dtype  # the statistics are float32 in a half-precision model too
    operands = [*working_in(dtype, array), *operands]
    if not training:
        return cast(apply(kernels.batch_norm, *operands, eps=eps), dtype)  # type: ignore[no-any-return]
    if math.prod(array.shape[:-1]) in (0, 1):
        raise ValueError(
            f"batch_norm: training needs more than one value per channel, but x is {array.shape}. Use a "
            "larger batch (drop_last=True), or call model.eval()."
        )
    if not all(isinstance(a, Variable) and a.dtype in FLOATS for a in (mean, variance)):
        raise TypeError("batch_norm: training writes to the running statistics, so pass float tensors.")
    momentum = as_float("batch_norm", "momentum", momentum, within=(0, 1))
    y, *new = by_the_batch(operands[0], mean, variance, weight, bias, momentum, eps)
    with no_grad():
        require_writable("batch_norm", variance)
        copy_(mean, new[0])
        copy_(variance, new[1])
    return cast(y, dtype)  # type: ignore[no-any-return]


def by_the_batch(
    x: Any, mean: Any, variance: Any, weight: Any, bias: Any, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """x normalised, in its own dtype, and the new running statistics. The operands have been checked."""
    with no_grad():
        own, mean, variance = apply(kernels.batch_statistics, x, mean, variance, eps=eps, momentum=momentum)
    return apply(kernels.batch_norm_training, x, own, weight, bias), mean, variance


def _eps(name: str, eps: float) -> float:
    return as_float(name, "eps", eps, within=(0, math.inf))


def _by_sample(
    kernel: Callable[..., Any], shape: tuple[int, ...], x: TensorLike, *affine: Any, **options: Any
) -> Tensor:
    """The kernel's result for x, which must end in `shape`, and its weight and bias, in their dtype."""
    name = kernel.__name__
    array, affine = as_array(x, affine), tuple(None if a is None else as_array(a, [x]) for a in affine)
    if not shape or array.shape[-len(shape) :] != shape:
        raise ValueError(
            f"{name}: x is {array.shape}, but must end in {shape}. Features and channels come last; for NCHW "
            "write x.transpose(0, 2, 3, 1)."
        )
    given = [a for a in affine if a is not None]
    if any(a.shape != shape for a in given):
        raise ValueError(f"{name}: weight and bias must be {shape}, got {[a.shape for a in given]}.")
    dtype = float_or_default((given or [array])[0].dtype)
    dtype = float32 if context.autocast is not None and dtype != float64 else dtype
    return cast(apply(kernel, *working_in(dtype, array, *affine), **options), dtype)  # type: ignore[no-any-return]
