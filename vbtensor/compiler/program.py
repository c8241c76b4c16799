"""Replaying a plan: check, gather arrays, call XLA, store. This is the hot path of every training step."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..core import faults, nests
from ..core.context import context, x64
from ..core.devices import explain_mismatch
from ..core.dtypes import FLOATS
from ..core.tape import COMPILED
from ..core.variable import Variable
from .guards import set_attribute
from .mesh import DataParallel
from .options import ALWAYS, Options, tuned
from .step import Call, Plan, sharing


class Program:
    """A written tensor's array is donated, so XLA updates it in place.

    That is safe only while no one else holds the array. `_owned` says so: a replay sets it (to True, or to
    the sharding of its mesh) and any other read clears it. What is not owned is copied first.
    """

    def __init__(
        self, plan: Plan, name: str, donate: bool, mesh: DataParallel | None, arguments: int
    ) -> None:
        self.plan, self.name, self.mesh = plan, name, mesh
        self.compile_seconds = 0.0
        self.signature: Any = None  # the types of the first call's arrays, for `lower`
        self._epoch = Variable._epoch[0]
        self._mark = True if mesh is None else mesh.replicated
        self._state = {id(reference()): i for i, reference in enumerate(plan.state)}
        self._arguments = range(len(plan.state), len(plan.state) + arguments)
        self._grad_forms = [form for _, form in plan.grads]
        self._donated = [i for i in plan.written if donate and i not in self._arguments]
        self._kept = sorted(set(plan.inputs) - set(self._donated))
        self._constants = plan.constants if mesh is None else [mesh.replicate(c) for c in plan.constants]
        function = _gated(plan, self._donated + self._kept)
        function.__name__ = name
        placement = mesh.replicated if mesh else plan.device and jax.device_put(0, plan.device).sharding
        options: dict[str, Any] = {"out_shardings": placement} if placement else {}
        self._jit: Callable[[Options], Any] = lambda chosen: jax.jit(
            function, donate_argnums=0, compiler_options=chosen, **options
        )
        self.run: Any = None  # made by the first call

    def lower(self, platform: str | None = None) -> Any:
        with x64(self.plan.wide):
            return self.run.trace(*self.signature).lower(lowering_platforms=platform and (platform,))

    def locate(self, call: Call) -> list[Any]:
        """The tensors that the plan's positions stand for in this call."""
        tensors: list[Any] = [*map(operator.call, self.plan.state), *call.tensors]
        for owner, _ in self.plan.grads:
            tensors.append(None if tensors[owner] is None else tensors[owner]._grad)
        return tensors

    def gather(self, function: Any, call: Call) -> list[Any] | str:
        """`locate` if the program fits this call, or else what has changed."""
        plan = self.plan
        if (reason := plan.check(function, call.leaves)) is not None:
            return reason  # type: ignore[no-any-return]
        tensors = self.locate(call)
        if self._epoch != Variable._epoch[0]:
            if [tensor._form() for tensor in tensors[: len(plan.state)]] != plan.forms:
                return "the shape, dtype or requires_grad of a tensor"
            self._epoch = Variable._epoch[0]
        if [None if g is None else g._form() for g in tensors[self._arguments.stop :]] != self._grad_forms:
            return "whether a tensor has a gradient"
        if sharing(self._state, tensors[len(plan.state) :]) != plan.sharing:
            return "which arguments are the same tensor"
        return tensors

    def replay(self, tensors: list[Any]) -> Any:
        plan = self.plan
        if context.faults:
            # A program with checks of its own takes the last fault as an input. Any other must wait for it.
            faults.settle(wait=not plan.checked)
        if plan.require_apart:
            plan.require_apart([tensors[i] for i in plan.inputs], [tensors[i] for i in plan.written])
        for position, valid in plan.host_checks:
            valid.require_now(tensors[position]._read())
        with x64(plan.wide):
            try:
                return self._launch(tensors)
            except ValueError as error:
                if "incompatible devices" not in str(error):
                    raise
            faults.settle()
            for i in plan.inputs:
                if tensors[i]._portable:
                    tensors[i]._value = jax.device_get(tensors[i]._read())
            try:
                return self._launch(tensors)
            except ValueError as error:
                explain_mismatch(self.name, error, [tensors[i]._value for i in plan.inputs])
                raise

    def _launch(self, tensors: list[Any]) -> Any:
        mark = self._mark
        donated = [t._value for i in self._donated if (t := tensors[i])._owned is mark]
        if self.mesh is None and self.plan.device is None:
            kept = [
                t._value if not (t := tensors[i])._owned or t._owned is mark else t._read()
                for i in self._kept
            ]
        else:
            kept = [self._placed(tensors[i], i in self._arguments) for i in self._kept]
        if len(donated) < len(self._donated):
            donated = self._copying_unowned([tensors[i] for i in self._donated], kept)
        fault = None
        if self.plan.checked:
            fault = context.faults[-1] if context.faults else faults.NO_FAULT
            fault = fault if self.mesh is None else self.mesh.replicate(fault)
        arguments = donated, kept + self._constants, fault
        if self.signature is None:
            self.run = self._jit(ALWAYS) if self.mesh else tuned(self._jit, arguments)
            self.signature = jax.tree.map(_described, arguments)
        # Once the call returns, the donated arrays are gone and its outputs are the only copy of the state.
        # `map` hands them to `done` without passing through Python, where Ctrl-C could come between.
        done: list[Any] = []
        try:
            done.extend(map(self.run, *zip(arguments, strict=True)))
            return self._store(tensors, *done[0])
        except KeyboardInterrupt:
            if done:
                self._store(tensors, *done[0])
            raise

    def _placed(self, tensor: Variable, is_argument: bool) -> Any:
        if self.mesh is None:
            return jax.device_put(tensor._read(), self.plan.device) if is_argument else tensor._read()
        if is_argument:
            return (self.mesh.replicate if tensor._portable else self.mesh.split)(tensor._read())
        if tensor._require_apart:  # its memory is not its own, so it cannot keep the replicas
            return self.mesh.replicate(tensor._read())
        if tensor._owned is not self._mark:
            tensor._value, tensor._owned = self.mesh.replicate(tensor._read()), self._mark
        return tensor._value

    def _copying_unowned(self, tensors: list[Any], kept: list[Any]) -> list[Any]:
        unowned = [k for k, tensor in enumerate(tensors) if tensor._owned is not self._mark]
        arrays = [tensor._value if tensor._owned is self._mark else tensor._read() for tensor in tensors]
        # Copies go where the outputs will be, or the next call would find new placements and compile again.
        places = (a.device for a in (*arrays, *kept) if getattr(a, "committed", False))
        device = next((place for place in places if isinstance(place, jax.Device)), None)  # not a sharding
        for k in unowned:
            if self.mesh is not None:
                arrays[k] = self.mesh.replicate(arrays[k])
            else:
                there = None if getattr(arrays[k], "committed", False) else device
                arrays[k] = jax.device_put(arrays[k], there, may_alias=False)
        return arrays

    def _store(self, tensors: list[Any], written: list[Any], created: list[Any], fault: Any) -> Any:
        plan, mark = self.plan, self._mark
        for i, array in zip(plan.written, written, strict=True):
            tensor = tensors[i]
            tensor._value = array
            tensor._owned = mark
        if fault is not None:
            context.faults.append(fault if self.mesh is None else fault.addressable_data(0))
        tensors = list(tensors)
        for (wrapper, view, _), array in zip(plan.created, created, strict=True):
            tensors.append(wrapper(array if self.mesh is None else array.addressable_data(0)))
            tensors[-1]._view = view
        for i, requires_grad, is_leaf in plan.histories:
            edge = None if is_leaf else COMPILED.edge()
            if i < len(tensors) - len(created):
                tensors[i]._set_history(requires_grad, edge)
            else:
                tensors[i]._requires_grad, tensors[i]._edge = requires_grad, edge
        for owner, gradient in plan.new_grads:
            tensors[owner]._grad = None if gradient is None else tensors[gradient]
        for reference, name, value in plan.attributes:
            set_attribute(reference(), name, value)  # type: ignore[arg-type]
        return nests.unflatten(plan.structure, (_RESULT[kind](tensors, what) for kind, what in plan.results))


_RESULT: dict[str, Callable[[list[Any], Any], Any]] = {
    "tensor": operator.getitem,
    "array": lambda tensors, position: tensors[position].array,
    "constant": lambda _, value: copy.copy(value),
    "reference": lambda _, reference: reference(),
}


def _described(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(
        array.shape, array.dtype, sharding=array.sharding if getattr(array, "committed", False) else None
    )


def _gated(plan: Plan, order: list[int]) -> Callable[..., Any]:
    """The plan's function, with inputs in `order`. After a fault it keeps the old state and gives NaN."""

    def function(donated: list[Any], kept: list[Any], earlier: Any) -> Any:
        arrays = donated + kept
        before = dict(zip(order, arrays, strict=False))
        (written, created), fault = plan.function([before[i] for i in plan.inputs] + arrays[len(order) :])
        if plan.checked:
            fault = faults.first(earlier, fault)
            bad = fault[0] != 0
            written = [jnp.where(bad, before[i], new) for i, new in zip(plan.written, written, strict=True)]
            created = [
                jnp.where(bad, jnp.nan if is_result else 0, new) if new.dtype in FLOATS else new
                for (_, _, is_result), new in zip(plan.created, created, strict=True)
            ]
        return written, created, fault

    return function
