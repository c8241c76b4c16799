"""A convolution with the ops that commonly follow it, as one op."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ...core.rewrites import fuses
from .. import elementwise, pool
from ..endings import NO_ENDING, Ending, takes_endings
from ..norm import batch_norm
from ..windows import Geometry
from . import add_bias, conv2d
from .finishing import apart, finished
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
    y: Array = (finished if is_alike else apart)(x, filters, bias, norm, skip, ending, layer=layer, eps=eps)
    return y
