"""A convolution with the ops that commonly follow it, as one op."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ...core.rewrites import fuses
from .. import elementwise, pool
from ..endings import NO_ENDING, Ending, takes_endings
from ..norm import batch_norm
from ..tuned import Form, Tuned, always, derived
from ..windows import Geometry
from . import add_bias, conv2d, run_cpp
from .layer import Layer

# A bias and a ReLU keep the order of a channel's values, so they can follow the pool, where there are fewer.


@fuses(conv2d, pool.max_pool2d)
def conv2d_max_pool2d(
    x: Array, filters: Array, bias: Array | None, *, geometry: Geometry, window: pool.Window
) -> Array:
    return add_bias(pool.max_pool2d(conv2d(x, filters, None, geometry), window), bias)


@fuses(conv2d, elementwise.relu, pool.max_pool2d)
def conv2d_relu_max_pool2d(x: Array, filters: Array, bias: Array | None, **options: Any) -> Array:
    return elementwise.relu(conv2d_max_pool2d(x, filters, bias, **options))


@takes_endings(conv2d)
def _conv2d(x: Array, filters: Array, bias: Array | None, **options: Any) -> Any:
    return _conv2d_batch_norm_add(x, filters, bias, None, eps=0, **options)


@fuses(conv2d, batch_norm)
@takes_endings(conv2d, batch_norm)
def conv2d_batch_norm(*operands: Any, **options: Any) -> Any:
    return _conv2d_batch_norm_add(*operands, None, **options)


@fuses(conv2d, batch_norm, elementwise.add)
@takes_endings(conv2d, batch_norm, elementwise.add)
def _conv2d_batch_norm_add(
    x: Array,
    filters: Array,
    bias: Array | None,
    *rest: Any,
    geometry: Geometry,
    eps: float,
    ending: Ending = NO_ENDING,
) -> Array:
    """`rest` is the running statistics, weight and bias of any norm, and then the skip or None."""
    *norm, skip = rest
    layer = Layer(x.shape, filters.shape, geometry)
    is_alike = skip is None or (jnp.shape(skip), jnp.result_type(skip)) == (layer.y, x.dtype)
    y: Array = (_finished if is_alike else _apart)(x, filters, bias, norm, skip, ending, layer=layer, eps=eps)
    return y


def _apart(
    x: Array,
    filters: Array,
    bias: Array | None,
    norm: Any,
    skip: Any,
    ending: Ending,
    *,
    layer: Layer,
    eps: float,
) -> Array:
    y = conv2d(x, filters, bias, layer.geometry)
    y = batch_norm(y, *norm, eps=eps) if norm else y
    return ending(y if skip is None else elementwise.add(y, skip))


def _in_cpp(
    source: str,
    x: Array,
    filters: Array,
    bias: Array | None,
    norm: Any,
    skip: Any,
    ending: Ending,
    *,
    layer: Layer,
    eps: float,
) -> Any:
    """As native/epilogue.h takes it."""
    zeros = jnp.zeros(layer.y[3], jnp.promote_types(x.dtype, jnp.float32))
    mean, variance, weight, shift = norm or [None] * 4
    centre = (zeros if mean is None else mean.astype(zeros.dtype)) - (0 if bias is None else bias)
    scale = zeros + 1 if variance is None else lax.rsqrt(variance.astype(zeros.dtype) + eps)
    rows = centre, scale if weight is None else scale * weight, zeros if shift is None else zeros + shift
    arrays = x, filters, *rows, ending.settings(x), *([] if skip is None else [skip])
    kernel = "conv2d" if source == "conv" else f"{source}_conv2d"
    return run_cpp(source, kernel, 0, *arrays, layer=layer, ending=ending.kind)


def _forms(source: str, when: Callable[[Layer], bool], halves: Callable[[Layer], bool] | None) -> list[Form]:
    def fits(x: Array, *_: Any, layer: Layer, eps: float) -> bool:
        return x.shape == layer.x and when(layer)

    def fits_halves(x: Array, *_: Any, layer: Layer, eps: float) -> bool:
        return x.dtype == jnp.bfloat16 and fits(x, layer=layer, eps=eps) and bool(halves and halves(layer))

    form = Form("cpu", partial(_in_cpp, source), fits, source, widens=True)
    return [form._replace(when=fits_halves, halves=True), form]


_finished = Tuned(
    "finished_conv2d",
    _apart,
    *_forms("winograd", Layer.suits_cpp_winograd, None),
    *_forms("grouped", Layer.suits_cpp_groups, always),
    *_forms("conv", Layer.suits_cpp_direct, Layer.is_one_wide_product),
    Form("cpu", _apart),
)
_finished.rule(partial(derived, _apart))
