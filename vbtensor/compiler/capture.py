"""Tracing a function that reads and writes tensors from outside itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core import faults
from ..core.context import Mode, context
from ..core.devices import Device
from ..core.dtypes import WIDE
from ..core.graph import Graph
from ..core.signals import handled_outside_traces
from ..core.tape import COMPILED
from ..core.tracing import OpenTrace, collector_paused, trace_state
from ..core.variable import UNREAD, Variable, wrap
from ..core.views import across_trace

if TYPE_CHECKING:
    from ..core.tape import Edge
    from ..tensors import Tensor


@dataclass(eq=False)
class Slot:
    """One outside tensor: an input of the trace, and an output if it is written."""

    tensor: Variable
    shadow: Variable
    first_value: Any
    first_history: tuple[bool, Edge | None]

    @property
    def written(self) -> bool:
        return self.shadow._value is not self.first_value

    @property
    def rehistoried(self) -> bool:
        requires_grad, edge = self.first_history
        return self.shadow._requires_grad != requires_grad or self.shadow._edge is not edge


class Capture:
    """While it runs, each outside tensor that is touched gets a shadow, which takes its reads and writes.

    The tensors themselves never hold a tracer, so a trace that fails has changed nothing.
    """

    taped = False  # whether ops record on the tape; if not, JAX differentiates the whole function later

    met_jax = False  # whether an op ran in a JAX transform, whose cache may now hold a shadow

    def __init__(self) -> None:
        self.parent = context.capture
        self.slots: dict[int, Slot] = {}
        self.trace: object = None
        self.graph = Graph()
        self.fault: Any = None
        self.heeding: dict[int, tuple[Any, Any]] = {}  # see `heed`; by the id of the new value
        self.wide = self.finished = False
        self._open = OpenTrace()

    def run(self, body: Callable[[], Any]) -> tuple[Callable[[Sequence[Any]], Any], list[Any]]:
        """The constants, after a pure function from (slot values, constants) to (`body()`, fault)."""

        def traced() -> Any:
            self.trace = trace_state()
            try:
                with Mode(capture=self):
                    return body(), self.fault
            finally:
                self.finished, self.fault = True, None
                self._release()

        with handled_outside_traces(), collector_paused():
            return self._open.run(traced)

    def _release(self) -> None:
        """Drop every tracer, since an escaped tensor keeps its capture alive."""
        self.slots.clear()
        self.graph.close()
        self.heeding.clear()

    def shadow(self, tensor: Variable) -> Variable:
        if (slot := self.slots.get(id(tensor))) is None:
            outer = (
                tensor
                if self.parent is None or self.parent is tensor._capture
                else self.parent.shadow(tensor)
            )
            # A JAX argument such as `jnp.asarray(2.0)` widens nothing. Those are held by plain tensors.
            weak = type(outer) is Variable._plain and getattr(outer._value, "weak_type", False)
            shadow = (outer._wrap_result or wrap)(self._open.new_input(outer.shape, outer.dtype, weak))
            shadow._capture, shadow._trace, shadow._grad = self, self.trace, UNREAD
            shadow._requires_grad, shadow._view = outer._requires_grad, across_trace(outer._view)
            shadow._hooks = outer._hooks
            shadow._edge = None if outer._edge is None else COMPILED.edge()
            self.wide |= outer.dtype in WIDE
            slot = Slot(tensor, shadow, shadow._value, (shadow._requires_grad, shadow._edge))
            self.slots[id(tensor)] = slot
        return slot.shadow

    def overlap_check(self) -> Any:
        """The `_require_apart` of an input, if any may share memory: shadows do not share theirs."""
        return next(filter(None, (slot.tensor._require_apart for slot in self.slots.values())), None)

    def require(self, valid: faults.Range, array: Any) -> None:
        self.add_fault(valid.fault(array))

    def add_fault(self, fault: Any) -> None:
        self.fault = faults.first(self.fault, fault)
        self.heeding.clear()

    def heed(self, changes: Iterable[tuple[Any, Any]]) -> None:
        """Note (old, new) values that are the same if `fault` is set. The new need not be made apart."""
        if self.fault is not None:
            self.heeding |= {id(new): (old, new) for old, new in changes}

    def read_grad(self, shadow: Variable) -> Tensor | None:
        raise RuntimeError("`grad` cannot be used in the body of vb.scan or vb.checkpoint. Read it outside.")

    def place(self, device: Device) -> None:
        """The function asked for a tensor on `device`."""
        if self.parent is not None:
            self.parent.place(device)
