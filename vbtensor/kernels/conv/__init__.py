"""2-D convolution and its explicit backward ops, with the table of their forms.

Images are NHWC and filters (KH, KW, C / groups, OutC); the operands of one call share a dtype. The forward
op and its two adjoints are the three partial derivatives of `sum(conv2d(x, filters) * grad_output)`, so the
derivatives of each are the other two, to any order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from .. import dense, elementwise, native
from ..precision import at_least_float32
from ..tuned import Form, Tuned, always, fallen_back
from ..windows import Geometry, Shape
from . import chunks, patches, plain, winograd
from .layer import Layer

__all__ = ["Geometry"]


class _Row(NamedTuple):
    family: str  # a source file of `native/`, or one of `Layer.plan`'s families of XLA forms
    when: Callable[[Layer], bool]
    forms: Sequence[Any]  # the output, the input gradient, the filter gradient. None leaves it to later rows
    halves: Callable[[Layer], bool] | None = None  # when the C++ reads and writes bfloat16 as it is


def _by_pixel(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _pointwise_forward(x: Array, filters: Array, *, layer: Layer) -> Array:
    return dense.product(_by_pixel(x), filters[0, 0]).reshape(layer.y)


def _pointwise_backward_input(grad: Array, filters: Array, *, layer: Layer) -> Array:
    return dense.product(_by_pixel(grad), filters[0, 0], (False, True)).reshape(layer.x)


def _pointwise_backward_filter(grad: Array, x: Array, *, layer: Layer) -> Array:
    return dense.product(_by_pixel(x), _by_pixel(grad), (True, False)).reshape(layer.filters)


_NAMES = "conv2d", "conv2d_backward_input", "conv2d_backward_filter"
_PLAIN = plain.forward, plain.backward_input, plain.backward_filter

# One CPU device runs the first row that fits. docs/kernels.md has the same table in words.
# fmt: off
_IN_CPP = [
    _Row("winograd", Layer.suits_cpp_winograd, [f"winograd_{name}" for name in _NAMES]),
    _Row("product", Layer.is_a_product, [
        _pointwise_forward, _pointwise_backward_input, _pointwise_backward_filter], always),
    _Row("grouped", Layer.suits_cpp_groups, [f"grouped_{name}" for name in _NAMES], always),
    _Row("conv", Layer.suits_cpp_direct, [_NAMES[0], None, _NAMES[2]], Layer.is_one_wide_product),
    _Row("conv", Layer.suits_cpp_input_gradient, [None, _NAMES[1], None], Layer.is_one_wide_product),
]
_IN_XLA = [
    _Row("xla", always, _PLAIN),
    _Row("depthwise", always, [
        patches.depthwise_forward, patches.depthwise_backward_input, patches.depthwise_backward_filter]),
    _Row("grouped", always, [plain.forward, plain.backward_input, patches.backward_filter]),
    _Row("blocks", Layer.has_one_channel, [patches.depthwise_forward, None, None]),
    _Row("blocks", Layer.has_wide_blocks, [None, None, patches.blocked_backward_filter]),
    _Row("blocks", always, [patches.blocked_forward, plain.backward_input, patches.backward_filter]),
    _Row("winograd", always, [winograd.forward, winograd.backward_input, winograd.backward_filter]),
    _Row("patches", Layer.prefers_matmul, [patches.forward, patches.backward_input, None]),
    _Row("patches", Layer.is_strided, [None, patches.backward_input, None]),
    _Row("patches", always, [plain.forward, plain.backward_input, patches.backward_filter]),
]
# fmt: on


def run_cpp(source: str, kernel: str, part: int, *arrays: Array, layer: Layer, **options: Any) -> Any:
    stride, padding, dilation, groups, _ = layer.geometry
    result = ShapeDtypeStruct((layer.y, layer.x, layer.filters)[part], arrays[0].dtype)
    before = [margin for margin, _ in padding]
    return native.call(
        source,
        kernel,
        result,
        *arrays,
        stride=stride,
        before=before,
        dilation=dilation,
        groups=groups,
        **options,
    )


def _tuned(part: int) -> Tuned:
    """One column of the table as a kernel."""

    def fits(row: _Row, a: Array, b: Array, *, layer: Layer) -> bool:
        given = [(layer.x, layer.filters), (layer.y, layer.filters), (layer.y, layer.x)][part]
        return (
            (a.shape, b.shape) == given
            and (row in _IN_CPP or row.family == layer.plan.family)
            and row.when(layer)
        )

    def in_xla(form: Any) -> Any:
        in_chunks = partial(chunks.summed if part == 2 else chunks.mapped, form)
        return fallen_back(in_chunks) if form is _PLAIN[part] else in_chunks

    def in_cpp(source: str, form: Any) -> Any:
        return partial(run_cpp, source, form, part) if isinstance(form, str) else form

    def fits_halves(row: _Row, a: Array, b: Array, *, layer: Layer) -> bool:
        return (
            a.dtype == jnp.bfloat16
            and fits(row, a, b, layer=layer)
            and bool(row.halves and row.halves(layer))
        )

    forms = [
        Form("cpu", in_cpp(row.family, form), partial(when, row), row.family, widens=True, halves=halves)
        for row in _IN_CPP
        for when, halves in [(fits_halves, True), (fits, False)]
        if (form := row.forms[part])
    ]
    forms += [Form("cpu", in_xla(form), partial(fits, row)) for row in _IN_XLA if (form := row.forms[part])]
    return Tuned(_NAMES[part], _PLAIN[part], *forms)


_forward, _backward_input, _backward_filter = map(_tuned, range(3))
_forward.linear(_backward_input, _backward_filter)
_backward_input.linear(_forward, lambda x, grad, layer: _backward_filter(grad, x, layer=layer))
_backward_filter.linear(
    lambda filters, x, layer: _forward(x, filters, layer=layer),
    lambda filters, grad, layer: _backward_input(grad, filters, layer=layer),
)


def _sum_channels(grad: Array, *, shape: Shape) -> Array:
    return at_least_float32(grad).sum(tuple(range(len(shape) - 1))).astype(grad.dtype)


def _has_many_pixels(grad: Array, *, shape: Shape) -> bool:
    return grad.size >= 2**16 and shape[-1] >= 8


_spread_bias = Tuned("spread_bias", elementwise.broadcast_to)
_backward_bias = Tuned(
    "conv2d_backward_bias",
    _sum_channels,
    Form(
        "cpu",
        lambda grad, shape: dense.column_sums(_by_pixel(grad)),
        _has_many_pixels,
        "product",
        widens=True,
        halves=True,
    ),
    Form("cpu", _sum_channels),
)
_spread_bias.linear(_backward_bias)
_backward_bias.linear(_spread_bias)


def add_bias(y: Array, bias: Array | None) -> Array:
    """Add one number per channel (the last axis) to `y`."""
    return y if bias is None else jnp.add(y, _spread_bias(bias, shape=y.shape))


def conv2d(x: Array, filters: Array, bias: Array | None, geometry: Geometry) -> Array:
    """Cross-correlate `x` with `filters`, reading zeros outside the image."""
    return add_bias(_forward(x, filters, layer=Layer(x.shape, filters.shape, geometry)), bias)


def conv2d_backward_input(
    grad_output: Array, filters: Array, input_shape: Shape, geometry: Geometry
) -> Array:
    """The gradient of `conv2d` for its images."""
    grad: Array = _backward_input(grad_output, filters, layer=Layer(input_shape, filters.shape, geometry))
    return grad


def conv2d_backward_filter(grad_output: Array, x: Array, filter_shape: Shape, geometry: Geometry) -> Array:
    """The gradient of `conv2d` for its filters, summed over the batch."""
    grad: Array = _backward_filter(grad_output, x, layer=Layer(x.shape, filter_shape, geometry))
    return grad


def conv2d_backward_bias(grad_output: Array) -> Array:
    """The gradient of `conv2d` for its bias: the sum over everything but the channels."""
    grad: Array = _backward_bias(grad_output, shape=grad_output.shape)
    return grad


def conv_transpose2d(
    x: Array, filters: Array, bias: Array | None, *, shape: Shape, geometry: Geometry
) -> Array:
    height, width, channels, outputs = filters.shape
    grouped = filters.reshape(height, width, channels, geometry.groups, outputs // geometry.groups)
    adjoint = grouped.transpose(0, 1, 4, 3, 2).reshape(height, width, outputs // geometry.groups, x.shape[3])
    return add_bias(conv2d_backward_input(x, adjoint, shape, geometry), bias)
