"""Ops that go by the order of values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

import vbtensor as vb

from ...core.dispatch import apply
from .._core.calls import axis_of, lifted, native, public
from .._core.host import from_host
from .._core.returned import Picked
from .._core.state import wrap
from .reductions import _picked

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "argsort", "cummax", "cummin", "histc", "kthvalue", "median", "mode", "msort", "nanmedian", "quantile",
    "sort", "topk", "unique", "unique_consecutive",
]  # fmt: skip


def _ranked(x: Tensor, dim: int) -> tuple[vb.Tensor, int]:
    return x._native().detach().reshape(x.shape or 1), axis_of(dim, x.ndim)


@public
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Tensor:
    return wrap(vb.argsort(*_ranked(input, dim), descending).reshape(input.shape))


@public
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Picked:
    return _picked(input, argsort(input, dim, descending), dim)


@public
def msort(input: Tensor) -> Tensor:
    return sort(input, 0).values


@public
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    if not input.shape or k == 0:
        return _picked(input, argsort(input, dim).narrow(dim, 0, 0) if input.shape else argsort(input), dim)
    return Picked(*lifted(vb.topk, input, k, dim, largest))


@public
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Picked:
    x, axis = _ranked(input, dim)
    if not 1 <= k <= x.shape[axis]:
        raise RuntimeError(f"kthvalue(): k is {k}, but the dimension has {x.shape[axis]} elements.")
    return _picked(input, wrap(vb.take(vb.argsort(x, axis), [k - 1], axis)), dim, keepdim)


def _median(skips_nan: bool) -> Callable[..., Any]:
    def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        """The lower of two in the middle."""
        if dim is None:
            if not input.numel():
                return input.sum() * math.nan
            middle = median(input.detach().flatten(), 0).values
            ties = (input == middle) | (input.isnan() & middle.isnan())  # they share the gradient
            return (
                middle + (input - input.detach()).where(ties, 0).sum() / ties.sum()
                if input.requires_grad
                else middle
            )
        x, axis = _ranked(input, dim)
        count = (~vb.isnan(x)).sum(axis, keepdims=True)
        rank = vb.clip(count - 1, 0) // 2
        rank = rank if skips_nan else vb.where(count < x.shape[axis], count, rank)
        return _picked(input, wrap(vb.take_along_axis(vb.argsort(x, axis), rank, axis)), dim, keepdim)

    return public(median)


median, nanmedian = _median(False), _median(True)


@public
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Picked:
    """The smallest of the commonest values, where it comes last."""
    x, axis = _ranked(input, dim)
    order, rows = vb.moveaxis(vb.argsort(x, axis), axis, -1), vb.moveaxis(vb.sort(x, axis), axis, -1)
    runs = vb.arange(x.shape[axis]) - vb.searchsorted(rows, rows)
    places = vb.take_along_axis(order, runs.argmax(-1, keepdims=True), -1)
    return _picked(input, wrap(vb.moveaxis(places, -1, axis)), dim, keepdim)


def _running(best: Any) -> Callable[[Tensor, int], Picked]:
    def running(input: Tensor, dim: int) -> Picked:
        x, axis = _ranked(input, dim)
        steps = vb.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1)) if x.size else 0
        leads = (x == apply(best, x, axis=axis)) | vb.isnan(x)
        return _picked(input, wrap(apply(jax.lax.cummax, leads * steps, axis=axis)), dim)

    return public(running)


cummax, cummin = _running(jax.lax.cummax), _running(jax.lax.cummin)


@public
def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    axis = dim if input.shape else None
    return lifted(vb.quantile, input, q, axis, method=interpolation, keepdims=keepdim)  # type: ignore[no-any-return]


def _chosen(values: vb.Tensor, inverse: Any, counts: Any, return_inverse: bool, return_counts: bool) -> Any:
    found = [values, *[inverse] * return_inverse, *[counts] * return_counts]
    return tuple(map(wrap, found)) if len(found) > 1 else wrap(values)


@public
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    x = input._native().detach()
    if dim is None:
        values, _, inverse, counts = vb.unique_all(x)
    else:
        values, inverse, counts = vb.unique(x, return_inverse=True, return_counts=True, axis=dim)
    return _chosen(
        values, inverse.reshape(input.shape if dim is None else -1), counts, return_inverse, return_counts
    )


@public
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    x = input._native().numpy()
    rows = x.reshape(-1) if dim is None else np.moveaxis(x, dim, 0)
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(tuple(range(1, rows.ndim)))
    values, inverse = rows[is_new], is_new.cumsum() - 1
    found = (
        np.moveaxis(values, 0, dim or 0),
        inverse.reshape(x.shape if dim is None else -1),
        np.bincount(inverse),
    )
    return _chosen(*map(from_host, found), return_inverse, return_counts)  # type: ignore[call-arg, arg-type]


@public
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = native(input).detach().flatten()
    if min == max and x.size:
        min, max = x.min().item(), x.max().item()
    min, max = (min - 1, max + 1) if min == max else (min, max)
    inside = (x >= min) & (x <= max)
    places = vb.where(inside, vb.clip(vb.floor((x - min) * bins / (max - min)), 0, bins - 1), 0).long()
    return wrap(vb.bincount(places, inside.astype(x.dtype), size=bins))
