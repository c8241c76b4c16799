"""`x[index]` and `x[index] = value`. Ints and slices give a view first; tensors then pick from it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import vbtensor as vb

from ...core.context import context
from ...core.dispatch import apply
from ...core.variable import Variable
from ...kernels.scatter import with_slope_of
from ...ops.indexing import getitem, with_item
from .._core import strides
from .._core.calls import Operand, converted, native, operand, overwrite, public
from .._core.host import Array, at_hand, from_host, on_host
from .._core.making import filled
from .._core.memory import region
from .._core.state import State, view_of, wrap

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "index_put",
]  # fmt: skip

_ALL = slice(None)


def _item(item: Any) -> Any:
    """One part of an index as None, Ellipsis, a slice, an int, a bool, or a tensor of the library's."""
    if type(item) in (int, slice, bool) or item is None or item is Ellipsis:
        return item
    if isinstance(item, State):
        item = item._native()
    elif isinstance(item, list | tuple | range | np.ndarray):
        values = np.array(item)
        item = from_host(values if values.size else values.astype(np.int64))
    elif not isinstance(item, Variable):
        if not hasattr(item, "__index__") and not isinstance(item, np.bool_):
            raise IndexError(
                f"Only ints, slices, ..., None and tensors are indices, got {type(item).__name__}."
            )
        return bool(item) if isinstance(item, np.bool_) else operator.index(item)
    if item.dtype == vb.uint8:
        item = converted(item, vb.bool)
    if item.dtype.kind not in "ib":
        raise IndexError(f"Tensors used as indices must be long, int, byte or bool, got {item.dtype}.")
    return item if item.ndim else item.item()


def _parse(x: State, index: Any) -> tuple[tuple[Any, ...], tuple[Any, ...] | None]:
    """The index as ints, slices and None, and the one to apply after that if it has tensors."""
    if (
        type(index) is list
        and len(index) < 32
        and any(
            item is None or item is Ellipsis or isinstance(item, slice | Sequence | State) for item in index
        )
    ):  # PyTorch reads such a list as a tuple
        index = tuple(index)
    items = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    widths = [
        (item.ndim if item.dtype.kind == "b" else 1)
        if isinstance(item, Variable)
        else type(item) in (int, slice)
        for item in items
    ]
    if (spare := len(x.shape) - sum(widths)) < 0:
        raise IndexError(f"too many indices for tensor of dimension {len(x.shape)}")
    basic: list[Any] = []
    picks: list[Any] = []
    for item, width in zip(items, widths, strict=True):
        if item is Ellipsis:
            basic, picks, spare = basic + [_ALL] * spare, picks + [_ALL] * spare, 0
        elif isinstance(item, Variable):
            basic, picks = basic + [_ALL] * width, [*picks, item]
        elif type(item) is bool:
            basic, picks = [*basic, None], [*picks, from_host(np.zeros(int(item), np.int64))]
        else:
            basic.append(item)
            picks += [] if type(item) is int else [_ALL]
    return tuple(basic), tuple(picks) if any(pick is not _ALL for pick in picks) else None


def _data(x: State) -> Array | None:
    """Its values in NumPy, if that is the quicker way to a part of them."""
    link = x._link
    if link is not None and (memory := link.memory).host is not None:
        is_current = memory.published == memory.version() and x._t.dtype == memory.held.dtype
        if is_current and context.capture is None and not (x._t.requires_grad or memory.held.requires_grad):
            # Only the part that is taken will be compared with what NumPy has there now.
            return region(memory.known, x.shape, x._strides, x._offset)
    return at_hand(x._held()) if x._order is None else None


def _basic(x: Tensor, index: tuple[Any, ...]) -> Tensor:
    """The view for ints, slices and None."""
    shape, old, offset, axis = x.shape, x._steps(), x._offset, 0
    steps: list[int] = []
    plain: list[Any] = []
    for item in index:
        if item is None:
            steps.append(shape[axis] * old[axis] if axis < len(shape) else 1)
        elif type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(
                    f"index {item} is out of bounds for dimension {axis} with size {shape[axis]}"
                )
            offset += item % shape[axis] * old[axis]
        else:
            start, stop, step = item.indices(shape[axis])
            if step < 0:
                raise ValueError("step must be greater than zero. To reverse a dimension, use flip.")
            item = _ALL if (start, stop, step) == (0, shape[axis], 1) else slice(start, stop, step)
            offset += start * old[axis]
            steps.append(step * old[axis])
        plain.append(item)
        axis += item is not None
    index, order = tuple(plain), x._order if len(steps) == len(index) == axis else None
    if (values := _data(x)) is not None:
        held, order = from_host(np.array(values[(*index, ...)])), None
    elif order:
        held = getitem(x._held(), tuple(index[axis] if axis < len(index) else _ALL for axis in order))
    else:
        held = getitem(x._native(), index)
    take, put = partial(getitem, index=index), lambda whole, part: _with_item(whole, index, part)
    view = view_of(x, held, take, put, None, offset, order)
    if values is not None:
        view._link.seen = view._link.memory.version()  # type: ignore[union-attr]
    if not strides.agree(view.shape, new := (*steps, *old[axis:]), None):
        view._strides = new
    return view


def _trimmed(x: Tensor, basic: tuple[Any, ...]) -> Tensor:
    return x if all(item is _ALL or item == _ALL for item in basic) else _basic(x, basic)


def _in_numpy(index: tuple[Any, ...]) -> tuple[Any, ...] | None:
    found = tuple(at_hand(item) if isinstance(item, Variable) else item for item in index)  # type: ignore[arg-type]
    return (
        None if any(new is None and old is not None for new, old in zip(found, index, strict=True)) else found
    )


def _get(input: Tensor, index: Any) -> Tensor:
    if type(index) is int and input.shape:
        return _basic(input, (index,))
    basic, picks = _parse(input, index)
    if picks is None:
        return _basic(input, basic)
    x = _trimmed(input, basic)
    if (values := _data(x)) is not None and (places := _in_numpy(picks)) is not None:
        if x._link is not None and x._link.memory.host is not None:
            values = region(x._link.memory.host, x.shape, x._strides, x._offset)
        return wrap(from_host(values[places]))
    return wrap(getitem(x._native(), picks))


def _with_item(whole: vb.Tensor, index: tuple[Any, ...], part: vb.Tensor) -> vb.Tensor:
    values, new, places = on_host(whole), on_host(part), _in_numpy(index)
    if values is None or new is None or places is None:
        is_mask = len(index) == 1 and getattr(index[0], "dtype", None) == vb.bool
        return with_item(whole, index[0] if is_mask else index, part)
    values = values.copy()
    values[places] = new.reshape(()) if new.size == 1 else new
    return from_host(values)


def _put(whole: vb.Tensor, picks: tuple[Any, ...], part: vb.Tensor, accumulate: bool = False) -> vb.Tensor:
    """Where an index repeats, the last value stays, and yet each gets the gradient of that place."""
    may_repeat = any(getattr(item, "dtype", vb.bool) != vb.bool for item in picks)
    if not accumulate and not (may_repeat and part.requires_grad and context.grad):
        return _with_item(whole, picks, part)
    places = getitem(vb.arange(whole.size).reshape(whole.shape), picks)
    spread = vb.broadcast_to(part.reshape(part.shape[max(part.ndim - places.ndim, 0) :]), places.shape)
    flat = whole.flatten(), places.flatten(), spread.flatten()
    if accumulate and whole.dtype == vb.bool:
        return vb.scatter(*flat, reduce="max").reshape(whole.shape)
    return (vb.scatter(*flat, reduce="add") if accumulate else _scattered(*flat, 0)).reshape(whole.shape)


def _scattered(whole: vb.Tensor, places: vb.Tensor, part: vb.Tensor, axis: int) -> vb.Tensor:
    result = vb.scatter(whole, places, part, axis)
    if not (part.requires_grad and context.grad):
        return result
    return apply(with_slope_of, result, vb.scatter(whole, places, part, axis, "add", include_self=False))


def _value(x: Tensor, value: Any) -> vb.Tensor:
    value = operand(value)
    return native(value, x._t.dtype) if isinstance(value, State) else filled((), value, x._t.dtype)


@public
def _set(input: Tensor, index: Any, value: Operand) -> None:
    basic, picks = _parse(input, index)
    if picks is not None:
        x = _trimmed(input, basic)
        overwrite(x, wrap(_put(x._native(), picks, _value(x, value))))
        return
    x, part = _basic(input, basic), _value(input, value)
    if part.shape != x.shape:
        spare = max(part.ndim - x.ndim, 0)
        part = part.reshape(part.shape[spare:]) if spare else part
        values = on_host(part)
        part = (
            vb.broadcast_to(part, x.shape) if values is None else from_host(np.broadcast_to(values, x.shape))
        )
    elif part.requires_grad:
        part = part.clone()
    overwrite(x, wrap(part), may_overlap=not getattr(value, "shape", ()))


@public
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    picks = tuple(_ALL if item is None else item._native() for item in indices)
    return wrap(_put(input._native(), picks, _value(input, values), accumulate))
