"""Sparse products in C++ (`native/sparse.cc`). Each gives None where it cannot run."""

import jax
import jax.numpy as jnp
from jax import lax

from . import native
from .sparse_pattern import Pattern
from .sparse_xla import take


def sparse_dense(values: jax.Array, dense: jax.Array, pattern: Pattern) -> jax.Array | None:
    wide = dense.shape[1] > 1  # with one column XLA's form is the faster: it vectorises over the rows
    return _gather(values, dense, pattern) if wide and _takes(values, dense, pattern) else None


def dense_sparse(dense: jax.Array, values: jax.Array, pattern: Pattern) -> jax.Array | None:
    if not _takes(values, dense, pattern):
        return None
    batch, rows = dense.shape

    def follow() -> jax.Array:
        return _run("dense_sparse", values, dense, pattern, (batch, pattern.shape[1]))

    def every_row() -> jax.Array:
        return _gather(take(values, pattern.own.transposing), dense.T, pattern.T).T

    if batch <= 2:
        return follow()
    # Following a spike is scalar; gathering does every row, but for the whole batch at once. It would also
    # multiply a silent input by an infinite weight.
    few = (dense != 0).sum(dtype=jnp.float32) < rows * (2 + batch / 10)
    result: jax.Array = lax.cond(
        lax.cond(few, lambda: True, lambda: ~jnp.isfinite(values).all()), follow, every_row
    )
    return result


def _takes(values: jax.Array, dense: jax.Array, pattern: Pattern) -> bool:
    return native.has("sparse", values, dense) and min(*pattern.shape, pattern.own.columns.size) > 0


def _gather(values: jax.Array, dense: jax.Array, pattern: Pattern) -> jax.Array:
    return _run("sparse_dense", values, dense, pattern, (pattern.shape[0], dense.shape[1]))


def _run(
    kernel: str, values: jax.Array, dense: jax.Array, pattern: Pattern, shape: tuple[int, int]
) -> jax.Array:
    indices = (array.astype(jnp.int32) for array in (pattern.own.pointers, pattern.own.columns))
    result: jax.Array = native.call(
        "sparse", kernel, jax.ShapeDtypeStruct(shape, dense.dtype), values, dense, *indices
    )
    return result
