"""The table of convolution's forms, and the kernels that it makes: the output and the three gradients."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from .. import dense, elementwise, native
from ..precision import at_least_float32
from ..tuned import Form, Tuned, always, fallen_back
from ..windows import Shape, pad, slide, span
from . import chunks, patches, plain, repair, winograd
from .layer import Layer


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


def _folded_forward(x: Array, filters: Array, *, layer: Layer) -> Array:
    """For few outputs. A row of taps, or all, become outputs too, which are then shifted and added."""
    (rows, columns, inputs, outputs), (_, padding, dilation, *_) = layer.filters, layer.geometry
    kept = 1 if rows * columns * outputs <= 32 else rows
    wide = filters.reshape(kept, -1, inputs, outputs).swapaxes(1, 2).reshape(kept, 1, inputs, -1)
    margins = [(0, 0), padding[1]] if kept > 1 else padding
    geometry = layer.geometry._replace(padding=(padding[0] if kept > 1 else (0, 0), (0, 0)))
    parts = pad(forward(x, wide, layer=Layer(x.shape, wide.shape, geometry)), margins)
    windows = (
        each
        for band in slide(parts, 1, rows // kept, 1, dilation[0])
        for each in slide(band, 2, columns, 1, dilation[1])
    )
    return reduce(jnp.add, (each[..., i * outputs : (i + 1) * outputs] for i, each in enumerate(windows)))


def _exchanged_backward_filter(grad: Array, x: Array, *, layer: Layer) -> Array:
    """That of the adjoint layer, which has few inputs. There x meets the zeros round `grad`."""
    (*size, inputs, outputs), (_, padding, dilation, *_) = layer.filters, layer.geometry
    reach = [span(size[i], dilation[i]) - 1 for i in (0, 1)]
    margins = tuple((reach[i] - before, reach[i] - after) for i, (before, after) in enumerate(padding))
    adjoint = Layer(layer.y, (*size, outputs, inputs), layer.geometry._replace(padding=margins))
    total = backward_filter(x, grad, layer=adjoint)[::-1, ::-1].mT
    return repair.filter_gradient(total, partial(plain.backward_filter, layer=layer), grad, x, tiled=False)


_NAMES = "conv2d", "conv2d_backward_input", "conv2d_backward_filter"
_PLAIN = plain.forward, plain.backward_input, plain.backward_filter

# One CPU device runs the first row that fits. docs/kernels.md has the same table in words.
# fmt: off
_IN_CPP = [
    _Row("winograd", Layer.suits_cpp_winograd, [f"winograd_{name}" for name in _NAMES]),
    _Row("product", Layer.is_a_product, [
        _pointwise_forward, _pointwise_backward_input, _pointwise_backward_filter], always),
    _Row("conv", Layer.suits_cpp_patches, [None, "conv2d_backward_patches", None]),
    _Row("grouped", Layer.suits_cpp_groups, [f"grouped_{name}" for name in _NAMES], always),
    _Row("conv", Layer.has_few_outputs, [_folded_forward, None, _exchanged_backward_filter]),
    _Row("conv", Layer.suits_cpp_direct, _NAMES, Layer.is_one_wide_product),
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


def cpp_forms(
    source: str, run: Any, fits: Callable[..., bool], halves: Callable[[Layer], bool] | None
) -> list[Form]:
    """A kernel on bfloat16 as it is, where `halves` says so, and then on any dtype."""

    def fits_halves(first: Array, *others: Any, layer: Layer, **options: Any) -> bool:
        is_half = first.dtype == jnp.bfloat16
        return is_half and fits(first, *others, layer=layer, **options) and bool(halves and halves(layer))

    form = Form("cpu", run, fits, source, widens=True)
    return [form._replace(when=fits_halves, halves=True), form]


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

    forms = [
        each
        for row in _IN_CPP
        if (form := row.forms[part])
        for each in cpp_forms(row.family, in_cpp(row.family, form), partial(fits, row), row.halves)
    ]
    forms += [Form("cpu", in_xla(form), partial(fits, row)) for row in _IN_XLA if (form := row.forms[part])]
    return Tuned(_NAMES[part], _PLAIN[part], *forms)


forward, backward_input, backward_filter = map(_tuned, range(3))
forward.linear(backward_input, backward_filter)
backward_input.linear(forward, lambda x, grad, layer: backward_filter(grad, x, layer=layer))
backward_filter.linear(
    lambda filters, x, layer: forward(x, filters, layer=layer),
    lambda filters, grad, layer: backward_input(grad, filters, layer=layer),
)


def _sum_channels(grad: Array, *, shape: Shape) -> Array:
    return at_least_float32(grad).sum(tuple(range(len(shape) - 1))).astype(grad.dtype)


def _has_many_pixels(grad: Array, *, shape: Shape) -> bool:
    return grad.size >= 2**16 and shape[-1] >= 8


_spread_bias = Tuned("spread_bias", elementwise.broadcast_to)
backward_bias = Tuned(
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
_spread_bias.linear(backward_bias)
backward_bias.linear(_spread_bias)


def add_bias(y: Array, bias: Array | None) -> Array:
    """Add one number per channel (the last axis) to `y`."""
    return y if bias is None else jnp.add(y, _spread_bias(bias, shape=y.shape))
