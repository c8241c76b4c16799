"""Reading and writing at the places that tensors of indices or masks name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ...core.dtypes import INEXACT
from ...core.faults import Range
from ...ops.arguments import checked_indices
from .._core.calls import Operand, alike, axis_of, converted, lifted, native, number, public, same_dtype
from .._core.missing import unsupported
from .._core.state import State, wrap
from .._core.strides import packed
from . import views
from .indexing import _put, _scattered, _value

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "argwhere", "bincount", "bucketize", "diagonal_scatter", "gather", "index_add", "index_copy",
    "index_fill", "index_reduce", "index_select", "masked_scatter", "masked_select", "nonzero", "put",
    "scatter", "scatter_add", "scatter_reduce", "searchsorted", "select_scatter", "slice_scatter", "take",
    "take_along_dim", "unravel_index",
]  # fmt: skip

_REDUCTIONS = {"sum": "add", "add": "add", "mean": "mean", "amax": "max", "amin": "min"}


def _places(name: str, index: Tensor, length: int) -> Any:
    """Unlike x[index], these ops count no index from the end."""
    valid = Range(
        0,
        length,
        f"{name}: index {{}} is out of bounds for a dimension of size {length}.",
        error=RuntimeError,
    )
    return checked_indices(name, "index", index._native(), valid)


def _ranked(x: vb.Tensor) -> vb.Tensor:
    return x if x.ndim else x.reshape(1)


def _cut(x: vb.Tensor, shape: Sequence[int], keep: int | None = None) -> tuple[slice, ...]:
    """The index for the corner of x that has this shape, apart from one axis."""
    if x.ndim != len(shape) or any(
        n > m for i, (n, m) in enumerate(zip(shape, x.shape, strict=True)) if i != keep
    ):
        raise RuntimeError(f"An index of shape {list(shape)} does not fit a tensor of shape {list(x.shape)}.")
    return tuple(slice(None if i == keep or n == x.shape[i] else n) for i, n in enumerate(shape))


def _corner(x: vb.Tensor, shape: Sequence[int], keep: int | None = None) -> vb.Tensor:
    cut = _cut(x, shape, keep)
    return x if all(part.stop is None for part in cut) else x[cut]


@public
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if sparse_grad:
        raise unsupported("sparse gradients")
    x, axis = _ranked(input._native()), axis_of(dim, input.ndim)
    if not index.numel():
        return wrap(x.flatten()[:0].reshape(index.shape))
    places = _ranked(_places("gather", index, x.shape[axis]))
    picked = vb.take_along_axis(_corner(x, places.shape, axis), places, axis)
    return wrap(picked if index.shape else picked.reshape(()))


@public
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    return lifted(vb.take_along_axis, input, indices.flatten() if dim is None else indices, dim)  # type: ignore[no-any-return]


@public
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    x, axis = _ranked(input._native()), axis_of(dim, input.ndim)
    picked = vb.take(x, _ranked(_places("index_select", index, x.shape[axis])), axis)
    return wrap(picked if input.shape else picked.reshape(()))


@public
def take(input: Tensor, index: Tensor) -> Tensor:
    return lifted(vb.take, input, index)  # type: ignore[no-any-return]


@public
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    x, mask = views.broadcast_tensors(input, mask)
    return x.reshape(-1)[mask.reshape(-1)]


def _combined(
    x: vb.Tensor, places: Any, values: vb.Tensor, axis: int, reduce: str | None, include_self: bool
) -> vb.Tensor:
    if reduce is None:
        return _scattered(x, places, values, axis)
    if reduce not in _REDUCTIONS:
        raise unsupported(f"scattering with reduce={reduce!r}")
    if reduce == "mean" and x.dtype not in INEXACT:
        means = vb.scatter(x.double(), places, values.double(), axis, "mean", include_self)
        return converted(vb.floor(means), x.dtype)
    how = "max" if x.dtype == vb.bool and reduce != "amin" else _REDUCTIONS[reduce]
    return vb.scatter(x, places, values, axis, how, include_self)


def _scatter(
    input: Tensor, dim: int, index: Tensor, src: Any, reduce: str | None, include_self: bool = True
) -> Tensor:
    if not index.numel():
        return input.clone()
    x, axis = _ranked(input._native()), axis_of(dim, input.ndim)
    places = _ranked(_places("scatter", index, x.shape[axis]))
    if isinstance(src, State):
        same_dtype("scatter", input, src)
    values = _value(input, src)
    values = _corner(values, places.shape) if values.ndim else values
    new = _combined(_corner(x, places.shape, axis), places, values, axis, reduce, include_self)
    if new.shape != x.shape:
        new = _put(x, _cut(x, places.shape, axis), new)
    return wrap(new if input.shape else new.reshape(()))


@public
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    return _scatter(input, dim, index, number(value) if src is None else src, reduce)


@public
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter(input, dim, index, src, "add")


@public
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _scatter(input, dim, index, src, reduce, include_self)


def _by_slice(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str | None, include_self: bool = True
) -> Tensor:
    same_dtype("index_add", input, source)
    x, axis = _ranked(input._native()), axis_of(dim, input.ndim)
    places = _ranked(_places("index", index, x.shape[axis]))
    new = _combined(x, places, _ranked(source._native()), axis, reduce, include_self)
    return wrap(new if input.shape else new.reshape(()))


@public
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return _by_slice(input, dim, index, source if alpha == 1 else source * alpha, "add")


@public
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _by_slice(input, dim, index, source, None)


@public
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _by_slice(input, dim, index, source, reduce, include_self)


@public
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    x = vb.scatter(
        _ranked(input._native()), _ranked(index._native()), _value(input, value), axis_of(dim, input.ndim)
    )
    return wrap(x if input.shape else x.reshape(()))


@public
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    x, places, values = (each._native().flatten() for each in (input, index, source))
    return wrap(_put(x, (places,), values, accumulate).reshape(input.shape))


@public
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, hits = (each._native() for each in views.broadcast_tensors(input, mask))
    ranks = vb.where(hits, vb.cumsum(hits).reshape(hits.shape) - 1, 0)
    return wrap(vb.where(hits, vb.take(source._native(), ranks), x) if source.numel() else x.clone())


def _written_through(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scatter(input: Tensor, src: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = input.clone()
        view(result, *args, **kwargs).copy_(src)
        return result

    return public(scatter)


def _slice(
    x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return views._along(x, dim, slice(start, end, step))


diagonal_scatter = _written_through(views.diagonal)
select_scatter = _written_through(views.select)
slice_scatter = _written_through(_slice)


@public
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    found = vb.nonzero(_ranked(input._native()))
    return tuple(map(wrap, found)) if as_tuple else wrap(vb.stack(found, 1)[:, : input.ndim])


@public
def argwhere(input: Tensor) -> Tensor:
    return nonzero(input)  # type: ignore[no-any-return]


@public
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    ordered, values = alike(sorted_sequence, input)
    places = vb.searchsorted(ordered, values, side or ("right" if right else "left"), native(sorter))
    return wrap(converted(places, vb.int32 if out_int32 else vb.int64))


@public
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@public
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    dtype = None if weights is None or weights._t.dtype == vb.float32 else vb.float64
    return lifted(vb.bincount, input, native(weights, dtype), minlength)  # type: ignore[no-any-return]


def unravel_index(indices: Tensor, shape: Sequence[int]) -> tuple[Tensor, ...]:
    return tuple(indices // step % size for size, step in zip(shape, packed(shape), strict=True))
