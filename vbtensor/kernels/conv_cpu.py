"""Which form of a convolution a CPU runs."""

import jax
import jax.numpy as jnp

from . import conv_xla
from .conv_xla import Geometry, Shape


def _widen(a: jax.Array) -> jax.Array:
    return a.astype(jnp.promote_types(a.dtype, jnp.float32))


def forward(x: jax.Array, filters: jax.Array, *, geometry: Geometry) -> jax.Array:
    return conv_xla.forward(_widen(x), _widen(filters), geometry=geometry).astype(x.dtype)


def backward_input(grad: jax.Array, filters: jax.Array, *, shape: Shape, geometry: Geometry) -> jax.Array:
    return conv_xla.backward_input(_widen(grad), _widen(filters), shape=shape, geometry=geometry).astype(
        grad.dtype
    )


def backward_filter(grad: jax.Array, x: jax.Array, *, shape: Shape, geometry: Geometry) -> jax.Array:
    return conv_xla.backward_filter(_widen(grad), _widen(x), shape=shape, geometry=geometry).astype(
        grad.dtype
    )
