"""NumPy's indexing, with every index checked: XLA itself would clamp a bad one in silence."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.dispatch import TensorLike, apply
from ..core.dtypes import DTypeLike, bool_, float32
from ..core.faults import Range
from ..core.tracing import is_traced
from ..core.variable import Variable
from ..core.views import PICKED
from ..kernels import indexing as kernels
from ..kernels.embedding import embedding as embedding_kernel
from ..kernels.indexing import ARRAY, Selection
from .arguments import (
    as_array,
    as_int,
    as_view,
    cast,
    checked_indices,
    dtype_or,
    numpy_keywords,
    one_axis,
    sealed,
)
from .placement import snapshot
from .shapes import reshape

if TYPE_CHECKING:
    from ..tensors import Tensor


def getitem(x: Variable, index: Any) -> Tensor:
    """x[index]. A write to the result reaches x, unless an array or a mask picked the values."""
    operands, selection = _parse(x.shape, index)
    if any(getattr(operand, "ndim", 0) for operand in operands):
        return sealed(apply(kernels.getitem, x, *operands, selection=selection), PICKED)
    held = [snapshot(i) if isinstance(i, Variable) else i for i in operands]  # the index may be written later
    return as_view(
        x,
        lambda base: apply(kernels.getitem, base, *held, selection=selection),
        lambda base, new: apply(kernels.setitem, base, new, *held, selection=selection),
    )


def with_item(x: Variable, index: Any, value: TensorLike) -> Tensor:
    """x with `x[index] = value` done."""
    value = cast(value, x.dtype)
    if getattr(index, "dtype", None) == bool_ and index.shape == x.shape[: index.ndim]:
        rest = x.ndim - index.ndim
        if as_array(value).ndim <= rest:  # one value for all the hits needs no count, so it can be traced
            return apply(kernels.masked_fill, x, reshape(index, index.shape + (1,) * rest), value)
    operands, selection = _parse(x.shape, index)
    return apply(kernels.setitem, x, value, *operands, selection=selection)  # type: ignore[no-any-return]


def masked_fill(x: TensorLike, mask: TensorLike, value: TensorLike) -> Tensor:
    """x with `value` wherever the bool `mask`, broadcast to x, is true."""
    array = as_array(x)
    if (dtype := as_array(mask).dtype) != bool_:
        raise TypeError(
            f"masked_fill: the mask must be bool, got {dtype}. Write a comparison, such as mask == 0."
        )
    return apply(kernels.masked_fill, array, mask, cast(value, array.dtype))


@numpy_keywords
def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """Pick values along an axis by `indices`, which has x's rank. PyTorch calls it `gather`."""
    array, axis = (reshape(x, -1), 0) if axis is None else (as_array(x), axis)
    axis = one_axis("take_along_axis", axis, array.shape)
    if len(shape := as_array(indices).shape) != array.ndim:
        raise ValueError(
            f"take_along_axis: indices {shape} must have as many axes as x {array.shape}. To pick one value "
            "from each row, write indices[:, None]."
        )
    indices = _in_bounds("take_along_axis", indices, axis, array.shape)
    return apply(kernels.take_along_axis, array, indices, axis=axis)


@numpy_keywords
def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """The slices at `indices` along an axis, or the values at flat indices.

    PyTorch calls it `index_select`.
    """
    array, axis = (reshape(x, -1), 0) if axis is None else (as_array(x), axis)
    axis = one_axis("take", axis, array.shape)
    return apply(kernels.take, array, _in_bounds("take", indices, axis, array.shape), axis=axis)


def one_hot(indices: TensorLike, num_classes: int, dtype: DTypeLike | None = None) -> Tensor:
    """A new last axis of length `num_classes`, with 1 at each index and 0 elsewhere; float32 by default."""
    classes = as_int("one_hot", "num_classes", num_classes, 1)
    valid = Range(
        0, classes, f"one_hot: index {{}} is out of range for {classes} classes (0 to {classes - 1})."
    )
    indices = checked_indices("one_hot", "indices", indices, valid)
    return apply(kernels.one_hot, indices, classes=classes, dtype=dtype_or(float32, dtype))  # type: ignore[no-any-return]


def embedding(ids: TensorLike, weight: TensorLike, padding_idx: int | None = None) -> Tensor:
    """weight[ids], for a (rows, width) table. A negative id raises. Row `padding_idx` gets no gradient."""
    table = as_array(weight)
    if table.ndim != 2:
        raise ValueError(
            f"embedding: the weight must be (rows, width), got {table.shape}. The ids come first."
        )
    rows = table.shape[0]
    if padding_idx is not None:
        if not -rows <= as_int("embedding", "padding_idx", padding_idx) < rows:
            raise ValueError(f"embedding: padding_idx {padding_idx} is outside a table of {rows} rows.")
        padding_idx = int(padding_idx) % rows
    message = f"Embedding: id {{}} is outside the vocabulary of {rows} (0 to {rows - 1})."
    ids = checked_indices("Embedding", "ids", ids, Range(0, rows, message))
    return apply(embedding_kernel, table, ids, padding=padding_idx)


def _out_of_range(name: str, axis: int, shape: tuple[int, ...]) -> str:
    return f"{name}: index {{}} is out of range for axis {axis}, of length {shape[axis]}, in shape {shape}."


def _in_bounds(name: str, indices: TensorLike, axis: int, shape: tuple[int, ...]) -> Any:
    valid = Range(-shape[axis], shape[axis], _out_of_range(name, axis, shape))
    return checked_indices(name, "indices", indices, valid)


def _item(item: Any) -> Any:
    """One part of an index as None, Ellipsis, a slice, an int or an array."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    array = np.zeros(0, np.int32) if isinstance(item, list | tuple) and not item else as_array(item)
    if array.dtype == bool_ and not array.ndim:
        raise TypeError("index: a single bool is not an index. Use an int, or vb.where.")
    return array


def _width(item: Any) -> int:
    """How many of the tensor's axes it uses."""
    return (
        0 if item is None or item is Ellipsis else item.ndim if getattr(item, "dtype", None) == bool_ else 1
    )


def _parse(shape: tuple[int, ...], index: Any) -> tuple[list[Any], Selection]:
    items = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(_width, items))
    if spare < 0 or sum(item is Ellipsis for item in items) > 1:
        raise IndexError(f"index: too many indices for shape {shape}.")
    sizes, starts, arrays = list(shape), {}, []
    pattern: list[Any] = []
    axis = 0
    for item in items:
        if item is None or item is Ellipsis:
            pattern.append(item)
        elif isinstance(item, slice):
            if item.start is None and item.stop is None:  # the length may be symbolic, under `jax.export`
                pattern.append((item.indices(0)[2],))
            else:
                chosen = range(*item.indices(shape[axis]))
                low, high = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
                starts[axis], sizes[axis] = low, high - low + 1
                pattern.append((chosen.step,))
        elif isinstance(item, int):
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(_out_of_range("index", axis, shape).format(item))
            starts[axis], sizes[axis] = item % shape[axis], 1
            pattern.append(0)
        else:
            found = (
                _hits(item, axis, shape) if item.dtype == bool_ else [_in_bounds("index", item, axis, shape)]
            )
            arrays += found
            pattern += [ARRAY] * len(found)
        axis += spare if item is Ellipsis else _width(item)
    return [*starts.values(), *arrays], Selection(tuple(sizes), tuple(starts), tuple(pattern))


def _hits(mask: Any, axis: int, shape: tuple[int, ...]) -> list[Any]:
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(f"index: a mask of shape {mask.shape} does not fit shape {shape} at axis {axis}.")
    if is_traced(mask._read() if isinstance(mask, Variable) else mask):
        raise RuntimeError(
            "index: the shape of x[mask] depends on the mask's values, which a traced function (vb.jit) does "
            "not have. Write vb.where(mask, x, 0), and for a mean divide its sum by mask.sum()."
        )
    values = mask._host("x[mask]") if isinstance(mask, Variable) else np.asarray(mask)
    return [hits.astype(np.int32) for hits in values.nonzero()]
