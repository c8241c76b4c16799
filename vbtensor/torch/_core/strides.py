"""Shapes, and the strides that PyTorch's tensor would have.

No kernel reads them. They decide what PyTorch decides by them: whether `reshape` gives a view or a copy, and
where in a NumPy array a view lies. None stands for those of a contiguous tensor.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return Size(found) if type(index) is slice else found

    def __add__(self, other: Any) -> Size:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Size:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class Tag(NamedTuple):
    """A memory format or a layout."""

    name: str

    def __repr__(self) -> str:
        return f"torch.{self.name}"


contiguous_format, preserve_format = Tag("contiguous_format"), Tag("preserve_format")
channels_last, channels_last_3d = Tag("channels_last"), Tag("channels_last_3d")
strided, sparse_coo, sparse_csr = Tag("strided"), Tag("sparse_coo"), Tag("sparse_csr")


def packed(shape: Sequence[int], inner_first: Sequence[int] | None = None) -> Shape:
    """The strides that leave no gaps, with the axes in that order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape))) if inner_first is None else inner_first:
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def in_format(shape: Shape, memory_format: Tag) -> Shape | None:
    if memory_format == contiguous_format:
        return None
    if len(shape) != (rank := 4 if memory_format == channels_last else 5):
        raise RuntimeError(f"{memory_format} needs {rank} dimensions, but the shape is {shape}.")
    return packed(shape, [1, *range(rank - 1, 1, -1), 0])


def agree(shape: Shape, first: Shape | None, second: Shape | None) -> bool:
    """Whether both put each element in the same place."""
    if first == second or 0 in shape:
        return True
    pairs = zip(shape, first or packed(shape), second or packed(shape), strict=True)
    return all(size == 1 or a == b for size, a, b in pairs)


def overlaps(shape: Shape, strides: Shape) -> bool:
    """Whether two elements may be in one place, as after `expand` or `unfold`."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return 0 not in shape
        reach += stride * max(size - 1, 0)
    return False


def after_view(shape: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Those of `view(new)`, or None if only a copy can have that shape."""
    runs: list[list[int]] = []  # stretches of evenly spaced elements, innermost first: length and stride
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size != 1 and runs and stride == math.prod(runs[-1]):
            runs[-1][0] *= size
        elif size != 1:
            runs.append([size, stride])
    found, left, step = [], 1, 1
    for size in new[::-1]:
        if size != 1 and left == 1:
            left, step = runs.pop(0)
        if left % size:
            return None
        found.append(step)
        left, step = left // size, step * size
    return tuple(found[::-1])


def of_result(shape: Shape, operands: Sequence[tuple[Shape, Shape | None]]) -> Shape | None:
    """An elementwise result lies as its operands do, and of those the first that can tell decides."""
    if all(agree(own, strides, None) for own, strides in operands):
        return None
    spread = [broadcast(own, strides or packed(own), shape) for own, strides in operands]

    def is_outer(a: int, b: int) -> bool | None:
        for strides in spread:
            if strides[a] and strides[b] and (strides[a] != strides[b] or shape[a] > shape[b]):
                return strides[a] >= strides[b]
        return None

    axes = list(reversed(range(len(shape))))
    for place in range(1, len(axes)):
        for earlier in reversed(range(place)):
            verdict = is_outer(axes[earlier], axes[place])
            if verdict is False:
                break
            if verdict:
                axes[earlier], axes[place], place = axes[place], axes[earlier], earlier
    return packed(shape, axes)


def broadcast(shape: Shape, strides: Shape, new: Shape) -> Shape:
    extra = len(new) - len(shape)
    return (0,) * extra + tuple(s * (n == m) for n, s, m in zip(shape, strides, new[extra:], strict=True))
