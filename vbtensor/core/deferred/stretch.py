"""A stretch: the pending ops behind some values, as a description that repeats when the code does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from ..context import context
from .kinds import Kind, Signature, kind_of
from .records import Lazy, Link, Pending, Record

Wires = tuple[int | None, ...]
"""For each operand: a result's slot, ~i for input i, or None for a number or a constant of the signature."""


class Pass(NamedTuple):
    """A backward pass. A node is the place of its op, or if that ran earlier its signature and wires."""

    nodes: tuple[tuple[int | tuple[Signature, Wires], tuple[Link, ...]], ...]
    seeds: tuple[Link, ...]
    results: tuple[Kind, ...]


class Recipe(NamedTuple):
    """All that a program depends on. Each result of each op has a slot, counted in order."""

    ops: tuple[tuple[Signature | Pass, Wires], ...]
    inputs: tuple[Kind, ...]
    outputs: tuple[int, ...]  # the slots that someone still wants
    overwritten: tuple[int, ...]  # the inputs whose tensors take an output in their place


class Stretch:
    """Making one takes its records out of the graph, so it must not be interrupted. Running it can be."""

    run: ClassVar[Callable[[Stretch], None]]  # set by the compiler

    def __init__(self, roots: Iterable[Lazy], pending: Pending) -> None:
        self.inputs: list[Any] = []  # arrays, or values of earlier stretches
        self.numbers: list[float] = []
        self.error: Exception | None = None
        self.compiled = self.is_rare = self.done = self.called_off = False
        self._places: dict[int, int] = {}
        records = self._gather(roots)
        ops = tuple([self._describe(record) for record in records])
        self.modules = [record.module for record in records] if context.profile else ()
        self.trains = any(record.trains for record in records)
        kinds = tuple([x.kind if type(x) is Lazy else kind_of(x) for x in self.inputs])
        results = [result for record in records for result in record.results]
        for record in records:
            record.inputs, record.tape = (), None
        # With the records' own hold gone, what is still alive is wanted: by a tensor, the tape or a later op.
        alive = [slot for slot, result in enumerate(results) if result() is not None]
        self.undo = self._take_writes(pending)
        # JAX gives donated arrays to the outputs in order, and XLA copies one that is not its own old value.
        successors = self._overwritten()
        slots = tuple(dict.fromkeys([*successors.values(), *alive]))
        self.outputs = [results[slot] for slot in slots]
        self.recipe = Recipe(ops, kinds, slots, tuple(successors))
        self._places.clear()

    def _gather(self, roots: Iterable[Lazy]) -> list[Record]:
        found, stack = [], [value.record for value in roots]
        while stack:
            if (record := stack.pop()).stretch is None:
                record.stretch = self
                found.append(record)
                stack += [x.record for x in record.inputs if type(x) is Lazy and x.array is None]
                if record.tape is not None:
                    stack += [node[0] for node in record.tape[0]]
        found.sort(key=operator.attrgetter("order"))
        slot = 0
        for record in found:
            record.slot, slot = slot, slot + len(record.results)
        return found

    def _describe(self, record: Record) -> tuple[Signature | Pass, Wires]:
        if record.signature is not None:
            return record.signature, self._wires(record.inputs)
        assert record.tape is not None
        nodes = tuple(
            [
                (made.slot if made.stretch is self else (made.signature, self._wires(inputs)), parents)
                for made, inputs, parents in record.tape[0]
            ]
        )
        return Pass(nodes, record.tape[1], record.tape[2]), self._wires(record.inputs)  # type: ignore[arg-type]

    def _wires(self, operands: Sequence[Any]) -> Wires:
        wires: list[int | None] = []
        for x in operands:
            kind = type(x)
            if kind is Lazy and x.record.stretch is self:
                wires.append(x.record.slot + x.index)
            elif x is None or kind is bool:
                wires.append(None)
            elif kind is float or kind is int:
                wires.append(None)
                self.numbers.append(x)
            else:
                if (place := self._places.get(id(x))) is None:
                    place = self._places[id(x)] = ~len(self.inputs)
                    self.inputs.append(x)
                wires.append(place)
        return tuple(wires)

    def _take_writes(self, pending: Pending) -> list[list[Any]]:
        """Those that this stretch completes. One to a tensor that is still waiting for later ops stays."""
        mine, later = [], []
        for write in pending.overwritten:
            now = getattr(write[0](), write[1], None)
            now = now if write[1] == "_value" else getattr(now, "_value", None)
            if type(now) is Lazy and now.record.stretch is self:
                mine.append(write)
            elif type(now) is Lazy and now.record.stretch is None:
                later.append(write)
        pending.overwritten = later
        return mine

    def _overwritten(self) -> dict[int, int]:
        """For each input that a tensor gives up, the slot that takes its place."""
        found = {}
        for tensor, field, old in self.undo:
            if (
                field == "_value"
                and (place := self._places.get(id(old))) is not None
                and (x := tensor()) is not None
            ):
                found[~place] = x._value.record.slot + x._value.index
        return dict(sorted(found.items()))

    def finish(self, results: Sequence[Any]) -> None:
        """Take an array for each output, or the error that it is to raise whenever it is used."""
        for output, result in zip(self.outputs, results, strict=True):
            if isinstance(result, Exception):
                self.error = result.with_traceback(None)
            elif (value := output()) is not None:
                value.array, value.private = result, self.compiled
        self.done, self.inputs, self.undo, self.outputs = True, [], [], []
        del self.recipe

    def call_off(self) -> None:
        """After an error, undo its writes. A result that is still asked for is then tried op by op."""
        for reference, field, old in reversed(self.undo):
            if (tensor := reference()) is not None:
                setattr(tensor, field, old)
        self.undo, self.compiled, self.called_off = [], False, True
