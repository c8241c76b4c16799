"""Ops whose results share memory with their input."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

import vbtensor as vb

from ...core.dispatch import apply
from ...core.dtypes import COMPLEX
from ...kernels import elementwise, shapes as kernels
from .._core import dtypes, strides
from .._core.calls import Dims, axes_of, axis_of, held_axis, number, public, sizes_of, unary
from .._core.host import on_host, reshaped, transposed
from .._core.memory import Link, region
from .._core.missing import unsupported
from .._core.state import detached, view_of, wrap
from .._core.strides import Shape, Size
from .creation import Sizes
from .indexing import _basic

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "adjoint", "as_strided", "as_strided_copy", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes",
    "broadcast_tensors", "broadcast_to", "chunk", "conj", "detach", "diagonal", "diagonal_copy", "dsplit",
    "expand_copy", "flatten", "hsplit", "imag", "meshgrid", "moveaxis", "movedim", "narrow", "narrow_copy",
    "permute", "permute_copy", "ravel", "real", "reshape", "resolve_conj", "resolve_neg", "select",
    "select_copy", "split", "split_with_sizes", "split_with_sizes_copy", "squeeze", "squeeze_copy",
    "swapaxes", "swapdims", "t", "t_copy", "tensor_split", "transpose", "transpose_copy", "unbind",
    "unbind_copy", "unflatten", "unfold_copy", "unsqueeze", "unsqueeze_copy", "view_as_complex",
    "view_as_real", "view_copy", "vsplit",
]  # fmt: skip


def _in_shape_of(whole: vb.Tensor, part: vb.Tensor) -> vb.Tensor:
    return reshaped(part, whole.shape)


def _reshaped(x: Tensor, shape: Shape, may_copy: bool) -> Tensor:
    """Where PyTorch's `view` would refuse, for want of strides that fit, this one still gives a view."""
    total = math.prod(x.shape)
    if -1 in shape and shape.count(-1) == 1 and (known := -math.prod(shape)) and not total % known:
        shape = tuple([total // known if size == -1 else size for size in shape])
    if math.prod(shape) != total or min(shape, default=0) < 0:
        raise RuntimeError(f"shape '{list(shape)}' is invalid for input of size {total}")
    steps = None
    if x._strides and total:
        steps = strides.after_view(x.shape, x._strides, shape)
        if steps is None and may_copy:
            return wrap(reshaped(x._native(), shape))
        if steps is None and x._place().memory.host is not None:
            raise RuntimeError(
                "view size is not compatible with input tensor's size and stride. Use reshape."
            )
    order = x._order if shape == x.shape else None
    if len(shape) == 2 and x._order == (0, *range(2, x.ndim), 1) and shape[0] == x.shape[0]:
        held = apply(kernels.flatten_by_channel, x._held())
    else:
        held = reshaped(x._in(order), x._t.shape if order else shape)
    return view_of(x, held, partial(reshaped, shape=shape), _in_shape_of, steps, None, order)


@public
def reshape(input: Tensor, *sizes: Sizes, shape: Sequence[int] | None = None) -> Tensor:
    return _reshaped(input, sizes_of(sizes if shape is None else [shape]), True)


def _view(input: Tensor, *sizes: Any, size: Any = None, dtype: dtypes.dtype | None = None) -> Tensor:
    if dtype is None and not (sizes and isinstance(sizes[0], dtypes.dtype)):
        return _reshaped(input, sizes_of(sizes if size is None else [size]), False)
    old, new = input._t.dtype, dtypes.held_as(dtype or sizes[0])
    if new.itemsize != old.itemsize or vb.bool in (old, new) or COMPLEX & {old, new}:
        raise unsupported(f"view({new}) of {old}")
    take = partial(apply, _bits, dtype=new)
    source = detached(input)
    return view_of(
        source, take(source._native()), take, lambda _, y: apply(_bits, y, dtype=old), input._strides
    )


def _bits(x: jax.Array, *, dtype: Any) -> jax.Array:
    return jax.lax.bitcast_convert_type(x, dtype)


@public
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape, start, end = input.shape, axis_of(start_dim, input.ndim), axis_of(end_dim, input.ndim) + 1
    if start >= end:
        raise RuntimeError("flatten() has invalid args: start_dim cannot come after end_dim")
    if shape and end == start + 1:
        return input
    return _reshaped(input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]), True)


@public
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis, parts = axis_of(dim, input.ndim), sizes_of([sizes])
    parts = tuple(input.shape[axis] // -math.prod(parts) if size == -1 else size for size in parts)
    return _reshaped(input, (*input.shape[:axis], *parts, *input.shape[axis + 1 :]), False)


@public
def ravel(input: Tensor) -> Tensor:
    return _reshaped(input.contiguous(), (-1,), False)


@public
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    axes = () if dim == () else axes_of([dim, *more] if more else dim, input.ndim)  # type: ignore[list-item]
    return _reshaped(input, tuple(n for i, n in enumerate(input.shape) if n != 1 or i not in axes), False)


@public
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    axis, shape = axis_of(dim, input.ndim + 1), tuple(input.shape)
    return _reshaped(input, (*shape[:axis], 1, *shape[axis:]), False)


@public
def permute(input: Tensor, *order: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    rank = input.ndim
    axes = tuple([axis_of(dim, rank) for dim in sizes_of(order if dims is None else [dims])])
    if sorted(axes) != list(range(rank)):
        raise RuntimeError(f"permute: {axes} must name each of the {rank} dimensions once.")
    held = transposed(input._held(), axes if input._order is None else tuple(map(input._order.index, axes)))
    steps = input._steps()
    return view_of(
        input,
        held,
        partial(transposed, axes=axes),
        lambda _, part: transposed(part, tuple(map(axes.index, range(rank)))),
        tuple([steps[axis] for axis in axes]),
    )


@public
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = axis_of(dim0, input.ndim), axis_of(dim1, input.ndim)
    return permute(input, [second if i == first else first if i == second else i for i in range(input.ndim)])


@public
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return transpose(input, axis0, axis1)


@public
def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {input.ndim}D")
    return transpose(input, 0, -1)


@public
def movedim(input: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    moved, places = (() if dims == () else axes_of(dims, input.ndim) for dims in (source, destination))
    order = [axis for axis in range(input.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute(input, order)


@public
def adjoint(input: Tensor) -> Tensor:
    return conj(transpose(input, -2, -1) if input.ndim else input)


swapdims, moveaxis = transpose, movedim


@public
def broadcast_to(input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None) -> Tensor:
    wanted, old = sizes_of(sizes if size is None else [size]), input.shape
    extra = len(wanted) - len(old)
    shape = tuple(old[i - extra] if n == -1 and i >= extra >= 0 else n for i, n in enumerate(wanted))
    if (
        extra < 0
        or min(shape, default=0) < 0
        or any(n not in (1, m) for n, m in zip(old, shape[extra:], strict=True))
    ):
        raise RuntimeError(f"A tensor of shape {list(old)} cannot be expanded to {list(wanted)}.")
    take = partial(apply, elementwise.broadcast_to, shape=shape)
    return view_of(input, take(input._native()), take, None, strides.broadcast(old, input._steps(), shape))


def broadcast_shapes(*shapes: Sizes) -> Size:
    try:
        return Size(np.broadcast_shapes(*shapes))
    except ValueError as error:
        raise RuntimeError(*error.args) from None


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in tensors)


@public
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    vectors = tensors[0] if isinstance(tensors[0], list | tuple) else tensors
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    elif indexing not in (None, "ij"):
        raise RuntimeError(f'meshgrid: indexing must be "xy" or "ij", got {indexing!r}.')
    lines = (
        [x.numel() if i == axis else 1 for i in range(len(axes))]
        for x, axis in zip(vectors, axes, strict=True)
    )
    return broadcast_tensors(*map(reshape, vectors, lines))


def _at_least(rank: int) -> Callable[..., Any]:
    def widened(x: Tensor) -> Tensor:
        shape = (1,) * (min(rank, 2) - x.ndim) + x.shape
        return x if x.ndim >= rank else reshape(x, shape + (1,) * (rank - len(shape)))

    def at_least(*tensors: Any) -> Any:
        given = tensors[0] if len(tensors) == 1 else tensors
        return tuple(map(widened, given)) if isinstance(given, list | tuple) else widened(given)

    return at_least


atleast_1d, atleast_2d, atleast_3d = _at_least(1), _at_least(2), _at_least(3)


def _along(x: Tensor, dim: int, item: int | slice) -> Tensor:
    return _basic(x, (*[slice(None)] * axis_of(dim, x.ndim), item))


@public
def select(input: Tensor, dim: int, index: int) -> Tensor:
    return _along(input, dim, operator.index(index))


@public
def narrow(input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    size, start, length = input.shape[dim], number(start), operator.index(length)
    start += size * (start < 0)
    if not 0 <= start <= start + length <= size:
        raise RuntimeError(f"narrow: {length} elements from {start} do not fit a dimension of {size}.")
    return _along(input, dim, slice(start, start + length))


@public
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """One op for all the parts, so that the gradient is one concatenation."""
    sizes, axis = sizes_of([split_sizes]), axis_of(dim, input.ndim)
    if sum(sizes) != input.shape[axis] or min(sizes, default=0) < 0:
        raise RuntimeError(
            f"split: sizes {list(sizes)} do not add up to {input.shape[axis]}, in dimension {dim}."
        )
    starts = list(itertools.accumulate(sizes, initial=0))
    if on_host(input._t) is not None or not sizes:
        return tuple(_along(input, axis, slice(a, b)) for a, b in itertools.pairwise(starts))
    parts, steps = (
        apply(kernels.split, input._held(), sizes=sizes, axis=held_axis(input, axis)),
        input._steps(),
    )
    return tuple(
        view_of(
            input,
            part,
            partial(apply, kernels.part, start=start, size=size, axis=axis),
            partial(apply, kernels.with_part, start=start, axis=axis),
            steps,
            input._offset + start * steps[axis],
            input._order,
        )
        for part, start, size in zip(parts, starts, sizes, strict=False)
    )


@public
def split(
    tensor: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None
) -> tuple[Tensor, ...]:
    sizes = split_size if split_size_or_sections is None else split_size_or_sections
    if not isinstance(sizes, Sequence):
        length, size = tensor.shape[dim], operator.index(sizes)
        sizes = [min(size, length - start) for start in range(0, length, size)] if length else [0]
    return split_with_sizes(tensor, sizes, dim)


@public
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    length = input.shape[axis_of(dim, input.ndim)]
    return split(input, -(-length // chunks) if length else [0] * chunks, dim)


@public
def tensor_split(
    input: Tensor, indices_or_sections: Any = None, dim: int = 0, *, sections: Any = None, indices: Any = None
) -> tuple[Tensor, ...]:
    cuts = next(x for x in (indices_or_sections, sections, indices) if x is not None)
    if isinstance(cuts := cuts.tolist() if hasattr(cuts, "tolist") else cuts, int):
        size, longer = divmod(input.shape[dim], cuts)
        return split_with_sizes(input, [size + (i < longer) for i in range(cuts)], dim)
    return tuple(_along(input, dim, slice(a, b)) for a, b in itertools.pairwise([0, *cuts, None]))


def _evenly(dim: int) -> Callable[[Tensor, Sizes], tuple[Tensor, ...]]:
    def cut(input: Tensor, sections: Sizes) -> tuple[Tensor, ...]:
        axis = 0 if (dim, input.ndim) == (1, 1) else dim
        if isinstance(sections, int) and input.shape[axis] % sections:
            raise RuntimeError(f"A dimension of {input.shape[axis]} does not divide into {sections} parts.")
        return tensor_split(input, sections, axis)

    return cut


vsplit, hsplit, dsplit = _evenly(0), _evenly(1), _evenly(2)


@public
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    axis = axis_of(dim, input.ndim)
    if not input.requires_grad:
        return tuple(_along(input, axis, i) for i in range(input.shape[axis]))
    return tuple(squeeze(part, axis) for part in split_with_sizes(input, [1] * input.shape[axis], axis))


@public
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    first, second = axis_of(dim1, input.ndim), axis_of(dim2, input.ndim)
    take, steps = partial(vb.diagonal, offset=offset, axis1=first, axis2=second), input._steps()
    kept = (step for axis, step in enumerate(steps) if axis not in (first, second))
    start = input._offset + (offset * steps[second] if offset > 0 else -offset * steps[first])
    return view_of(input, take(input._native()), take, None, (*kept, steps[first] + steps[second]), start)


def _unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if not input.shape:
        return _along(unsqueeze(input, 0), 0, slice(size))
    axis, steps = axis_of(dimension, input.ndim), input._steps()
    if size > input.shape[axis] or step < 1:
        raise RuntimeError(
            f"unfold: windows of {size}, {step} apart, do not fit a dimension of {input.shape[axis]}."
        )
    places = np.arange(0, input.shape[axis] - size + 1, step)[:, None] + np.arange(size)

    def take(x: vb.Tensor) -> vb.Tensor:
        return vb.moveaxis(vb.take(x, places, axis), axis + 1, -1)

    new = (*steps[:axis], steps[axis] * step, *steps[axis + 1 :], steps[axis])
    return view_of(input, take(input._native()), take, None, new)


@public
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    shape, steps, place = sizes_of([size]), sizes_of([stride]), input._place()
    start, memory = input._offset if storage_offset is None else storage_offset, place.memory
    root = input if place.base is None else place.base
    if root._place().path is not None:
        if input.requires_grad:
            raise unsupported("as_strided of a view that has a gradient of its own")
        root = wrap(memory.held.detach(), memory.order, memory.strides)
        root._link = Link(memory, None, None, memory.version(), place.unchecked)
    if memory.span() != math.prod(memory.shape) or root._t.dtype != input._t.dtype:
        raise unsupported("as_strided of memory with gaps, or of another dtype")
    if (
        0 not in shape
        and start + sum((n - 1) * step for n, step in zip(shape, steps, strict=True)) >= memory.span()
    ):
        raise RuntimeError(
            f"as_strided: {shape} with strides {steps} from {start} reaches past {memory.span()} elements."
        )
    whole = permute(root, np.argsort([-step for step in root._steps()], kind="stable").tolist())  # type: ignore[arg-type]
    flat = _reshaped(whole, (-1,), False)
    outer_first = sorted(range(len(shape)), key=lambda axis: -steps[axis])
    if strides.agree(shape, steps, strides.packed(shape, outer_first[::-1])):
        block = _along(flat, 0, slice(start, start + math.prod(shape)))
        ordered = _reshaped(block, tuple(shape[axis] for axis in outer_first), False)
        return permute(ordered, list(map(outer_first.index, range(len(shape)))))
    take = partial(vb.take, indices=np.array(region(np.arange(memory.span()), shape, steps, start)), axis=0)
    return view_of(flat, take(flat._native()), take, None, steps, start)


def _part(input: Tensor, which: int) -> Tensor:
    return select(view_as_real(input), -1, which)


@public
def real(input: Tensor) -> Tensor:
    return _part(input, 0) if input._t.dtype in COMPLEX else input


@public
def imag(input: Tensor) -> Tensor:
    return _part(input, 1)


def _paired(x: vb.Tensor) -> vb.Tensor:
    return vb.stack([x.real, x.imag], -1)


def _joined(x: vb.Tensor) -> vb.Tensor:
    return vb.complex(x[..., 0], x[..., 1])


@public
def view_as_real(input: Tensor) -> Tensor:
    if input._t.dtype not in COMPLEX:
        raise RuntimeError(f"This needs a complex tensor, got {input.dtype}.")
    steps = input._strides and (*(2 * step for step in input._strides), 1)
    return view_of(
        input, _paired(input._native()), _paired, lambda _, y: _joined(y), steps, 2 * input._offset
    )


@public
def view_as_complex(input: Tensor) -> Tensor:
    if input.shape[-1:] != (2,) or input._t.dtype not in (vb.float32, vb.float64):
        raise RuntimeError(
            f"view_as_complex needs floats of shape (..., 2), got {input.dtype} {list(input.shape)}."
        )
    steps = input._strides and tuple(step // 2 for step in input._strides[:-1])
    return view_of(
        input, _joined(input._native()), _joined, lambda _, y: _paired(y), steps, input._offset // 2
    )


@public
def conj(input: Tensor) -> Tensor:
    """PyTorch's is a view too, but one that NumPy cannot share. Here it is a copy."""
    return unary(vb.conj, input) if input._t.dtype in COMPLEX else input


def resolve_conj(input: Tensor) -> Tensor:
    return input


def detach(input: Tensor) -> Tensor:
    return detached(input)  # type: ignore[no-any-return]


def _copying(view: Callable[..., Any]) -> Callable[..., Any]:
    def copy(*args: Any, **kwargs: Any) -> Any:
        made = view(*args, **kwargs)
        copies = [
            x.clone(memory_format=strides.contiguous_format)
            for x in (made if type(made) is tuple else [made])
        ]
        return tuple(copies) if type(made) is tuple else copies[0]

    return public(copy)


resolve_neg = resolve_conj
as_strided_copy = _copying(as_strided)
diagonal_copy = _copying(diagonal)
expand_copy = _copying(broadcast_to)
narrow_copy = _copying(narrow)
permute_copy = _copying(permute)
select_copy = _copying(select)
split_with_sizes_copy = _copying(split_with_sizes)
squeeze_copy = _copying(squeeze)
t_copy = _copying(t)
transpose_copy = _copying(transpose)
unbind_copy = _copying(unbind)
unfold_copy = _copying(_unfold)
unsqueeze_copy = _copying(unsqueeze)
view_copy = _copying(_view)
