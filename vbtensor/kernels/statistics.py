"""Quantiles and distances."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import native
from .precision import rounded_once
from .reductions import norm, sort
from .tuned import Form, Tuned
from .two_passes import two_passes

_BLOCK = 2**22  # differences that `cdist` holds at once


def quantile(rows: Array, lower: Array, upper: Array, share: Array) -> Array:
    """Between the values of ranks `lower` and `upper` in each row. A row with a NaN gives NaN."""

    def between(rows: Array) -> Array:
        ordered = sort(rows, axis=rows.ndim - 1, descending=False)
        low, high = ordered[..., lower], ordered[..., upper]
        weight = share.astype(rows.dtype)
        # Not `low + weight * (high - low)`, which overflows, and is NaN beside an infinity.
        mixed = jnp.where(weight == 0, low, (1 - weight) * low + weight * jnp.where(weight == 0, 0, high))
        mixed = mixed + lax.stop_gradient(jnp.where((low == high) & jnp.isfinite(low), low - mixed, 0))
        return jnp.moveaxis(jnp.where(jnp.isnan(ordered[..., -1:]), jnp.nan, mixed), -1, 0)

    return rounded_once(between)(rows)


def _distances(a: Array, b: Array, *, order: float) -> Array:
    """From differences. Through a matrix product, near points would lose half their digits."""

    def distances(point: Array) -> Array:
        offsets = point[..., None, :] - b
        return norm(offsets, ord=order, axis=(offsets.ndim - 1,), keepdims=False)

    points, batch = jnp.moveaxis(a, -2, 0), jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = max(_BLOCK // max(math.prod(batch + b.shape[-2:]), 1), 1)
    if len(points) <= rows:
        return jnp.moveaxis(jax.vmap(distances)(points), 0, -2)
    return jnp.moveaxis(lax.map(jax.checkpoint(distances), points, batch_size=rows), 0, -2)


def _forward(a: Array, b: Array) -> Any:
    lengths = native.call(
        "distances", "distances", jax.ShapeDtypeStruct((*a.shape[:2], b.shape[1]), a.dtype), a, b.mT
    )
    return [lengths, lengths]


def _backward(a: Array, b: Array, lengths: Array, grad: Array) -> list[Array]:
    return [
        native.call("distances", "distances_backward", own, slope, others, own, apart)
        for slope, others, own, apart in [(grad, b, a, lengths), (grad.mT, a, b, lengths.mT)]
    ]


_passes = two_passes(
    "distances",
    lambda a, b: [_distances(a, b, order=2)] * 2,
    Form("cpu", _forward, source="distances"),
    _backward,
    inputs=2,
)


def _in_cpp(a: Array, b: Array, *, order: float) -> Any:
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (lengths,) = _passes(
        *(jnp.broadcast_to(x, batch + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b))
    )
    return lengths.reshape(*batch, *lengths.shape[1:])


def _suits_cpp(a: Array, b: Array, *, order: float) -> bool:
    is_alike = a.shape[-1] == b.shape[-1] and a.dtype == b.dtype == jnp.float32
    return order == 2 and is_alike and a.size * b.shape[-2] >= 2**16


_cdist = Tuned("cdist", _distances, Form("cpu", _in_cpp, _suits_cpp, "distances", whole=True))


@rounded_once
def cdist(a: Array, b: Array, *, order: float) -> Array:
    lengths: Array = _cdist(a, b, order=order)
    return lengths
