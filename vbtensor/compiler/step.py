"""Tracing one call of a function under `vb.jit` into a plan: what it reads, computes and leaves behind.

A plan names tensors by position in one list, which a replay builds anew: the state (known by identity), the
arguments, the gradients that were read (known by their owner), and last the tensors that the call creates.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..core import faults, nests
from ..core.context import Mode
from ..core.devices import Device
from ..core.graph import Entry, GraphNode
from ..core.stateful import Stateful, reporting_reads
from ..core.tape import UNTAPED, Node
from ..core.tracing import users_line
from ..core.variable import UNREAD, Variable, wrap
from ..core.views import Sealed, across_trace
from .calls import WROTE_TO_ARRAY, Call
from .capture import Capture
from .guards import Guards
from .guards.checklist import attributes
from .guards.purity import AsksForType, Unseen
from .guards.watch import is_plain
from .placement import DataParallel

if TYPE_CHECKING:
    from ..core.tape import Edge
    from ..tensors import Tensor

_NAMES_OF_FLOAT = "float", "Real", "Number"


@dataclass
class Plan:
    state: list[weakref.ref[Variable]] = field(default_factory=list)
    forms: list[tuple[Any, ...]] = field(default_factory=list)  # of the state
    grads: list[tuple[int, tuple[Any, ...] | None]] = field(default_factory=list)  # owner, form if not None
    sharing: list[int] = field(default_factory=list)  # see `sharing`
    inputs: list[int] = field(default_factory=list)
    written: list[int] = field(default_factory=list)
    created: list[tuple[Any, Sealed | None, bool]] = field(default_factory=list)  # wrapper, view, is a result
    histories: list[tuple[int, bool, bool]] = field(
        default_factory=list
    )  # position, requires grad, is a leaf
    new_grads: list[tuple[int, int | None]] = field(default_factory=list)  # owner, gradient
    attributes: list[tuple[weakref.ref[Stateful], str, Any]] = field(default_factory=list)
    host_checks: list[tuple[int, faults.Range]] = field(default_factory=list)
    results: list[tuple[str, Any]] = field(default_factory=list)
    structure: Hashable = None  # of the result
    ops: list[Entry] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)
    function: Any = None  # (inputs, then constants) -> ((written values, created values), fault)
    check: Any = None  # from `Guards.compile`
    require_apart: Any = None  # from `Capture.overlap_check`
    fault_input: int | None = None  # if it can set a fault, where among the inputs it takes the last one
    heeding: set[int] = field(default_factory=set)  # those written that keep their values after a fault
    open_graph: str = ""  # the line that made a tensor which `backward` could still start from
    wide: bool = False
    device: Device = None


def sharing(state: dict[int, int], others: Sequence[Any]) -> list[int]:
    """For each argument and gradient, the first position that holds the same tensor."""
    seen: dict[int, int] = {}
    return [
        state.get(id(t), seen.setdefault(id(t), i)) for i, t in enumerate(others, len(state)) if t is not None
    ]


class Step(Capture):
    """The capture of a whole call. Tensors whose ids are in `direct` are not given stand-ins."""

    taped = True

    def __init__(
        self, mesh: DataParallel | None, direct: frozenset[int], on_death: Callable[[Any], None]
    ) -> None:
        super().__init__()
        self.plan, self.graph.number = Plan(), self._number
        self.twice: frozenset[int] = frozenset()  # reached both through a stand-in and as themselves
        self._mesh, self._direct, self._on_death = mesh, direct, on_death
        self._stand_ins: dict[int, Any] = {}  # by the id of the real tensor
        self._arguments: list[Variable] = []
        self._grads: list[tuple[Variable, Any]] = []  # the owner's shadow, and its gradient or None

    def record(self, function: Callable[..., Any], call: Call, strict: bool = True) -> Plan:
        """Raises `Unseen` if a replay would not do all that the function does. Either way nothing changes."""
        guards, plan = Guards(self._on_death, strict), self.plan
        if strict and any(tensor._hooks for tensor in call.tensors):
            raise Unseen("an argument has a hook", users_line())
        self._arguments = [self._stand_in(tensor) for tensor in call.tensors]
        if self._mesh is not None:
            for double in self._stand_ins.values():
                if not double._portable:
                    double._value = jax.ShapeDtypeStruct(self._mesh.global_shape(double.shape), double.dtype)
        _guard_call(guards, function, call)
        try:
            plan.function, plan.constants = self.run(lambda: self._body(function, call, guards))
        finally:
            guards.undo_changes()
        if guards.unseen:
            raise guards.unseen
        for leaf in (call.leaves[i] for i in call.traced if not isinstance(call.leaves[i], Variable)):
            for name in _NAMES_OF_FLOAT if isinstance(leaf, float) else [type(leaf).__name__]:
                if name in guards.asks_for:
                    raise AsksForType(f"it may ask whether an argument is a {name}", guards.asks_for[name])
        guards.finish({id(reference()) for reference in plan.state})
        plan.check, plan.wide, plan.ops = guards.compile(), self.wide, self.graph.entries
        if changed := plan.check(function, call.leaves):
            raise Unseen(f"it changes `{changed}`", guards.line)
        for owner, name, _, value in guards.writes.values():
            if (id(owner), name) in guards.read_first and value != attributes(owner).get(name):
                raise Unseen(
                    f"it changes `{type(owner).__name__}.{name}`", guards.read_first[id(owner), name]
                )
        plan.attributes = [(weakref.ref(o, self._on_death), n, v) for o, n, _, v in guards.writes.values()]
        return plan

    def _body(self, function: Callable[..., Any], call: Call, guards: Guards) -> Any:
        leaves = list(call.leaves)
        for i, double in zip(call.traced, self._arguments, strict=True):
            leaves[i] = double._read() if isinstance(leaves[i], jax.Array) else double
        with Mode(guards=guards):
            nest = args, kwargs, key = nests.unflatten(call.structure, iter(leaves))
        with Mode(guards=guards, key=key), reporting_reads(), guards.while_running():
            result = function(*args, **kwargs)
        after: list[Any] = []
        if nests.flatten(nest, after) != call.structure or any(
            a is not b for a, b in zip(after, leaves, strict=True)
        ):
            raise RuntimeError("vb.jit: the function changes a list or dict that it is given.")
        for i, double in zip(call.traced, self._arguments, strict=True):
            slot = self.slots.get(id(double))
            if slot and slot.written and not isinstance(call.leaves[i], Variable):
                raise RuntimeError(WROTE_TO_ARRAY)
            if (
                slot
                and self._mesh
                and self._mesh.hosts > 1
                and (slot.written or slot.shadow._grad is not UNREAD)
            ):
                raise RuntimeError(
                    "vb.jit: on several hosts an argument is a shard, and cannot be written to."
                )
        return self._conclude(result, guards)

    def _conclude(self, result: Any, guards: Guards) -> tuple[list[Any], list[Any]]:
        """Fill in the plan, and give the arrays that the program must output."""
        plan = self.plan
        leaves: list[Any] = []
        with Mode(guards=guards):  # what wraps a tensor may know a reason not to replay
            plan.structure = nests.flatten(result, leaves)
        # A float argument that is handed back is a new number, and no tensor of the caller's.
        leaves = [x._new(x._read()) if isinstance(x, Variable) and x._is_number else x for x in leaves]
        pending: list[Any] = [leaf for leaf in leaves if isinstance(leaf, Variable)]
        pending += [slot.shadow._grad for slot in self.slots.values()]
        for tensor in pending:  # give every outside tensor that is left somewhere a slot
            if tensor is not None and tensor is not UNREAD and tensor._live() is tensor:
                pending.append(tensor._grad)

        doubles = {id(double) for double in self._stand_ins.values()}
        state = [slot.tensor for slot in self.slots.values() if id(slot.tensor) not in doubles]
        self.twice = frozenset(id(tensor) for tensor in state) & self._stand_ins.keys()
        plan.state, plan.forms = [weakref.ref(t, self._on_death) for t in state], [t._form() for t in state]
        others = [*self._arguments, *(gradient for _, gradient in self._grads)]
        plan.sharing = sharing({id(tensor): i for i, tensor in enumerate(state)}, others)
        tensors = [*state, *others]
        position = {id(tensor): i for i, tensor in reversed(list(enumerate(tensors)))}
        position |= {id(slot.shadow): position[id(slot.tensor)] for slot in self.slots.values()}
        plan.grads = [(position[id(owner)], None if g is None else g._form()) for owner, g in self._grads]
        plan.host_checks = [(position[key], valid) for key, valid in plan.host_checks]
        plan.require_apart = self.overlap_check()
        created: list[Any] = []

        def locate(tensor: Any, is_result: bool) -> int:
            if id(tensor) not in position:
                here = position[id(tensor)] = len(tensors) + len(created)
                created.append(tensor._read())
                wrapper = tensor._new if tensor._is_number else tensor._wrap_result or wrap
                plan.created.append((wrapper, across_trace(tensor._view), is_result))
                plan.open_graph = plan.open_graph or _open_at(tensor._edge)
                if tensor._requires_grad:
                    plan.histories.append((here, True, tensor._edge is None))
                if tensor._grad is not None:
                    plan.new_grads.append((here, locate(tensor._grad, False)))
            return position[id(tensor)]  # type: ignore[no-any-return]

        arrays = []  # kept so that their ids stay unique
        for leaf in leaves:
            if isinstance(leaf, Variable):
                plan.results.append(("tensor", locate(leaf, True)))
            elif isinstance(leaf, jax.Array):
                arrays.append(wrap(leaf))
                plan.results.append(("array", locate(arrays[-1], True)))
            else:
                plan.results.append(self._untraced_result(leaf, guards))
        first_grads = {id(owner): gradient for owner, gradient in self._grads}
        for slot in self.slots.values():
            here, shadow = position[id(slot.tensor)], slot.shadow
            plan.inputs.append(here)
            if slot.written:
                plan.written.append(here)
            if self.heeding.get(id(shadow._value), [None])[0] is slot.first_value:
                plan.heeding.add(here)
            if slot.rehistoried:
                plan.open_graph = plan.open_graph or _open_at(shadow._edge)
                plan.histories.append((here, shadow._requires_grad, shadow._edge is None))
            if shadow._grad is not first_grads.get(id(shadow), UNREAD):
                plan.new_grads.append((here, None if shadow._grad is None else locate(shadow._grad, False)))
        return [slot.shadow._value for slot in self.slots.values() if slot.written], created

    def _untraced_result(self, leaf: Any, guards: Guards) -> tuple[str, Any]:
        if is_plain(leaf) or isinstance(leaf, np.ndarray):
            return "constant", leaf
        if isinstance(leaf, Stateful) and id(leaf) not in guards.newborn:
            return "reference", weakref.ref(leaf, self._on_death)
        library = type(leaf).__module__.partition(".")[0]
        origin = f" from {library}, which vb.tensor would convert" if hasattr(leaf, "__array__") else ""
        raise TypeError(
            f"vb.jit: the function returned a {type(leaf).__name__}{origin}. Return tensors and plain "
            "values, in tuples, lists, dicts or named tuples."
        )

    def _number(self, value: float, wide: bool) -> Any:
        self.wide |= wide
        return self._open.new_number(value, wide)

    def _stand_in(self, tensor: Any) -> Any:
        if id(tensor) not in self._direct and id(tensor) not in self._stand_ins:
            with Mode(capture=None):
                self._stand_ins[id(tensor)] = tensor._stand_in()
        return self._stand_ins.get(id(tensor), tensor)

    def read_grad(self, shadow: Variable) -> Tensor | None:
        owner = next(slot.tensor for slot in reversed(self.slots.values()) if slot.shadow is shadow)
        gradient = None if owner._grad is None else self._stand_in(owner._grad)
        self._grads.append((shadow, gradient))
        return gradient

    def require(self, valid: faults.Range, array: Any) -> None:
        """Labels that are themselves an argument are checked before the launch, and so raise at once."""
        if self._mesh is None and jax.default_backend() == "cpu":
            for double in self._arguments:
                if (slot := self.slots.get(id(double))) and slot.first_value is array:
                    self.plan.host_checks.append((id(double), valid))
                    return
        super().require(valid, array)

    def add_fault(self, fault: Any) -> None:
        if self.fault is None:  # that of earlier calls comes first
            self.plan.fault_input = len(self.slots)
            self.fault = self._open.new_input(faults.NO_FAULT.shape, faults.NO_FAULT.dtype, weak=False)
        super().add_fault(fault)

    def place(self, device: Device) -> None:
        if self.plan.device not in (None, device) and self._mesh is None:
            raise RuntimeError(
                f"vb.jit: the function puts tensors on {self.plan.device} and on {device}, but a program "
                "runs on one device. Move them outside it."
            )
        self.plan.device = device if self._mesh is None else None

    def _release(self) -> None:
        super()._release()
        self._stand_ins, self._arguments, self._grads = {}, [], []


def _open_at(edge: Edge | None) -> str:
    """The line that made it, if it has a history no part of which a backward pass has freed."""
    seen, stack = set(), [edge]
    while stack:
        if (top := stack.pop()) and isinstance(node := top[0], Node) and id(node) not in seen:
            if node.inputs is None:
                return ""
            seen.add(id(node))
            stack += node.parents
    if edge is None or edge[0] is UNTAPED:
        return ""
    return edge[0].site.line if isinstance(edge[0], GraphNode) else users_line()


def _guard_call(guards: Guards, function: Callable[..., Any], call: Call) -> None:
    """Guard the function, and those of its arguments that neither are traced nor select the program."""
    given: list[tuple[str, Any]] = []
    positional = call.structure[2][0][2]  # type: ignore[index]
    for i, part in enumerate(positional):
        if part is not None:
            break
        # While arguments are not nested, the code says which attributes of each are read.
        given.append(("None", None) if i in call.traced else (f"arguments[{i}]", call.leaves[i]))
    guards.function("function", function, getattr(function, "__name__", "the function"), given)
    for i in range(len(given), len(call.leaves)):
        if i not in call.traced:
            guards.value(f"arguments[{i}]", call.leaves[i], f"an argument ({type(call.leaves[i]).__name__})")
