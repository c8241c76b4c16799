"""What a tensor holds: an array, a gradient and a place on the tape. `Tensor` adds the ops as methods."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np

from . import commit, faults, spreading
from .context import context, x64
from .deferred import Lazy, note_write
from .devices import Device
from .dtypes import INEXACT, WIDE, DType, host_array
from .graph import forced
from .hooks import Hooks, keep_retaining
from .tape import UNTAPED, Node
from .tracing import EAGER, is_traced, outside_traces, trace_state
from .views import Sealed, View, across_trace, clock

if TYPE_CHECKING:
    from ..compiler.capture import Capture
    from ..tensors import Tensor
    from .tape import Edge

UNREAD: Any = object()
"""The gradient of a shadow (see `Capture`) until the traced function asks for it or sets it."""


class Variable:
    """The state of a tensor.

    Go through `_live()` before touching a field: while a function is traced, it works on shadows.
    """

    __slots__ = (
        "__weakref__",
        "_capture",
        "_edge",
        "_grad",
        "_hooks",
        "_optimized",
        "_owned",
        "_requires_grad",
        "_trace",
        "_value",
        "_view",
        "_written",
    )

    _value: Any
    _requires_grad: bool
    _edge: Edge | None  # None on a leaf
    _grad: Tensor | None
    _hooks: Hooks | None  # those of a leaf. Any other tensor's are on its node
    _view: View | Sealed | None  # where NumPy and PyTorch would share memory with another tensor
    _optimized: bool  # whether an optimizer holds it
    _written: int  # when its values were last replaced, other than through a view
    # Set while no one else can hold `_value`, so a program may donate it. It gives the array back for others.
    _owned: Callable[[Any], Any] | None
    _capture: Capture | None  # the capture, and the JAX trace, that it was made in
    _trace: object

    _plain: ClassVar[type[Tensor]]  # the class of results
    _is_number: ClassVar[bool] = False  # a Python float under `vb.jit`
    _portable: ClassVar[bool] = False  # small state that moves to whichever device needs it
    _wrap_result: ClassVar[Any] = None  # a subclass that wants results of its own kind sets a function
    # A subclass whose tensors can share memory sets a check of a trace's (inputs, those it writes).
    _require_apart: ClassVar[Any] = None
    _epoch: ClassVar[list[int]] = [0]  # counts changes of `_form()`, so programs need not compare forms

    @classmethod
    def _new(cls, array: Any) -> Self:
        self = object.__new__(cls)
        self._hold(array)
        return self

    def _hold(self, array: Any, trace: object = None) -> None:
        self._value = array
        self._requires_grad = self._optimized = False
        self._edge = self._grad = self._view = self._owned = self._hooks = None
        self._written = 0
        self._capture = context.capture
        self._trace = trace or trace_state()

    def _live(self) -> Variable:
        capture = context.capture
        if self._capture is capture:
            return self
        if capture is None or (self._capture is not None and self._capture.finished):
            raise RuntimeError(
                "This tensor was made inside vb.jit, vb.scan or vb.checkpoint and escaped, so it has no "
                "value. Return it from the function, or write it into an existing tensor with copy_()."
            )
        return capture.shadow(self)

    def _read(self) -> Any:
        """The array, for which any op that is still due runs now."""
        return forced(self._handle())

    def _share(self) -> Any:
        """What another tensor may hold for the same values. Outside a trace that forces nothing."""
        held = self._handle()
        return held if type(held) is Lazy else forced(held)

    def _handle(self) -> Any:
        """The array, a `Lazy` or a trace's `Value`. Whoever asks may keep it, so it must not be donated."""
        live = self._live()
        array = live._value  # first, since a program in another thread sets `_owned` before it sets this
        if live._owned is None:
            return array
        with commit.lock:
            if (give_back := live._owned) is not None:
                live._value, live._owned = give_back(live._value), None
            return live._value

    def _writable(self) -> Variable:
        """`_live()` for a caller about to change something."""
        live = self._live()
        if (now := trace_state()) != live._trace and now != EAGER:
            raise RuntimeError(
                "A tensor from outside was written to inside a JAX transform (jax.jit, jax.grad, jax.vmap, "
                "lax.scan), where the write would be lost. Use vb.jit or vb.scan, call model.eval(), or "
                "rebuild the model inside with vb.combine and draw random numbers under `with vb.rng(key)`."
            )
        return live

    def _write(self, array: Any) -> None:
        """Replace the array with one of the same shape and dtype. The caller has checked that."""
        write_together([(self, array)])

    def _set_history(self, requires_grad: bool, edge: Edge | None) -> None:
        live = self._live()
        if live._requires_grad != requires_grad or (live._edge is None) != (edge is None):
            self._epoch[0] += live._capture is None
        if live._edge and (hooks := live._edge[0]._hooks) and edge and isinstance(edge[0], Node):
            keep_retaining(self, hooks, edge)
        live._requires_grad, live._edge = requires_grad, edge

    def _become(self, array: Any) -> None:
        """Replace the array with one of another shape, dtype or device."""
        if context.capture is not None and self._capture is None:
            raise RuntimeError(
                "A tensor cannot be moved, cast or reshaped in place under vb.jit. Do it before."
            )
        if context.capture is None:
            faults.settle()
        write_together([(self, forced(array))], moves=True)
        self._epoch[0] += 1

    def _stand_in(self) -> Self:
        """A double that `vb.jit` traces in place of an argument, so that it is known by position alone."""
        double = self._new(self._read())
        double._requires_grad, double._edge, double._grad = self._requires_grad, self._edge, self._grad
        double._view, double._capture, double._trace = across_trace(self._view), None, EAGER
        return double

    def _form(self) -> tuple[Any, ...]:
        """All that a traced program assumes about this tensor."""
        return (
            self._value.shape,
            self._value.dtype,
            self._requires_grad,
            self._edge is None,
            self._hooks is None,
            self._layout() if spreading.in_use else None,
        )

    def _layout(self) -> Any:
        """How it lies on a mesh, if it does. The replicas that a program keeps for itself do not count."""
        is_lent = self._owned is not None and self._owned is not as_it_is
        return None if is_lent else spreading.layout_of(self._value)

    def _host(self, purpose: str) -> np.ndarray[Any, Any]:
        """The values on the host, read-only."""
        array = self._read()
        if is_traced(array):
            raise RuntimeError(
                f"{purpose} needs the values of a tensor, and while a function is traced (vb.checkpoint, "
                "vb.scan, jax.jit) there are none. Return the tensor and read it outside, or choose between "
                "values with vb.where."
            )
        faults.settle()
        return spreading.on_host(array)

    @property
    def array(self) -> jax.Array:
        """The `jax.Array`, for use with `jnp`. The tape does not follow it; see `vb.op`."""
        if context.inside_op and self.requires_grad:
            raise RuntimeError(
                f"{context.inside_op} closes over a tensor that requires grad, and would give it none. Pass "
                "that tensor to the op by position, or detach() it."
            )
        if context.faults and context.capture is None:
            faults.settle()
        return self._read()  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self._value.dtype  # type: ignore[no-any-return]

    @property
    def device(self) -> Device:
        """Its `jax.Device`. None while tracing or on a mesh, which `device=` and `to` accept."""
        if context.capture is not None or is_traced(self._value) or self._layout():
            return None
        with commit.lock:  # not through `_read`, which would cost the next step a copy
            self._live()
            return (self._owned(self._value) if self._owned else self._value).device

    @property
    def is_leaf(self) -> bool:
        """Whether it has no history, so that `backward` stops here."""
        return self._live()._edge is None

    @property
    def requires_grad(self) -> bool:
        return self._live()._requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        live = self._live()
        edge = None if self._left_jax() else live._edge
        if flag and self.dtype not in INEXACT:
            raise TypeError(f"Only float tensors can require grad, and this is {self.dtype}. Call .float().")
        if not flag and edge is not None:
            raise RuntimeError("requires_grad can be turned off only on a leaf. Write x = x.detach().")
        if flag and edge is None:
            live._view = None  # `x.detach().requires_grad_()` starts a tensor of its own
        self._set_history(bool(flag), edge)

    def _left_jax(self) -> bool:
        """Whether its whole history lies in a JAX transform, so that the tape has nothing to lose."""
        edge = self._live()._edge
        return edge is not None and edge[0] is UNTAPED

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated, or None."""
        live = self._live()
        if live._grad is UNREAD:
            assert context.capture is not None
            live._grad = context.capture.read_grad(live)
        return live._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None:
            if not isinstance(value, Variable):
                value = wrap(to_device_array(value, None if hasattr(value, "dtype") else self.dtype))
            if (value.shape, value.dtype) != (self.shape, self.dtype):
                raise ValueError(
                    f"A gradient must match its tensor, {self.dtype} {self.shape}, but this one is "
                    f"{value.dtype} {value.shape}."
                )
        live = self._writable()
        if (
            spreading.in_use
            and value is not None
            and (layout := live._layout())
            and value._layout() != layout
        ):
            value._value, value._owned = spreading.laid_out(value._read(), layout), None
        if value is not None and type(value._value) is Lazy and value._value.array is None:
            note_write(live, "_grad", live._grad)
        live._grad = value


class Facade:
    """A tensor in an edge's own spelling, round one of ours. An op takes it as an operand."""

    __slots__ = ()
    _t: Tensor  # always the same one
    _link: Any  # another object whenever it comes to share memory in another way, which `vb.jit` guards

    def _native(self) -> Tensor:
        """Its values, with their history."""
        raise NotImplementedError

    def _around(self) -> Hashable:
        """A function that makes such a facade for a tensor like `_t`."""
        raise NotImplementedError


def write_together(
    writes: Iterable[tuple[Variable, Any]], through_view: bool = False, moves: bool = False
) -> None:
    """Give each tensor its new array, of the same shape and dtype: all of them, or after an error none."""
    pairs = [(tensor._writable(), array) for tensor, array in writes]
    if context.capture is not None or context.faults or any(x._require_apart for x, _ in pairs):
        pairs = [(x, forced(array)) for x, array in pairs]
    if context.capture is None:
        if spreading.in_use and not moves:
            pairs = [(x, _placed_as(x, new)) for x, new in pairs]
        if context.faults:
            pairs = [(x, new if x._portable else faults.unless_pending(x._read, new)) for x, new in pairs]
        done = (new.array if type(new) is Lazy else new for x, new in pairs if not x._portable)
        commit.require_computed(done)
    with commit.Uninterrupted() if len(pairs) > 1 else commit.lock:
        for live, array in pairs:
            if type(array) is Lazy and array.array is None:
                note_write(live, "_value", live._handle())
            live._value, live._owned = array, None
            if not through_view:
                live._view, live._written = None, next(clock)


def _placed_as(tensor: Variable, held: Any) -> Any:
    """A write changes no layout, so an update that was worked out on a mesh comes back from it."""
    if layout := tensor._layout():
        return spreading.laid_out(forced(held), layout)
    return to_device_array(spreading.on_host(held)) if spreading.layout_of(held) else held


def as_it_is(array: Any) -> Any:
    """What gives back an array that a program owns, and has not moved."""
    return array


def wrap(array: Any, trace: object = None) -> Tensor:
    """A tensor round an array that no one will change. `trace` is `trace_state()`, if that is known."""
    tensor = object.__new__(Variable._plain)
    tensor._hold(array, trace)
    return tensor


def to_device_array(data: Any, dtype: DType | None = None) -> Any:
    """A JAX array as it is, and anything else as a copy on the default device."""
    if isinstance(data, jax.Array):
        return data
    array = host_array(data, dtype)
    with x64(array.dtype in WIDE), outside_traces():  # a constant stays concrete while tracing
        return jax.device_put(array)
