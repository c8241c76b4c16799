"""Pooling on NHWC images, with its explicit backward op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from ..core.dispatch import TensorLike, apply
from ..core.faults import Range
from ..kernels import pool
from .arguments import as_array, as_shape, cast, checked_indices, float_or_default
from .conv import Padding, Pair, as_pair, require_images, window_padding

if TYPE_CHECKING:
    from ..tensors import Tensor


def _window(
    name: str, shape: tuple[int, ...], size: Pair, stride: Pair | None, padding: Padding
) -> pool.Window:
    require_images(name, shape)
    sizes = as_pair(name, "size", size)
    strides = sizes if stride is None else as_pair(name, "stride", stride)
    pairs = window_padding(name, padding, shape, sizes, strides)
    if any(max(pair) >= k for pair, k in zip(pairs, sizes, strict=True)) or 0 in shape[1:3]:
        raise ValueError(
            f"{name}: with padding {padding} a window of size {sizes} on {shape} would hold nothing but "
            "padding. Use padding smaller than the window."
        )
    return pool.Window(sizes, strides, pairs)


@overload
def max_pool2d(
    x: TensorLike,
    size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool2d(
    x: TensorLike,
    size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    *,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def max_pool2d(
    x: TensorLike, size: Pair, stride: Pair | None = None, padding: Padding = 0, return_indices: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """The largest value of each window; `stride` defaults to `size`.

    Padding never wins, NaN always does, and the first cell in row order wins a tie. The indices are flat
    positions in x, for `max_pool2d_backward`.
    """
    if not isinstance(return_indices, bool | np.bool_):
        raise TypeError(
            f"max_pool2d: the fifth argument is return_indices, got {return_indices!r}. There is no dilation."
        )
    images = as_array(x)
    window = _window("max_pool2d", images.shape, size, stride, padding)
    if return_indices and math.prod(images.shape) >= 2**31:
        raise ValueError(
            f"max_pool2d: int32 indices cannot address shape {images.shape}. Use a smaller batch."
        )
    output: Tensor = apply(pool.max_pool2d, images, window=window)
    return (output, apply(pool.max_pool2d_indices, images, window=window)) if return_indices else output


def max_pool2d_backward(grad_output: TensorLike, arg_max: TensorLike, input_shape: Sequence[int]) -> Tensor:
    """The gradient of `max_pool2d`: each value of `grad_output` added at its flat index `arg_max`."""
    name, gradient, indices = "max_pool2d_backward", as_array(grad_output), as_array(arg_max)
    shape = as_shape(name, [input_shape])
    require_images(name, shape, "input_shape")
    if gradient.shape != indices.shape:
        raise ValueError(
            f"{name}: grad_output is {gradient.shape} but arg_max is {indices.shape}. They must match."
        )
    size = math.prod(shape)
    valid = Range(0, size, f"{name}: index {{}} is out of range for the {size} elements of shape {shape}.")
    indices = checked_indices(name, "arg_max", indices, valid)
    return apply(pool.max_pool2d_backward, gradient, indices, input_shape=shape)


def avg_pool2d(x: TensorLike, size: Pair, stride: Pair | None = None, padding: Padding = 0) -> Tensor:
    """The mean of each window, in which padding counts as zeros; `stride` defaults to `size`."""
    images = as_array(x)
    window = _window("avg_pool2d", images.shape, size, stride, padding)
    return apply(pool.avg_pool2d, cast(images, float_or_default(images.dtype)), window=window)
