"""Ops that plain code has applied and that have not run: what a tensor holds until its value is needed."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax

from ..context import context
from ..devices import Device, as_device
from .kinds import Kind, Signature

if TYPE_CHECKING:
    from .stretch import Stretch

_clock = itertools.count()


class Lazy:
    """One result of a `Record`. Once that has run it holds the array, and else `array` is None."""

    __slots__ = ("__weakref__", "array", "dtype", "index", "kind", "private", "record", "shape")

    def __init__(self, record: Record, index: int, kind: Kind) -> None:
        self.record, self.index, self.kind = record, index, kind
        self.shape, self.dtype = kind.shape, kind.dtype
        self.array: Any = None
        self.private = False  # true while the array has been given to no one, so that it can be donated

    @property
    def device(self) -> Device:
        if self.array is not None:
            return self.array.device
        default = self.record.signature and self.record.signature.settings.default_device
        return self.kind.device or as_device(default or jax.local_devices()[0])


class Record:
    """An op with its operands. It holds its results weakly, so what no one wants is never worked out."""

    __slots__ = (
        "inputs", "module", "order", "results", "signature", "slot", "stretch", "tape", "thread", "trains"
    )  # fmt: skip

    def __init__(
        self, signature: Signature | None, inputs: Sequence[Any], thread: Pending, trains: bool
    ) -> None:
        self.signature, self.inputs, self.thread = signature, inputs, thread
        self.order, self.module = next(_clock), context.module
        self.trains = trains  # whether it is part of training, or under `vb.jit`, and so is likely to repeat
        self.results: list[weakref.ref[Lazy]] = []
        self.stretch: Stretch | None = None  # once it is in one
        self.slot = 0  # its place there
        self.tape: Tape | None = None  # for a backward pass, which has no signature

    def promise(self, kinds: Sequence[Kind]) -> list[Lazy]:
        if len(kinds) == 1:
            self.results = [weakref.ref(value := Lazy(self, 0, kinds[0]))]
            return [value]
        values = [Lazy(self, index, kind) for index, kind in enumerate(kinds)]
        self.results = list(map(weakref.ref, values))
        return values


Link = tuple[int, int] | int | None
"""Where a gradient goes: to (a node of the tape, its output), to a result of the pass, or nowhere."""

Tape = tuple[list[tuple[Record, Sequence[Any], tuple[Link, ...]]], tuple[Link, ...], tuple[Kind, ...]]
"""Each node's record, inputs and parents, oldest first. Then where seeds enter, and the results' kinds."""


class Pending:
    """What one thread has deferred."""

    def __init__(self) -> None:
        self.values: list[weakref.ref[Lazy]] = []  # in the order of their making; some have run or are gone
        self.nbytes = 0  # of the results of those
        self.gradients: list[weakref.ref[Lazy]] = []  # of a backward pass that has not run
        self.overwritten: list[list[Any]] = []  # a weak reference to a tensor, a field, and what that held
        self.seen: dict[str, int] = {}  # how often a stretch has come, by its name
        self.spent = 0.0  # on compiling at first sight
        self.depth = 0  # of calls of modules
        self.modules: set[int] = set()  # those called at depth 0, without gradients, since the last flush


class _Local(threading.local):
    def __init__(self) -> None:
        self.pending = Pending()


local = _Local()
