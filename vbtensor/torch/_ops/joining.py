"""Copies in another arrangement: joined, repeated, rolled or cut along a diagonal."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import vbtensor as vb

from ...core.context import context
from .._core import strides
from .._core.calls import alike, axes_of, axis_of, converted, lifted, like, native, public, sizes_of
from .._core.dtypes import promoted
from .._core.host import from_host, on_host
from .._core.state import State, wrap
from .._core.strides import Tag
from . import views
from .creation import Sizes

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "block_diag", "cartesian_prod", "cat", "clone", "column_stack", "combinations", "concat", "concatenate",
    "diag", "diag_embed", "diagflat", "diff", "dstack", "flip", "fliplr", "flipud", "hstack",
    "repeat_interleave", "roll", "rot90", "row_stack", "stack", "tile", "tril", "triu", "vstack",
]  # fmt: skip


_AT_ONCE = 24  # parts. Joining more is slow to compile, and their number often changes from call to call


@public
def clone(input: Tensor, *, memory_format: Tag = strides.preserve_format) -> Tensor:
    held = input._held()
    copy = like(input, held.clone() if (values := on_host(held)) is None else from_host(values))
    if memory_format != strides.preserve_format:
        copy._strides = strides.in_format(input.shape, memory_format)
    return copy


def _joined(
    ours: Callable[..., vb.Tensor], numpys: Callable[..., Any], parts: list[vb.Tensor], axis: int
) -> vb.Tensor:
    dtype = functools.reduce(promoted, {part.dtype for part in parts})
    parts = [converted(part, dtype) for part in parts]
    arrays = list(map(on_host, parts))
    if not any(array is None for array in arrays):
        return from_host(numpys(arrays, axis))
    if len(parts) <= _AT_ONCE or context.capture is not None:
        return ours(parts, axis)
    groups = [ours(parts[start : start + _AT_ONCE], axis) for start in range(0, len(parts), _AT_ONCE)]
    return _joined(vb.concat, np.concatenate, groups, axis)


def _require_tensors(name: str, tensors: Any) -> None:
    if not isinstance(tensors, Sequence) or not tensors or not all(isinstance(x, State) for x in tensors):
        raise (ValueError if tensors in ([], ()) else TypeError)(
            f"{name} expects a non-empty list of tensors"
        )


@public
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    _require_tensors("cat", tensors)
    parts = [x for x in tensors if x.shape != (0,)] or tensors[:1]  # an empty vector fits any shape
    rank = parts[0].ndim
    if not rank or any(x.ndim != rank for x in parts):
        raise RuntimeError(f"cat: cannot join tensors of shapes {[list(x.shape) for x in tensors]}.")
    order = next((x._order for x in parts if x._order), None)
    axis = 0 if parts[0].shape == (0,) else axis_of(dim, rank)
    joined = _joined(
        vb.concat, np.concatenate, [x._in(order) for x in parts], order.index(axis) if order else axis
    )
    return wrap(converted(joined, functools.reduce(promoted, {x._t.dtype for x in tensors})), order)


concat = concatenate = cat


@public
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    _require_tensors("stack", tensors)
    return wrap(
        _joined(vb.stack, np.stack, [x._native() for x in tensors], axis_of(dim, tensors[0].ndim + 1))
    )


@public
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(views.atleast_1d(tensors), int(tensors[0].ndim > 1))


@public
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(views.atleast_2d(tensors), 0)


@public
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(views.atleast_3d(tensors), 2)


@public
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


row_stack = vstack


@public
def tile(input: Tensor, *sizes: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    return lifted(vb.tile, input, sizes_of(sizes if dims is None else [dims]))  # type: ignore[no-any-return]


def _repeat(input: Tensor, *sizes: Sizes, repeats: Sequence[int] | None = None) -> Tensor:
    if len(counts := sizes_of(sizes if repeats is None else [repeats])) < input.ndim:
        raise RuntimeError(
            f"repeat: {list(counts)} must have a count for each of the {input.ndim} dimensions."
        )
    return tile(input, counts)


@public
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    x, counts = (vb.arange(len(input), dtype=input._t.dtype), input) if repeats is None else (input, repeats)
    counts = operator.index(counts) if getattr(counts, "shape", ()) in ((), (1,)) else counts
    return lifted(vb.repeat, x, counts, dim, size=None if isinstance(counts, int) else output_size)  # type: ignore[no-any-return]


@public
def flip(input: Tensor, *axes: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    given = sizes_of(axes if dims is None else [dims])
    chosen = axes_of(given, input.ndim) if given else ()
    return like(
        input, vb.flip(input._held(), tuple(map(input._order.index, chosen)) if input._order else chosen)
    )


@public
def fliplr(input: Tensor) -> Tensor:
    return flip(input, 1)


@public
def flipud(input: Tensor) -> Tensor:
    return flip(input, 0)


@public
def roll(input: Tensor, shifts: Sizes, dims: Sizes | None = None) -> Tensor:
    x = input._native()
    if dims is None or dims == ():
        return wrap(vb.roll(x, sizes_of([shifts])[0]))
    for shift, dim in zip(sizes_of([shifts]), sizes_of([dims]), strict=True):
        x = vb.roll(x, shift, dim) if x.size else x.clone()
    return wrap(x)


@public
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    flipped = flip(input, [(), dims[1:], dims, dims[:1]][k % 4])
    return views.transpose(flipped, *dims) if k % 2 else flipped


@public
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return lifted(vb.tril, input, diagonal)  # type: ignore[no-any-return]


@public
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return lifted(vb.triu, input, diagonal)  # type: ignore[no-any-return]


@public
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    return lifted(vb.diag, input, diagonal)  # type: ignore[no-any-return]


@public
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    return diag(input.flatten(), offset)


@public
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    x, side = input._native(), input.shape[-1] + abs(offset)
    rows = vb.pad(x, [(0, 0)] * (x.ndim - 1) + [(max(-offset, 0), max(offset, 0))])
    square = vb.where(np.eye(side, k=offset, dtype=bool), rows[..., None], np.zeros((), x.dtype))
    return wrap(vb.moveaxis(square, (-2, -1), (dim1, dim2)))


@public
def block_diag(*tensors: Tensor) -> Tensor:
    blocks = alike(*views.atleast_2d(tensors))
    starts = list(itertools.accumulate((block.shape[1] for block in blocks), initial=0))
    edges = [(start, starts[-1] - end) for start, end in itertools.pairwise(starts)]
    return wrap(vb.concat([vb.pad(block, [(0, 0), edge]) for block, edge in zip(blocks, edges, strict=True)]))


@public
def cartesian_prod(*tensors: Tensor) -> Tensor:
    return tensors[0] if len(tensors) == 1 else stack([x.flatten() for x in views.meshgrid(*tensors)], 1)


@public
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return input[np.array(list(choose(range(len(input)), r)), np.int64).reshape((-1, r) if r else 0)]


@public
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    whole = cat([x for x in (prepend, input, append) if x is not None], dim) if n else input
    return lifted(vb.diff, native(whole), n, dim)  # type: ignore[no-any-return]
