"""Replaying a plan: check, gather arrays, call XLA, store. This is the hot path of every training step."""

from __future__ import annotations

import copy
import math
import operator
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..core import commit, faults, nests
from ..core.context import context, x64
from ..core.deferred import Lazy
from ..core.devices import default_device, explain_mismatch
from ..core.dtypes import INEXACT
from ..core.tape import COMPILED
from ..core.variable import Variable, as_it_is
from ..core.views import clock
from ..runtime.options import ALWAYS, Options
from .calls import Call
from .executable import Executable, described
from .guards import set_attribute
from .placement import DataParallel, Placement, Sharded
from .step import Plan, sharing

_NEVER = object()  # no tensor's `_owned`


class Program:
    """A written tensor's array is donated, so XLA updates it in place.

    That is safe only while no one else holds the array. `_owned` says so: a replay sets it, and any other
    read clears it. What is not owned is replaced by a copy.

    A failed call would lose what was donated to it, so a call that might fail is given copies instead.
    """

    def __init__(self, plan: Plan, name: str, donate: bool, placement: Placement, call: Call) -> None:
        self.plan, self.name, self._placement = plan, name, placement
        self.compile_seconds = 0.0
        self.signature: Any = None  # the types of the first call's arrays, for `lower`
        self._epoch = Variable._epoch[0]
        self._mark = placement.local
        self._state = {id(reference()): i for i, reference in enumerate(plan.state)}
        self._arguments = range(len(plan.state), len(plan.state) + len(call.tensors))
        self._grad_forms = [form for _, form in plan.grads]
        self._donated = [i for i in plan.written if donate and i not in self._arguments]
        self._kept = sorted(set(plan.inputs) - set(self._donated))
        with x64(plan.wide):
            upload = placement.constant
            plan.constants, self._no_fault = list(map(upload, plan.constants)), upload(faults.NO_FAULT)
        self._fails_late, self._changes_state = commit.fails_late(), bool(plan.written or plan.new_grads)
        # It takes the last fault as an input, and so need not wait for it. On a CPU waiting costs less.
        self._gated = plan.fault_input is not None or (bool(plan.written) and not self._fails_late)
        function = _gated(plan, self._donated + self._kept)
        function.__name__ = name
        options = {"out_shardings": placement.results} if placement.results else {}
        # What lies on a mesh stays as it lies, and so does its gradient.
        tensors, made = self.locate(call), range(len(plan.created))
        layouts = {
            i: x._layout() for i, x in enumerate(tensors) if x is not None and isinstance(placement, Sharded)
        }
        layouts |= {
            grad: layouts.get(owner) for owner, grad in plan.new_grads if grad and grad >= len(tensors)
        }
        places = [[layouts.get(i) for i in plan.written], [layouts.get(len(tensors) + i) for i in made]]
        self._written_marks, self._created_marks = (
            [as_it_is if x else self._mark for x in each] for each in places
        )
        self._marks = [as_it_is if layouts.get(i) else self._mark for i in self._donated]
        if isinstance(placement, Sharded):
            options["out_shardings"] = (
                *([x or placement.results for x in each] for each in places),
                placement.results,
            )
        self._jit: Callable[[Options], Any] = lambda chosen: jax.jit(
            function, donate_argnums=0, keep_unused=True, compiler_options=chosen, **options
        )
        self.executable: Any = None  # made by the first call
        self._stays = placement.results is None  # on the default device, as far as is known
        self._stays &= not jax.config.jax_debug_nans  # type: ignore[attr-defined]  # only `jax.jit` can do that

    def lower(self, platform: str | None = None) -> Any:
        with x64(self.plan.wide):
            return self._jit(ALWAYS).trace(*self.signature).lower(lowering_platforms=platform and (platform,))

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
            (faults.settle if self._fails_late and not self._gated else faults.poll)()
        if plan.require_apart:
            plan.require_apart([tensors[i] for i in plan.inputs], [tensors[i] for i in plan.written])
        for position, valid in plan.host_checks:
            valid.require_now(tensors[position]._read())
        with x64(plan.wide):
            try:
                return self._launch(tensors)
            except ValueError as error:
                if self.executable and self.executable.is_shared and "sharding" in str(error):
                    self.executable, self._stays = None, False
                    return self.replay(tensors)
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
        if self.executable is None:
            self.describe(tensors)
            self.compile()
        if self.executable.calls_until_split:
            self.executable.count_call()
        run = self.executable.run

        def inputs(donated_too: bool) -> list[Any]:
            held = (tensors[i]._value for i in (self.plan.inputs if donated_too else self._kept))
            return [x.array if type(x) is Lazy else x for x in held]

        if self.executable.calls_python or (
            self._changes_state and not self.executable.is_sure_to_finish(inputs)
        ):
            with commit.lock:
                arguments = self._arrays(tensors, in_place=False)
            outputs = run(*arguments)
            commit.wait_for(jax.tree.leaves(outputs))
            with commit.Uninterrupted():
                tensors = self._store(tensors, *outputs)
        else:
            with commit.Uninterrupted() if self._changes_state else commit.lock:
                tensors = self._store(tensors, *run(*self._arrays(tensors, in_place=True)))
        results = (_RESULT[kind](tensors, what) for kind, what in self.plan.results)
        return nests.unflatten(self.plan.structure, results)

    def state_bytes(self) -> int:
        """What each device holds of the tensors that the program reads and writes, without its arguments."""
        types = zip(self._donated + self._kept, (*self.signature[0], *self.signature[1]), strict=False)
        parts = (x for i, x in types if i not in self._arguments)
        return sum(
            x.dtype.itemsize * math.prod(x.sharding.shard_shape(x.shape) if x.sharding else x.shape)
            for x in parts
        )

    def describe(self, tensors: list[Any]) -> None:
        """Note the types of a call's arguments."""
        with x64(self.plan.wide), commit.Uninterrupted():
            arguments = self._arrays(tensors, in_place=True)
        self.signature = jax.tree.map(described, arguments)

    def compile(self) -> None:
        if self.executable is None:
            started, device = time.perf_counter(), default_device()
            tied = (array.sharding for array in jax.tree.leaves(self.signature) if array.sharding)
            stays = self._stays and all(sharding.device_set == {device} for sharding in tied)
            several = isinstance(self._placement, DataParallel)
            self.executable = Executable(
                self._jit, self.signature, device if stays else None, several=several
            )
            self.compile_seconds += time.perf_counter() - started

    def _arrays(self, tensors: list[Any], in_place: bool) -> tuple[list[Any], list[Any], Any]:
        """The arguments of `run`. Unless `in_place`, they can be lost or outlast the lock without harm."""
        mark, placement = self._mark if in_place else _NEVER, self._placement
        if placement.results is None:
            kept = [t._value if (t := tensors[i])._owned is mark else t._read() for i in self._kept]
        else:
            kept = [
                (placement.argument if i in self._arguments else placement.state)(tensors[i])
                for i in self._kept
            ]
        pairs = zip(self._donated, self._marks, strict=True) if in_place else ()
        donated = [t._value for i, own in pairs if (t := tensors[i])._owned is own]
        if len(donated) < len(self._donated):
            donated = self._copied([tensors[i] for i in self._donated], kept, in_place)
        fault = self._no_fault if self._gated else None
        if self._gated and context.faults:
            fault = placement.fault(context.faults[-1])
        return donated, kept + self.plan.constants, fault

    def _copied(self, tensors: list[Any], kept: list[Any], in_place: bool) -> list[Any]:
        """Arrays to donate. In place, each tensor lets go of its old array before the next is copied."""
        # Copies go where the outputs will be, or the next call would find new placements and compile again.
        held = (t._value if t._owned else t._read() for t in tensors)
        places = [a.device for a in (*held, *kept) if getattr(a, "committed", False)]
        device = next((place for place in places if isinstance(place, jax.Device)), None)  # not a sharding
        arrays = []
        for tensor, mark in zip(tensors, self._marks, strict=True):
            if in_place and tensor._owned is mark:
                arrays.append(tensor._value)
                continue
            arrays.append(self._placement.copy(tensor._read(), device))
            commit.require_computed(arrays[-1:])
            if in_place and not tensor._require_apart:
                tensor._owned, tensor._value = mark, arrays[-1]
        return arrays

    def _store(self, tensors: list[Any], written: list[Any], created: list[Any], fault: Any) -> list[Any]:
        """Leave the state as the call did. Gives the tensors at all the plan's positions."""
        plan, mark, now = self.plan, self._mark, next(clock)
        for i, array, own in zip(plan.written, written, self._written_marks, strict=True):
            tensor = tensors[i]
            tensor._owned = own
            tensor._value = array
            tensor._written = now
        if fault is not None:
            context.faults.append(mark(fault))
        tensors = list(tensors)
        for (wrapper, view, _), array, local in zip(plan.created, created, self._created_marks, strict=True):
            tensors.append(wrapper(local(array)))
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
        return tensors


_RESULT: dict[str, Callable[[list[Any], Any], Any]] = {
    "tensor": operator.getitem,
    "array": lambda tensors, position: tensors[position].array,
    "constant": lambda _, value: copy.copy(value),
    "reference": lambda _, reference: reference(),
}


def _gated(plan: Plan, order: list[int]) -> Callable[..., Any]:
    """The plan's function, with inputs in `order`. After a fault it keeps the old state and gives NaN."""

    def function(donated: list[Any], kept: list[Any], earlier: Any) -> Any:
        arrays = donated + kept
        before = dict(zip(order, arrays, strict=False))
        inputs = [before[i] for i in plan.inputs]
        if plan.fault_input is not None:
            inputs.insert(plan.fault_input, earlier)
        (written, created), fault = plan.function(inputs + arrays[len(order) :])
        if earlier is not None:
            bad = (earlier if fault is None else fault)[0] != 0
            written = [
                new if i in plan.heeding else jnp.where(bad, before[i], new)
                for i, new in zip(plan.written, written, strict=True)
            ]
            created = [
                jnp.where(bad, jnp.nan if is_result else 0, new) if new.dtype in INEXACT else new
                for (_, _, is_result), new in zip(plan.created, created, strict=True)
            ]
        return written, created, fault

    return function
