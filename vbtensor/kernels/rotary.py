"""Rotary positions on (..., length, width)."""

import jax
import jax.numpy as jnp
from jax import Array

from . import native
from .tuned import Form, Tuned


def rotary(x: Array, positions: Array, speeds: Array, *, interleaved: bool) -> Array:
    angles = positions.astype(speeds.dtype)[..., None] * speeds
    if positions.ndim == 2:
        angles = jnp.expand_dims(angles, range(1, x.ndim - 2))
    turn = _plain if jnp.issubdtype(positions.dtype, jnp.floating) else _turn  # only floats have a gradient
    y: Array = turn(x.astype(speeds.dtype), jnp.cos(angles), jnp.sin(angles), interleaved=interleaved)
    return y.astype(x.dtype)


def _plain(x: Array, cos: Array, sin: Array, *, interleaved: bool) -> Array:
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else jnp.split(x, 2, -1)
    return jnp.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2).reshape(x.shape)


def _in_cpp(x: Array, cos: Array, sin: Array, *, interleaved: bool) -> Array:
    """XLA would work out the sines again for every head. The swaps cancel those around, as in attention."""
    x = x.swapaxes(1, 2)
    y: Array = native.call("rotary", "rotary", jax.ShapeDtypeStruct(x.shape, x.dtype), x, cos, sin)
    return y.swapaxes(1, 2)


def _suits_cpp(x: Array, cos: Array, sin: Array, *, interleaved: bool) -> bool:
    return x.ndim == 4 and not interleaved and x.shape[3] >= 16


_turn = Tuned("rotary", _plain, Form("cpu", _in_cpp, _suits_cpp, "rotary"))
_turn.linear(lambda grad, cos, sin, **options: _turn(grad, cos, -sin, **options))
