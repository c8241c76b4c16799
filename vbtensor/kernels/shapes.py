"""Joining, splitting and padding."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp

from ..core.op import takes_complex
from . import native
from .precision import at_least_float32
from .tuned import Form, Tuned


@takes_complex
def concat(*parts: jax.Array, axis: int) -> jax.Array:
    return jnp.concatenate(parts, axis)


@takes_complex
def stack(*parts: jax.Array, axis: int) -> jax.Array:
    return jnp.stack(parts, axis)


@takes_complex
def split(x: jax.Array, *, sizes: tuple[int, ...], axis: int) -> tuple[jax.Array, ...]:
    return tuple(jnp.split(x, list(itertools.accumulate(sizes))[:-1], axis))


@takes_complex
def part(x: jax.Array, *, start: int, size: int, axis: int) -> jax.Array:
    return jax.lax.slice_in_dim(x, start, start + size, axis=axis)


@takes_complex
def with_part(x: jax.Array, part: jax.Array, *, start: int, axis: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(x, part, start, axis)


@takes_complex
def pad(x: jax.Array, value: Any, *, widths: tuple[tuple[int, int], ...], mode: str) -> jax.Array:
    return jnp.pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))


@takes_complex
def tile(x: jax.Array, *, reps: tuple[int, ...]) -> jax.Array:
    return jnp.tile(at_least_float32(jnp.asarray(x)), reps).astype(jnp.result_type(x))


@takes_complex
def repeat(x: jax.Array, *, count: int, axis: int) -> jax.Array:
    return jnp.repeat(at_least_float32(x), count, axis).astype(x.dtype)


def _transposed_in_cpp(x: jax.Array) -> Any:
    return native.call("transpose", "transpose", jax.ShapeDtypeStruct(x.mT.shape, x.dtype), x)


_transposed = Tuned(
    "transpose",
    jnp.matrix_transpose,
    Form("cpu", _transposed_in_cpp, lambda x: x.size >= 2**14 and min(x.shape[1:]) > 1, "transpose"),
)
_transposed.linear(_transposed)


@takes_complex
def flatten_by_channel(x: jax.Array) -> jax.Array:
    """(batch, ..., channels) as one row for each sample, which runs channel by channel."""
    pixels = math.prod(x.shape[1:-1])
    rows: jax.Array = _transposed(x.reshape(x.shape[0], pixels, x.shape[-1]))
    return rows.reshape(x.shape[0], pixels * x.shape[-1])
