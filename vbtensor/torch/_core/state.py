"""What a tensor of the dialect holds: one of the library's, the order of its axes, and what it shares."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax

import vbtensor as vb

from ...core.context import Mode, context
from ...core.dtypes import INEXACT
from ...core.tracing import users_line
from ...core.variable import Facade
from ...ops import inplace
from ...ops.placement import snapshot
from . import edits
from .memory import (
    Array,
    Claim,
    Link,
    Memory,
    Order,
    Put,
    Step,
    Take,
    put_back,
    region,
    reordered,
    steps_between,
    taken,
)
from .missing import unsupported
from .strides import Shape, Size, packed

if TYPE_CHECKING:
    from .._tensor import Tensor

_RECORDED, _UNRECORDED = Mode(grad=True), Mode(grad=False)
_returned: weakref.WeakKeyDictionary[Any, dict[int, int]] = weakref.WeakKeyDictionary()  # by trace and memory


class State(Facade):
    """The state of a tensor. `_t` may be out of date, so read it through `_held()` or `_native()`."""

    __slots__ = (
        "__dict__", "__weakref__", "_claim", "_gradient", "_link", "_offset", "_order", "_strides", "_t",
        "shape",
    )  # fmt: skip

    shape: Size
    _order: Order  # a transposition that is still due, so that images stay channels-last from op to op
    _strides: Shape | None
    _offset: int
    _link: Link | None  # None if `_t` has all of its memory, and NumPy has no share in that
    _claim: Claim | None  # set once it has views
    _gradient: Any  # the last `grad` that was asked for or set
    _plain: ClassVar[type[Tensor]]
    _is_cut_off: bool = False  # a view that is an argument of a compiled function
    _was_moved: bool = False  # given other data while it had a history and shared memory
    _left: tuple[Memory, int] | None = None  # the memory that a view then left, and its version

    def _start(self, held: vb.Tensor, order: Order = None, strides: Shape | None = None) -> None:
        shape = held._value.shape
        self.shape = Size(shape if order is None else [shape[order.index(i)] for i in range(len(order))])
        self._t, self._order, self._strides, self._offset = held, order, strides, 0
        self._link = self._claim = self._gradient = None

    def _held(self) -> vb.Tensor:
        """The values, with their axes in `_order`."""
        return self._t if self._link is None else self._refreshed(self._link)

    def _native(self) -> vb.Tensor:
        held = self._t if self._link is None else self._refreshed(self._link)
        return held if self._order is None else reordered(held, self._order, None)

    def _in(self, order: Order) -> vb.Tensor:
        return reordered(self._held(), self._order, order)

    def _steps(self) -> Shape:
        return self._strides or packed(self.shape)

    def _place(self) -> Link:
        """Its link, or for an owner the one that its views start from."""
        if self._link is not None:
            return self._link
        if self._claim is None:
            self._claim = Claim(Memory(self))
        return Link(self._claim.memory, None, None, self._claim.memory.version(), False)

    def _refreshed(self, link: Link) -> vb.Tensor:
        memory, traced = link.memory, context.capture is not None
        if self._left and self._left[0].version() != self._left[1] and context.grad and not self._t.is_leaf:
            # PyTorch would read the new strides as places in the old base.
            raise unsupported("the gradient of a view that was given other .data, after a write to its base")
        if memory.host is not None:
            self._look_at_host(link)
        is_outside = self._t._capture is not context.capture  # its base may change between replays
        if memory.held is not self._t and (is_outside or link.seen != memory.version()):
            if (base := _base_of(link)) is not None:
                new = _RECORDED(self._retaken)(base._native, steps_between(base._place().path, link.path))
                if is_outside:
                    return new
                self._t._write(new._share())
                self._t._set_history(new.requires_grad, new._edge)
            else:
                self._t._write(
                    _UNRECORDED(self._retaken)(memory.whole, steps_between(None, link.path))._share()
                )
            if not is_outside:
                link.seen = memory.version()
        if link.path is None and link.base is None and memory.host is None and not (traced or self._left):
            self._take_over(memory)
        return self._t

    def _retaken(self, whole: Any, steps: list[Step]) -> vb.Tensor:
        return reordered(taken(whole(), steps), None, self._order)

    def _look_at_host(self, link: Link) -> None:
        memory = link.memory
        run_python_each_time("it uses a tensor that shares memory with NumPy")
        if self._t.dtype == memory.held.dtype:
            memory.absorb(self.shape, self._strides, self._offset)
        else:
            memory.absorb(memory.shape, memory.strides, 0)
        if link.path is None and memory.is_abandoned():
            memory.host = memory.known = None

    def _take_over(self, memory: Memory) -> None:
        """Hold the memory from now on, if no other tensor does. That spares each write a copy."""
        if memory.owner() is None:
            self._t._written = memory.version()
            memory.pass_to(self)
            self._claim = Claim(memory)
        if memory.owner() is self:
            self._link = None

    def _assign(self, new: vb.Tensor) -> None:
        """Take the values and history of an op's result, which has this tensor's order, shape and dtype."""
        held, link = self._t, self._link
        if self._is_cut_off:
            raise unsupported("a write to a view that is an argument of a compiled function")
        if context.grad and (self._was_moved or (link and link.base is not None and link.base._was_moved)):
            raise unsupported(
                "the gradient of a write to a view, after that or its base was given other .data"
            )
        if link is None:
            if self._claim is None and new._edge and _is_private(held):
                self._t = new  # unlike a write, this leaves its op free to be fused with the next
            else:
                inplace.assign("An in-place operation", held, new, [])
            return
        memory, base = link.memory, _base_of(link)
        if base is not None and context.grad:
            whole = put_back(base._native(), steps_between(base._place().path, link.path), self._logical(new))
            return base._assign(reordered(whole, None, base._order))
        if memory.host is not None:
            run_python_each_time("it writes to a tensor that shares memory with NumPy")
            memory.absorb(memory.shape, memory.strides, 0)
        if base is None:
            inplace.assign("An in-place operation", held, new, [])
        if memory.held is not held:
            if link.unchecked:
                edits.note(memory.held, in_place=True)
            _UNRECORDED(self._write_through)(link, new)
            if base is None and held._capture is context.capture:
                link.seen = memory.version()
        if memory.host is not None:
            memory.publish()
        return None

    def _logical(self, held: vb.Tensor) -> vb.Tensor:
        return reordered(held, self._order, None)

    def _write_through(self, link: Link, new: vb.Tensor) -> None:
        memory, order = link.memory, self._order
        if link.path is not None:
            new, order = put_back(memory.whole(), steps_between(None, link.path), self._logical(new)), None
        inplace.assign("An in-place operation", memory.held, reordered(new, order, memory.order), [])

    def _point_at(self, other: State) -> None:
        """`self.data = other`: leave this memory to its other views, and share the other's."""
        run_python_each_time("it replaces the data or the shape of a tensor")
        held, order = self._held(), self._order if len(self.shape) == len(other.shape) else other._order
        values, place = _UNRECORDED(other._in)(order)._share(), other._place()
        if self._claim is not None and place.memory is self._claim.memory and place.path is None:
            return
        if not held.is_leaf and (values.shape, values.dtype) != (held.shape, held.dtype):
            raise unsupported("giving a tensor that has a history .data of another shape or dtype")
        if not held.is_leaf and (self._claim or self._link):
            self._was_moved = True
            lies_otherwise = (self._steps(), self._offset) != (other._steps(), other._offset)
            if self._link and self._link.base is not None and lies_otherwise:
                self._left = self._link.memory, self._link.memory.version()
        if self._claim is not None:
            held._handle()
            self._claim.memory.leave()
        edits.note(held, in_place=False)
        if (values.shape, values.dtype) == (held.shape, held.dtype):
            held._write(values)
        else:
            held._become(values)
        gradient, layout = self._gradient, (other._strides, other._offset)
        self._start(held, order)
        self._gradient, (self._strides, self._offset) = gradient, layout
        self._link = Link(place.memory, place.path, None, place.memory.version(), place.unchecked)

    def _shared_array(self) -> Array:
        """A NumPy array that shares its memory from now on."""
        self._held()
        place = self._place()
        if (memory := place.memory).host is None:
            memory.share()
            if (owner := memory.owner()) is not None and owner._link is None:
                owner._link = owner._place()
        return region(memory.host.view(self._t.dtype), self.shape, self._strides, self._offset)

    def _around(self) -> Any:
        """A program's inputs and results share nothing, so a call that could show that runs its Python."""
        self._held()
        link, capture = self._link, context.capture
        if capture is None:
            return Wrapper(type(self), self._order, self._strides, link is not None)
        if link is not None and link.memory.held._capture is not capture:
            run_python_each_time("it returns a view of a tensor from outside")
        shared, returned = link or self._claim, _returned.setdefault(capture, {})
        if shared and context.guards and returned.setdefault(id(shared.memory), id(self)) != id(self):
            run_python_each_time("it returns tensors that share memory")
        return Wrapper(type(self), self._order, self._strides)


class Wrapper(NamedTuple):
    """The static part of a tensor as a pytree."""

    kind: type[State]
    order: Order
    strides: Shape | None
    is_view: bool = False

    def __call__(self, held: Any) -> Any:
        tensor = object.__new__(self.kind)
        if hasattr(getattr(held, "_value", None), "shape"):
            tensor._start(held, self.order if held.ndim == len(self.order or ()) else None)
            tensor._strides = self.strides if held.ndim == len(self.strides or ()) else None
        else:  # a pytree's leaves can be anything
            tensor._t, tensor._order, tensor._strides, tensor._link = held, self.order, self.strides, None
        if self.is_view and context.capture is not None:
            run_python_each_time("an argument is a view, and clone() would make it a tensor of its own")
            tensor._is_cut_off = True
        return tensor


def register(kind: type[State]) -> None:
    jax.tree_util.register_pytree_node(
        kind, lambda x: ([x._held()], x._around()), lambda around, children: around(*children)
    )


def _base_of(link: Link) -> State | None:
    """None too if the base has since been given other data."""
    if link.base is None or (place := link.base._place()).memory is not link.memory:
        return None
    leads_here = place.path is None or any(step is place.path for step in steps_between(None, link.path))
    return link.base if leads_here else None


def _is_private(held: vb.Tensor) -> bool:
    """Whether it is an op's result that nothing but its facade knows by identity."""
    edge = held._edge
    return (
        edge is not None and held._capture is context.capture and edge[0]._hooks is None and not held._written
    )


def run_python_each_time(why: str) -> None:
    """End the trace of `vb.jit`, if there is one, since a replay would not do what comes next."""
    if context.guards is not None:
        context.guards.line = users_line()
        context.guards.give_up(why)


def wrap(held: vb.Tensor, order: Order = None, strides: Shape | None = None) -> Tensor:
    """A tensor round one of the library's, which no other may hold."""
    tensor = object.__new__(State._plain)
    tensor._start(held, order, strides)
    return tensor


def view_of(
    parent: State,
    held: vb.Tensor,
    take: Take,
    put: Put | None,
    strides: Shape | None = None,
    offset: int | None = None,
    order: Order = None,
) -> Tensor:
    """`take(parent)`, whose present values are `held`. `take` and `put` know nothing of orders."""
    view, place = wrap(held, order, strides), parent._place()
    base = None if not context.grad else parent if place.base is None else place.base
    seen = place.seen if place.memory.held is not parent._t else place.memory.version()
    view._link = Link(place.memory, Step(place.path, take, put), base, seen, place.unchecked)
    view._offset = parent._offset if offset is None else offset
    if base is None and held.dtype in INEXACT and parent._t.requires_grad:
        held._requires_grad = True  # as in PyTorch, though no gradient passes on
    if parent._is_cut_off:
        view._is_cut_off = True
    return view


def detached(x: State, unchecked: bool = False, kind: type[State] | None = None) -> Any:
    """A tensor with the same memory and no history."""
    twin = object.__new__(kind or State._plain)
    twin._start(snapshot(x._held()), x._order, x._strides)
    place = x._place()
    twin._link = Link(place.memory, place.path, None, place.memory.version(), unchecked or place.unchecked)
    twin._offset = x._offset
    if x._is_cut_off:
        twin._is_cut_off = True
    return twin
