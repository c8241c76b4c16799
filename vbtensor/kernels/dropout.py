"""Uniform draws and dropout. The C++ has the bits of JAX's Threefry, so a seed gives the same everywhere."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import native
from .tuned import Form, Tuned


def _plain_uniform(top: Any, key: Array, *, count: int) -> Any:
    # Drawn flat: XLA takes far longer to compile Threefry for an array with many axes.
    return jax.random.uniform(jax.random.wrap_key_data(key, impl="threefry2x32"), (count,), jnp.float32) * top


def _plain_stays(p: Array, key: Array, *, count: int) -> Any:
    return _plain_uniform(1, key, count=count) >= p


def has_same_bits() -> bool:
    """JAX has an older way to count, which the C++ does not know."""
    return bool(jax.config.jax_threefry_partitionable)  # type: ignore[attr-defined]


def _stays_in_cpp(p: Array, key: Array, *, count: int) -> Any:
    return native.call("dropout", "dropout_mask", jax.ShapeDtypeStruct((count,), jnp.int8), p, key) != 0


def _suits_cpp(p: Array, key: Array, *, count: int) -> bool:
    return count >= 2**12 and has_same_bits()


_stays = Tuned("dropout_mask", _plain_stays, Form("cpu", _stays_in_cpp, _suits_cpp, "dropout"))
_stays.constant()


def _uniform_in_cpp(top: Array, key: Array, *, count: int) -> Any:
    return native.call("dropout", "uniform", jax.ShapeDtypeStruct((count,), top.dtype), top, key)


# XLA's loop over the rounds holds three more arrays of the result's size.
_uniform = Tuned("uniform", _plain_uniform, Form("cpu", _uniform_in_cpp, _suits_cpp, "dropout"))
_uniform.constant()


def uniform(key: Array, count: int) -> Array:
    """What `jax.random.uniform` gives in float32."""
    draws: Array = _uniform(jnp.ones((), jnp.float32), key, count=count)
    return draws


def normal(key: Array, count: int) -> Array:
    """What `jax.random.normal` gives in float32: the inverse error function, on draws short of -1 and 1."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, count) - (1 - 2**-24))


def dropout(x: Array, key: Array, p: Any) -> Array:
    if jnp.ndim(p):
        stays = _plain_stays(jnp.broadcast_to(p, x.shape).ravel(), key, count=math.prod(x.shape))
    else:
        stays = _stays(jnp.asarray(p, jnp.float32), key, count=math.prod(x.shape))
    scale = 1 / jnp.where(p == 1, 1, 1 - jnp.asarray(p, jnp.promote_types(x.dtype, jnp.float32)))
    return jnp.where(stays.reshape(x.shape), x * scale, 0).astype(x.dtype)
