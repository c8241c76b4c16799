"""JAX's gathers, scatters and moving windows. An index out of range is left for the runtime to report."""

import math
from typing import Any

import numpy as np
from jax import lax

from .drawing import Drawing, Value


def _indices(d: Drawing, indices: Value, axes: Any, paired: Any, pairs: Any, limits: Any) -> dict[int, Value]:
    """For each axis of the operand that is indexed, an index of the batch's shape."""
    indices, found = d.cast(indices, np.int64), {}
    for i, axis in enumerate(axes):
        found[axis] = d.without(
            "Squeeze", d.slice(indices, {indices.ndim - 1: range(i, i + 1)}), [indices.ndim - 1]
        )
        if limits:
            found[axis] = d.each("Clip", found[axis], 0, limits[axis] - 1)
    return found | {axis: d.iota(indices.shape[:-1], i) for axis, i in zip(paired, pairs, strict=True)}


def gather(
    d: Drawing, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, **_: Any
) -> Value:
    n, batch = dimension_numbers, indices.shape[:-1]
    limits = x.shape if mode == lax.GatherScatterMode.CLIP else None
    index = _indices(
        d, indices, n.start_index_map, n.operand_batching_dims, n.start_indices_batching_dims, limits
    )
    if not index or any(slice_sizes[axis] != 1 for axis in index):
        raise NotImplementedError("a gather of windows")
    rest = [axis for axis in range(x.ndim) if axis not in index]
    x = d.slice(x, {axis: range(slice_sizes[axis]) for axis in rest})
    shape = *batch, *(x.shape[axis] for axis in rest)
    if len(index) == 1:
        ((axis, rows),) = index.items()
        order = [len(batch) + rest.index(i) if i != axis else -1 for i in x.order]
        place = order.index(-1)
        order[place : place + 1] = range(len(batch))
        y = d.add("Gather", [d.held(x, x.order), rows], shape, x.dtype, tuple(order), axis=place)
    else:
        places = d.concat([d.unsqueeze(each, [len(batch)]) for each in index.values()], len(batch))
        y = d.add("GatherND", [x.transposed([*index, *rest]), places], shape, x.dtype)
    gone = *n.collapsed_slice_dims, *n.operand_batching_dims
    y = d.reshape(y, (*batch, *(size for axis, size in enumerate(slice_sizes) if axis not in gone)))
    places_of = [axis for axis in range(y.ndim) if axis not in n.offset_dims] + list(n.offset_dims)
    return y.transposed(np.argsort(places_of).tolist())


def scatter(
    how: str,
    d: Drawing,
    x: Value,
    indices: Value,
    values: Value,
    *,
    dimension_numbers: Any,
    mode: Any,
    **_: Any,
) -> Value:
    """As `ScatterElements` on the rows of a table, which takes repeated indices in order."""
    n, batch = dimension_numbers, indices.shape[:-1]
    limits = x.shape if mode == lax.GatherScatterMode.CLIP else None
    index = _indices(
        d,
        indices,
        n.scatter_dims_to_operand_dims,
        n.operand_batching_dims,
        n.scatter_indices_batching_dims,
        limits,
    )
    windowed = [
        axis for axis in range(x.ndim) if axis not in (*n.inserted_window_dims, *n.operand_batching_dims)
    ]
    window = dict(zip(windowed, (values.shape[axis] for axis in n.update_window_dims), strict=True))
    rest = [axis for axis in range(x.ndim) if axis not in index]
    values = values.transposed(
        [*(i for i in range(values.ndim) if i not in n.update_window_dims), *n.update_window_dims]
    )
    if any(window.get(axis, 1) != (x.shape[axis] if axis in rest else 1) for axis in range(x.ndim)):
        if batch or how != "none":
            raise NotImplementedError("a scatter of windows")
        values = d.reshape(values, (window.get(axis, 1) for axis in range(x.ndim)))
        return update_window(d, x, values, *(index.get(axis, d.integers(0)) for axis in range(x.ndim)))
    flat = d.unsqueeze(d.integers(0), range(len(batch))).broadcast(batch)
    for axis, each in index.items():
        flat = d.each("Add", d.each("Mul", flat, x.shape[axis]), each)
    count, row, turned = math.prod(batch), [x.shape[axis] for axis in rest], x.transposed([*index, *rest])
    table = d.reshape(turned, (math.prod(x.shape[axis] for axis in index), *row))
    rows = d.unsqueeze(d.reshape(flat, [count]), range(1, len(row) + 1)).broadcast((count, *row))
    y = d.add(
        "ScatterElements", [table, rows, d.reshape(values, rows.shape)], table.shape, x.dtype, reduction=how
    )
    return d.reshape(y, turned.shape).transposed(np.argsort([*index, *rest]).tolist())


def _corner(d: Drawing, x: Value, starts: Any, sizes: Any) -> tuple[Value, Value]:
    """Where a window starts, kept inside x, and how much room it leaves."""
    corner = d.concat([d.unsqueeze(d.cast(start, np.int64), [0]) for start in starts], 0)
    room = d.each("Sub", d.integers(x.shape), d.integers(sizes))
    return d.each("Min", d.each("Max", corner, 0), room), room


def window(d: Drawing, x: Value, *starts: Value, slice_sizes: Any) -> Value:
    corner, _ = _corner(d, x, starts, slice_sizes)
    ends = d.each("Add", corner, d.integers(slice_sizes))
    return d.in_order("Slice", x, [corner, ends, d.integers(map(x.order.index, range(x.ndim)))], slice_sizes)


def update_window(d: Drawing, x: Value, part: Value, *starts: Value) -> Value:
    if not starts:
        return part
    corner, room = _corner(d, x, starts, part.shape)
    margins = d.concat([corner, d.each("Sub", room, corner)], 0)
    ones = d.unsqueeze(d.constant(True), range(x.ndim)).broadcast(part.shape)
    inside, placed = (d.add("Pad", [each, margins], x.shape, each.dtype) for each in (ones, part))
    return d.where(inside, placed, x)
