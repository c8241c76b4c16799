"""Batch normalisation, over every axis but the last, and the moments that the other norms need too."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .scaling import Axes, unit_of


class Moments(NamedTuple):
    """All keep the axes of x."""

    standardised: Array
    inverse: Array  # 1 / sqrt(variance + eps)
    mean: Array
    variance: Array  # biased


def moments(x: Array, axes: Axes, eps: float) -> Moments:
    """In at least float32. `standardised` and `inverse` are right even where the variance does not fit."""
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    # Measured from the first value, so that equal values give exactly 0, and halved, so that no gap overflows.
    first = tuple(slice(1) if i in axes or i - x.ndim in axes else slice(None) for i in range(x.ndim))
    origin, floor = lax.stop_gradient(x[first]) * 0.5, math.sqrt(eps) / 2
    gaps = x * 0.5 - origin
    unit = unit_of(gaps, axes, floor)
    scale = 1 / unit
    middle = (gaps * scale).mean(axes, keepdims=True)
    centred = gaps * scale - middle
    square = jnp.square(centred).mean(axes, keepdims=True)
    inverse = lax.rsqrt(square + jnp.square(floor / unit))  # XLA would square a factor first
    return Moments(centred * inverse, inverse * scale / 2, (origin + middle * unit) * 2, square * unit * unit * 4)


def _batch_moments(x: Array, eps: float) -> Moments:
    return moments(x, tuple(range(x.ndim - 1)), eps)


def batch_norm(
    x: Array, mean: Array, variance: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Array:
    working = jnp.promote_types(x.dtype, jnp.float32)
    scale = lax.rsqrt(variance.astype(working) + eps)
    y = (x.astype(working) - mean) * (scale if weight is None else scale * weight)
    return (y if bias is None else y + bias).astype(x.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _normalise(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
    y = _batch_moments(x, eps).standardised
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).astype(x.dtype)


@_normalise.defjvp
def _normalise_jvp(eps: float, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Arranged so that the backward pass has two sums over the batch, where JAX's own would have six."""
    (x, weight, bias), (x_dot, weight_dot, bias_dot) = primals, tangents
    (y, inverse, *_), axes = _batch_moments(x, eps), tuple(range(x.ndim - 1))
    scaled = x_dot.astype(y.dtype) * (inverse if weight is None else inverse * weight)
    slope = (0 if weight is None else weight_dot) - (scaled * y).mean(axes)
    offset = (0 if bias is None else bias_dot) - scaled.mean(axes)
    y_dot = scaled + y * slope + offset
    return _normalise(x, weight, bias, eps), y_dot.astype(x.dtype)


def batch_norm_training(
    x: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    eps: float,
    momentum: float,
) -> tuple[Array, Array, Array]:
    """The output, normalised by the batch's own statistics, and the new running mean and variance."""
    mean, variance = (a.ravel() for a in _batch_moments(lax.stop_gradient(x), eps)[2:])
    y = _normalise(x, weight, bias, eps)
    count = x.size // x.shape[-1]
    unbiased = variance * (count / (count - 1))
    return (
        y,
        ((1 - momentum) * running_mean + momentum * mean).astype(running_mean.dtype),
        ((1 - momentum) * running_var + momentum * unbiased).astype(running_var.dtype),
    )
