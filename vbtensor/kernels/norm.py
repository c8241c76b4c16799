"""Batch normalisation, over every axis but the last."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def batch_statistics(x: Array) -> tuple[Array, Array]:
    """The mean and the biased variance of each channel, in at least float32."""
    x, axes = x.astype(jnp.promote_types(x.dtype, jnp.float32)), tuple(range(x.ndim - 1))
    mean = x.mean(axes)
    return mean, jnp.square(x - mean).mean(axes)


def batch_norm(
    x: Array, mean: Array, variance: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Array:
    working = jnp.promote_types(x.dtype, jnp.float32)
    scale = lax.rsqrt(variance.astype(working) + eps)
    y = (x.astype(working) - mean) * (scale if weight is None else scale * weight)
    return (y if bias is None else y + bias).astype(x.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _normalise(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
    return batch_norm(x, *batch_statistics(x), weight, bias, eps=eps)


@_normalise.defjvp
def _normalise_jvp(eps: float, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Arranged so that the backward pass has two sums over the batch, where JAX's own would have six."""
    (x, weight, bias), (x_dot, weight_dot, bias_dot) = primals, tangents
    mean, variance = batch_statistics(x)
    inverse, axes = lax.rsqrt(variance + eps), tuple(range(x.ndim - 1))
    centred = x.astype(mean.dtype) - mean
    scaled = x_dot.astype(mean.dtype) * (inverse if weight is None else inverse * weight)
    slope = (0 if weight is None else weight_dot) - (scaled * centred).mean(axes) * inverse
    offset = (0 if bias is None else bias_dot) - scaled.mean(axes)
    y_dot = scaled + centred * (slope * inverse) + offset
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
    mean, variance = batch_statistics(lax.stop_gradient(x))
    y = _normalise(x, weight, bias, eps)
    count = x.size // x.shape[-1]
    unbiased = variance * (count / (count - 1))
    return (
        y,
        ((1 - momentum) * running_mean + momentum * mean).astype(running_mean.dtype),
        ((1 - momentum) * running_var + momentum * unbiased).astype(running_var.dtype),
    )
