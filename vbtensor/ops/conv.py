"""Convolution of sequences, images and volumes, with the explicit backward ops for images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..core.context import matmul_precision
from ..core.dispatch import TensorLike, apply
from ..core.dtypes import COMPLEX, FLOATS
from ..kernels import conv
from ..kernels.conv import fused as fused, ranks  # the first declares its fusions
from .arguments import as_array, as_int, as_shape, cast, float_or_default, layer_dtype, one_of, working_in
from .complex import complex
from .creation import asarray
from .shapes import pad
from .windows import (
    AXES,
    Padding,
    Sizes,
    as_sizes,
    channels_last,
    require_rank,
    window_counts,
    window_padding,
)

if TYPE_CHECKING:
    from ..tensors import Tensor

Shape = tuple[int, ...]
PADDING_MODES = "zeros", "reflect", "replicate", "circular"


def _geometry(
    name: str,
    shape: Shape,
    filters: Shape,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    rank: int = 2,
) -> tuple[conv.Geometry, Shape]:
    """The geometry of a convolution of `shape` by `filters`, and the shape of its output."""
    require_rank(name, shape, rank)
    if len(filters) != rank + 2 or 0 in filters[:-2]:
        raise ValueError(f"{name}: filters must be ({AXES[rank]}, in channels, out channels), got {filters}.")
    groups = as_int(name, "groups", groups, 1)
    if shape[-1] != (channels := filters[-2] * groups):
        fix = "try x.transpose(0, 2, 3, 1)" if shape[1] == channels else "channels come last"
        raise ValueError(
            f"{name}: x has {shape[-1]} channels but filters expect {channels} (x is {shape}). "
            + (f"Images are NHWC; {fix}." if rank == 2 else channels_last(rank))
        )
    if filters[-1] % groups:
        raise ValueError(f"{name}: {filters[-1]} output channels do not divide into {groups} groups.")
    strides, dilations = as_sizes(name, "stride", stride, rank), as_sizes(name, "dilation", dilation, rank)
    span = [(k - 1) * d + 1 for k, d in zip(filters[:-2], dilations, strict=True)]
    pairs = window_padding(name, padding, shape, span, strides)
    output = shape[0], *window_counts(shape, span, strides, pairs), filters[-1]
    return conv.Geometry(strides, pairs, dilations, groups, matmul_precision()), output


def _apply(kernel: Callable[..., Any], weight: Any, *operands: Any, **options: Any) -> Tensor:
    """The kernel's result in the dtype of `weight`, or of the first operand if that holds integers."""
    if weight.dtype not in FLOATS:
        weight = cast(weight, float_or_default(operands[0].dtype))
    dtype = layer_dtype(weight)
    return cast(apply(kernel, *working_in(dtype, *operands), **options), dtype)  # type: ignore[no-any-return]


def _layer(kernel: Callable[..., Any], x: Any, weight: Any, bias: Any, **options: Any) -> Tensor:
    if COMPLEX.isdisjoint((x.dtype, weight.dtype)):
        return _apply(kernel, weight, x, weight, bias, **options)
    x, weight = asarray(x), asarray(weight)
    (rr, ri), (ir, ii) = (
        [_layer(kernel, a, b, None, **options) for b in (weight.real, weight.imag)] for a in (x.real, x.imag)
    )
    y = complex(rr - ii, ri + ir)
    return y if bias is None else y + bias


def _convolve(
    kernel: Callable[..., Any],
    rank: int,
    x: TensorLike,
    filters: TensorLike,
    bias: TensorLike | None,
    mode: str,
    *settings: Any,
) -> Tensor:
    name, images, weight = kernel.__name__, as_array(x, [filters]), as_array(filters, [x])
    geometry, _ = _geometry(name, images.shape, weight.shape, *settings, rank=rank)  # type: ignore[misc]
    if mode != "zeros":
        one_of(name, "padding_mode", mode, PADDING_MODES)
        images = pad(images, [(0, 0), *geometry.padding, (0, 0)], mode)
        geometry = geometry._replace(padding=((0, 0),) * rank)
    return _layer(kernel, images, weight, _bias(name, bias, weight), geometry=geometry)


def _bias(name: str, bias: TensorLike | None, filters: Any) -> Any:
    channels = filters.shape[-1]
    if bias is not None and (shape := as_array(bias).shape) != (channels,):
        raise ValueError(
            f"{name}: the bias must be ({channels},), one value per output channel, got {shape}."
        )
    return None if bias is None else as_array(bias, [filters])


def _require_gradient(name: str, gradient: Shape, output: Shape) -> None:
    if gradient != output:
        raise ValueError(
            f"{name}: grad_output is {gradient}, but the forward pass gives {output}. Pass the same stride "
            "and padding as it had."
        )


def conv1d(
    x: TensorLike,
    filters: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Tensor:
    """`conv2d` for x (N, L, C) and filters (K, C / groups, OutC)."""
    return _convolve(ranks.conv1d, 1, x, filters, bias, padding_mode, stride, padding, dilation, groups)


def conv2d(
    x: TensorLike,
    filters: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Tensor:
    """Cross-correlate x (N, H, W, C) with filters (KH, KW, C / groups, OutC), in the filters' dtype.

    `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """
    return _convolve(conv.conv2d, 2, x, filters, bias, padding_mode, stride, padding, dilation, groups)


def conv3d(
    x: TensorLike,
    filters: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Tensor:
    """`conv2d` for x (N, D, H, W, C) and filters (KD, KH, KW, C / groups, OutC)."""
    return _convolve(ranks.conv3d, 3, x, filters, bias, padding_mode, stride, padding, dilation, groups)


def conv2d_backward_input(
    grad_output: TensorLike,
    filters: TensorLike,
    input_shape: Sequence[int],
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` for its input. Cells that no window reads get 0."""
    name, gradient, weight = "conv2d_backward_input", as_array(grad_output), as_array(filters)
    shape = as_shape(name, [input_shape])
    geometry, output = _geometry(name, shape, weight.shape, stride, padding, dilation, groups)
    _require_gradient(name, gradient.shape, output)
    return _apply(conv.conv2d_backward_input, weight, gradient, weight, input_shape=shape, geometry=geometry)


def conv2d_backward_filter(
    grad_output: TensorLike,
    x: TensorLike,
    filter_shape: Sequence[int],
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv2d` for its filters, summed over the batch."""
    name, gradient, images = "conv2d_backward_filter", as_array(grad_output), as_array(x)
    shape = as_shape(name, [filter_shape])
    geometry, output = _geometry(name, images.shape, shape, stride, padding, dilation, groups)
    _require_gradient(name, gradient.shape, output)
    like = gradient if gradient.dtype in FLOATS else cast(gradient, float_or_default(images.dtype))
    return _apply(conv.conv2d_backward_filter, like, gradient, images, filter_shape=shape, geometry=geometry)


def conv2d_backward_bias(grad_output: TensorLike) -> Tensor:
    """The gradient of `conv2d` for its bias: `grad_output` summed over batch, height and width."""
    gradient = as_array(grad_output)
    require_rank("conv2d_backward_bias", gradient.shape, 2, "grad_output")
    return apply(conv.conv2d_backward_bias, cast(gradient, float_or_default(gradient.dtype)))


def conv_transpose1d(
    x: TensorLike,
    filters: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv_transpose2d` for x (N, L, C)."""
    return _transposed(
        ranks.conv_transpose1d, 1, x, filters, bias, stride, padding, output_padding, dilation, groups
    )


def conv_transpose2d(
    x: TensorLike,
    filters: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The adjoint of `conv2d`, which enlarges images. Filters are (KH, KW, C / groups, OutC), as there.

    Each side becomes (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1, or
    size * stride with padding "same".
    """
    return _transposed(
        conv.conv_transpose2d, 2, x, filters, bias, stride, padding, output_padding, dilation, groups
    )


def conv_transpose3d(
    x: TensorLike,
    filters: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv_transpose2d` for x (N, D, H, W, C)."""
    return _transposed(
        ranks.conv_transpose3d, 3, x, filters, bias, stride, padding, output_padding, dilation, groups
    )


def _transposed(
    kernel: Callable[..., Any],
    rank: int,
    x: TensorLike,
    filters: TensorLike,
    bias: TensorLike | None,
    stride: Sizes,
    padding: Padding,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    name, images, weight = kernel.__name__, as_array(x, [filters]), as_array(filters, [x])
    _geometry(name, images.shape, weight.shape, 1, "same", dilation, groups, rank)
    strides, dilations = as_sizes(name, "stride", stride, rank), as_sizes(name, "dilation", dilation, rank)
    extras = as_sizes(name, "output_padding", output_padding, rank, 0)
    if any(e >= s or (e and padding == "same") for e, s in zip(extras, strides, strict=True)):
        raise ValueError(
            f'{name}: output_padding {extras} must be below the stride {strides}, and 0 with "same".'
        )
    cuts = as_sizes(name, "padding", 0 if isinstance(padding, str) else padding, rank, 0)
    size = [
        n * s if padding == "same" else (n - 1) * s - 2 * p + d * (k - 1) + e + 1
        for n, s, p, d, k, e in zip(
            images.shape[1:-1], strides, cuts, dilations, weight.shape[:-2], extras, strict=True
        )
    ]
    if min(size) < 1:
        raise ValueError(
            f"{name}: padding {padding} leaves nothing of the output for x of shape {images.shape}."
        )
    shape = (images.shape[0], *size, weight.shape[-1])
    adjoint = (*weight.shape[:-2], weight.shape[-1] // groups, images.shape[-1])
    geometry, _ = _geometry(name, shape, adjoint, stride, padding, dilation, groups, rank)
    return _layer(kernel, images, weight, _bias(name, bias, weight), shape=shape, geometry=geometry)
