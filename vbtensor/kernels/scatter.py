"""Combining values into the places that their indices name."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core.faults import saturate
from ..core.op import takes_complex
from .precision import at_least_float32, rounded_once


def _index(indices: Array, rank: int, axis: int) -> tuple[Any, ...]:
    indices = saturate(indices)
    if indices.ndim != rank:
        return (*[slice(None)] * axis, indices)
    grids = jnp.indices(indices.shape, sparse=True)
    return tuple(indices if i == axis else grid for i, grid in enumerate(grids))


@takes_complex
def scatter(x: Array, indices: Array, values: Array, *, axis: int, how: str, include_self: bool) -> Array:
    dtype, index = x.dtype, _index(indices, x.ndim, axis)
    x = at_least_float32(x)
    values = jnp.asarray(values).astype(x.dtype)
    if how == "set":
        return x.at[index].set(values, mode="drop").astype(dtype)
    slices = [n if i == axis else 1 for i, n in enumerate(x.shape)]
    counts = jnp.zeros(x.shape if indices.ndim == x.ndim else slices, jnp.int32).at[index].add(1, mode="drop")
    if how in ("max", "min"):
        return _extreme(x, index, values, how, (counts == 0) | include_self).astype(dtype)
    total = (x if include_self else jnp.where(counts == 0, x, 0)).at[index].add(values, mode="drop")
    return (total if how == "add" else total / jnp.maximum(counts + include_self, 1)).astype(dtype)


def _extreme(x: Array, index: tuple[Any, ...], values: Array, how: str, competes: Array) -> Array:
    """Ties share the gradient, and NaN wins."""
    start = jnp.where(competes, x, _ends(x.dtype)[int(how == "min")])
    peak: Array = getattr(lax.stop_gradient(start).at[index], how)(lax.stop_gradient(values), mode="drop")
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return peak
    spoiled = jnp.isnan(start).astype(jnp.int32).at[index].add(jnp.isnan(values), mode="drop") > 0
    own, wins = competes & (x == peak), values == peak[index]
    ties = own.astype(jnp.int32).at[index].add(wins, mode="drop")
    total = jnp.where(own, x, 0).at[index].add(jnp.where(wins, values, 0), mode="drop")
    return with_slope_of(jnp.where(spoiled, jnp.nan, peak), total / jnp.maximum(ties, 1))


def _ends(dtype: Any) -> Any:
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.array([False, True] if dtype.kind == "b" else [-np.inf, np.inf], dtype)


@takes_complex
@jax.custom_jvp
def with_slope_of(value: Array, twin: Array) -> Array:
    return value


@with_slope_of.defjvp
def _with_slope_of_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return with_slope_of(*primals), tangents[1]


def segment_softmax(x: Array, ids: Array, *, count: int) -> Array:
    """As in `softmax`, -inf gets weight 0 even if its whole segment is -inf."""
    ids = saturate(ids)

    def weights(x: Array) -> Array:
        peak = jax.ops.segment_max(lax.stop_gradient(x), ids, count)[ids]
        powers = jnp.exp(x - jnp.where(peak == -jnp.inf, 0, peak))
        totals = jax.ops.segment_sum(powers, ids, count)
        return powers / jnp.where(totals == 0, 1, totals)[ids]

    return rounded_once(weights)(x)
