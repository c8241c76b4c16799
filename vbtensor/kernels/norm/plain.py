"""The norms in XLA, on floats of at least 32 bits.

Batch and group norm see (samples, rows, channels), in which a group of neighbouring channels of one sample
shares its moments. Those are stacked as (6, samples, groups). For batch norm, the batch is one sample.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..precision import at_least_float32
from ..scaling import unit_of
from .moments import Moments, moments, standardised


def _affine(y: Array, weight: Array | None, bias: Array | None) -> Array:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _in_groups(x: Array, groups: int) -> Array:
    return x.reshape(*x.shape[:2], groups, x.shape[2] // groups)


def measure(x: Array, *, groups: int, eps: float) -> Array:
    return jnp.stack(moments(_in_groups(at_least_float32(x), groups), (1, 3), eps))[:, :, 0, :, 0]


def by_channel(x: Array, own: Array, weight: Array | None, bias: Array | None) -> Array:
    """`own` has the moments of this very x, and counts as a constant."""
    if own.shape[2] == x.shape[2]:
        return _each_channel(x, weight, bias, Moments(*own[:, :, None]))
    y = standardised(_in_groups(x, own.shape[2]), Moments(*own[:, :, None, :, None]), (1, 3))[0]
    return _affine(y.reshape(x.shape), weight, bias)


@jax.custom_jvp
def _each_channel(x: Array, weight: Array | None, bias: Array | None, own: Moments) -> Array:
    return _affine(standardised(x, own, (1,))[0], weight, bias)


@_each_channel.defjvp
def _each_channel_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Arranged so that the backward pass has two sums over the batch, where JAX's own would have six."""
    (x, weight, _, own), (x_dot, weight_dot, bias_dot, _) = primals, tangents
    y, inverse = standardised(x, own, (1,))
    scaled = x_dot * (inverse if weight is None else inverse * weight)
    slope = (0 if weight is None else weight_dot) - (scaled * y).mean(1, keepdims=True)
    offset = (0 if bias_dot is None else bias_dot) - scaled.mean(1, keepdims=True)
    return _each_channel(*primals), scaled + y * slope + offset


def by_row(
    x: Array, weight: Array | None, bias: Array | None, *, rank: int, centred: bool, eps: float
) -> Array:
    """Layer norm over the last `rank` axes, or if it is not `centred`, RMS norm."""
    axes, floor = tuple(range(-rank, 0)), math.sqrt(eps)
    if centred:
        return _affine(standardised(x, moments(x, axes, eps), axes)[0], weight, bias)
    unit = unit_of(x, axes, floor)
    x = x * (1 / unit)
    square = jnp.square(x).mean(axes, keepdims=True) + jnp.square(floor / unit)
    return _affine(x * lax.rsqrt(square), weight, bias)
