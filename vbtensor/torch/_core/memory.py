"""What tensors that share memory have in common.

Underneath, no array ever changes. A write to a view is put back, step by step, into the tensor that holds all
of the memory, and each view is taken again when it finds that this has changed.
"""

from __future__ import annotations

import copy
import math
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import vbtensor as vb

from ...core.variable import to_device_array
from .host import SMALL, transposed
from .strides import Shape, packed

if TYPE_CHECKING:
    from .state import State

Order = tuple[int, ...] | None
"""Which of a tensor's axes each axis of its array is, if not the same: (0, 2, 3, 1) for channels last."""

Take = Callable[[vb.Tensor], vb.Tensor]
Put = Callable[[vb.Tensor, vb.Tensor], vb.Tensor]
Array = np.ndarray[Any, Any]


def reordered(held: vb.Tensor, old: Order, new: Order) -> vb.Tensor:
    if old == new:
        return held
    axes = new if old is None else tuple(map(old.index, new or range(len(old))))
    return transposed(held, axes)


class Step(NamedTuple):
    """`take(parent)` gives a view, and `put(parent, new)`, if any, the parent with `new` in place."""

    before: Step | None
    take: Take
    put: Put | None


def steps_between(start: Step | None, end: Step | None) -> list[Step]:
    steps = []
    while end is not start and end is not None:
        steps.append(end)
        end = end.before
    return steps[::-1]


def taken(whole: vb.Tensor, steps: list[Step]) -> vb.Tensor:
    for step in steps:
        whole = step.take(whole)
    return whole


def put_back(whole: vb.Tensor, steps: list[Step], part: vb.Tensor) -> vb.Tensor:
    if not all(step.put for step in steps):
        if part.dtype != whole.dtype:
            raise NotImplementedError("vbtensor.torch cannot write to the parts of such a complex view.")
        places = taken(vb.arange(whole.size).reshape(whole.shape), steps)
        return vb.scatter(whole.flatten(), places.flatten(), part.flatten()).reshape(whole.shape)
    parents = [whole]
    for step in steps[:-1]:
        parents.append(step.take(parents[-1]))
    for step, parent in zip(steps[::-1], parents[::-1], strict=False):
        part = step.put(parent, part)  # type: ignore[misc]
    return part


class Memory:
    """`held` has all its values. If NumPy shares them, `host` is its flat array, as last seen in `known`."""

    __slots__ = ("held", "host", "known", "order", "owner", "published", "shape", "strides")

    def __init__(self, owner: State) -> None:
        self.shape, self.strides = owner.shape, owner._strides
        self.host: Any = None
        self.known: Any = None
        self.published = 0
        self.pass_to(owner)

    def pass_to(self, owner: State) -> None:
        self.held, self.order, self.owner = owner._t, owner._order, weakref.ref(owner)

    def leave(self) -> None:
        """Keep the values, and let the owner's history and gradient go."""
        held = self.held
        twin = object.__new__(vb.Tensor)
        twin._hold(held._value, held._trace)
        twin._capture, twin._written = held._capture, held._written
        self.held, self.owner = twin, lambda: None  # type: ignore[assignment]

    def whole(self) -> vb.Tensor:
        return reordered(self.held, self.order, None)

    def version(self) -> int:
        return self.held._live()._written

    def span(self) -> int:
        pairs = zip(self.shape, self.strides or packed(self.shape), strict=True)
        return 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in pairs)

    def share(self, flat: Array | None = None) -> None:
        """Begin to share with NumPy: an array that has these values already, or a new one."""
        self.host = np.zeros(self.span(), self.held.dtype) if flat is None else flat
        self.published, self.known = self.version(), copy.copy(flat)
        if flat is None:
            self.publish()

    def publish(self) -> None:
        if self.host.flags.writeable:
            region(self.host, self.shape, self.strides)[...] = self.whole().numpy()
        self.published, self.known = self.version(), self.host.copy()

    def absorb(self, shape: Shape, strides: Shape | None, offset: int) -> None:
        """Take up what NumPy has written, if any of it lies in that part."""
        if self.published != self.version():
            return self.publish()
        now, before = (region(flat, shape, strides, offset) for flat in (self.host, self.known))
        if not _has_same_bits(now, before):
            self.known = self.host.copy()
            values = region(self.known, self.shape, self.strides)
            self.held._write(to_device_array(values.transpose(self.order or tuple(range(values.ndim)))))
            self.published = self.version()
        return None

    def is_abandoned(self) -> bool:
        """Whether nothing else holds the NumPy array, or any other view of its memory."""
        base = self.host.base
        if base is None:
            return _holders(self.host) <= _ALONE
        is_ours = type(base) is np.ndarray and base.flags.owndata
        del base
        return is_ours and max(_holders(self.host), _holders(self.host.base)) <= _ALONE


def _has_same_bits(a: Array, b: Array) -> bool:
    """So a NaN equals itself. A large pair is compared piece by piece, which needs no copy of either."""
    if a.nbytes <= SMALL:
        return a.tobytes() == b.tobytes()
    pieces: Any = np.nditer([a, b], ["external_loop", "buffered"], buffersize=2**15)
    return all(x.tobytes() == y.tobytes() for x, y in pieces)


def _holders(array: Any) -> int:
    return sys.getrefcount(array)


_probe = np.zeros(1)[:]
_ALONE = _holders(_probe.base)  # what counts as a reference differs between Pythons


class Claim:
    """The owner's hold on its memory, so that `x.detach()` does not keep the graph behind x alive."""

    __slots__ = ("memory",)

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def __del__(self) -> None:
        held = self.memory.held
        if held._edge is not None and held._capture is None and held._owned is None:
            self.memory.leave()


class Link:
    """How a tensor lies in a memory. Gradients pass to `base`, if it has one."""

    __slots__ = ("base", "memory", "path", "seen", "unchecked")

    def __init__(
        self, memory: Memory, path: Step | None, base: State | None, seen: int, unchecked: bool
    ) -> None:
        self.memory, self.path, self.base, self.seen = memory, path, base, seen
        self.unchecked = unchecked  # it was reached through `.data`, so PyTorch's autograd misses a write


def region(flat: Array, shape: Shape, strides: Shape | None, offset: int = 0) -> Array:
    if strides is None or 0 in shape:
        return flat[offset : offset + math.prod(shape)].reshape(shape)
    size = flat.itemsize
    return np.ndarray(shape, flat.dtype, flat, offset * size, [stride * size for stride in strides])
