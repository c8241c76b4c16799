"""`vb.jit`: choosing the program for a call, and tracing one when none fits."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import time
import traceback
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MethodType
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    NamedTuple,
    ParamSpec,
    Self,
    SupportsIndex,
    TypeVar,
    overload,
)

import jax

from ..core import deferred
from ..core.context import Mode, context, x64
from ..core.devices import DeviceLike
from ..core.graph import Entry
from ..core.tracing import EAGER, trace_state, users_line
from ..runtime.allocator import keep_by_default
from . import stretches as stretches  # it registers itself
from .calls import Call, call_plainly, difference, parse
from .guards.libraries import is_library
from .guards.purity import AsksForType, Unseen
from .placement import DataParallel, OtherMesh, Placement, Sharded
from .program import Program
from .step import Plan, Step

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Devices = Sequence[DeviceLike] | jax.sharding.Mesh

MOST_PROGRAMS = 64  # for one function; beyond this the oldest is dropped
WARN_EVERY = 8  # traces


class DeviceMemory(NamedTuple):
    """What one device holds for a program."""

    state_bytes: int  # its share of the weights, the optimizer's state and the other tensors that last
    peak_bytes: int


class Report(NamedTuple):
    """Which way a function runs, and what its program costs. The costs are None if it could not be traced."""

    compile_seconds: float | None  # tracing and compiling, as the first call saw them
    flops: float | None  # XLA's estimate for one call; it counts the body of a loop once
    peak_bytes: int | None  # of one device: arguments, outputs and scratch, with donated buffers counted once
    way: Literal["compiled", "deferred"]  # whether a call skips the Python, or runs it
    reason: str | None  # why it is deferred, with the line that decided it
    memory: Mapping[Any, DeviceMemory] | None = None  # by device, for those of this process


class Compiled(Generic[P, R]):
    """A function under `vb.jit`. `trace_count` is the number of times it has been traced."""

    _misses = 0  # traces that a guard asked for
    _deferred: str | None = None  # why its Python runs on every call
    _as_given = False  # whether it then gets NumPy's arrays themselves

    def __init__(self, function: Callable[P, R], donate: bool, devices: Devices | None) -> None:
        if not callable(function):
            raise TypeError(f"vb.jit takes a function or a module, got {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self._function, self._donate = function, donate
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._mesh = None if devices is None else DataParallel(devices)
        self._programs: dict[Hashable, list[Program]] = {}
        self._last: tuple[Any, weakref.ref[Program]] | None = None
        self.trace_count = 0

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.anomaly or trace_state() != EAGER:
            return self._function(*args, **kwargs)
        if self._deferred:
            return self._call_deferred(args, kwargs)
        if deferred.local.pending.values:
            deferred.flush()
        call, key = parse(args, kwargs)
        reason = None
        programs = self._programs.get(key, ())
        for program in programs:
            found = program.gather(self._function, call)
            if not isinstance(found, str):
                if self._last is None or self._last[1]() is not program:
                    self._remember(key, program)
                return self._run(program, found, args, kwargs)
            reason = reason or found
        self.trace_count += 1
        try:
            program, tensors = self._trace(call, key, reason)
        except OtherMesh:
            raise
        except Unseen as unseen:
            why, self._as_given = str(unseen), isinstance(unseen, AsksForType)
        except Exception as error:  # the plain call shows whether it is the function's own
            why = _trace_failure(error)
        else:
            return self._run(program, tensors, args, kwargs)
        del call
        if self._mesh is not None and self._mesh.hosts > 1:
            raise RuntimeError(f"vb.jit: on several hosts {self._name} must be compiled whole, but {why}.")
        result = self._call_deferred(args, kwargs)
        self._deferred = why
        self._programs.clear()
        if self._mesh is not None:
            warnings.warn(f"vb.jit runs {self._name} on one device, as {why}.", RuntimeWarning, stacklevel=2)
        return result

    def _run(self, program: Program, tensors: list[Any], args: Any, kwargs: Any) -> R:
        if program.plan.open_graph and self._mesh is None:
            return self._call_deferred(args, kwargs)
        return program.replay(tensors)  # type: ignore[no-any-return]

    def _call_deferred(self, args: Any, kwargs: Any) -> R:
        if self._as_given:
            return Mode(repeats=True)(self._function)(*args, **kwargs)
        return Mode(repeats=True)(call_plainly)(self._function, args, kwargs)  # type: ignore[no-any-return]

    def _trace(self, call: Call, key: Any, reason: str | None) -> tuple[Program, list[Any]]:
        self._misses += reason is not None
        if self._misses >= WARN_EVERY and self._mesh is None:
            raise Unseen(f"`{reason}` keeps changing", users_line())
        started = time.perf_counter()
        keep_by_default()
        made: list[weakref.ref[Program]] = []
        owner = weakref.ref(self)

        def forget(_: Any) -> None:  # something that the program names has been freed
            if made and (compiled := owner()) is not None:
                compiled._drop(key, made[0]())

        direct: frozenset[int] = frozenset()
        while True:
            step = Step(self._mesh, direct, forget)
            plan = None
            try:
                plan = step.record(self._function, call)
            finally:
                if step.met_jax and (plan is None or plan.open_graph):
                    jax.clear_caches()  # the plain call is next
            if not step.twice:
                break
            direct |= step.twice
        if self.trace_count % WARN_EVERY == 0:
            warnings.warn(
                f"vb.jit has compiled {self._name} {self.trace_count} times, this time because of a "
                f"change in {reason or self._difference(key)}. Pass what changes as a tensor or a float "
                "argument, and keep shapes fixed.",
                RuntimeWarning,
                stacklevel=3,
            )
        # `jax.debug_nans` raises after the program has run, which would lose whatever was donated to it.
        donate = self._donate and not jax.config.jax_debug_nans  # type: ignore[attr-defined]
        program = Program(plan, self._name, donate, self._placement(plan, call), call)
        tensors = program.locate(call)
        if self._mesh is not None and self._mesh.hosts > 1 and self.trace_count == 1:
            self._mesh.require_agreement([tensor._read() for tensor in tensors[: len(plan.state)]])
        made.append(weakref.ref(program))
        self._remember(key, program)
        if sum(map(len, list(self._programs.values()))) > MOST_PROGRAMS:
            oldest = next(iter(self._programs))
            self._drop(oldest, self._programs[oldest][-1])
        if plan.open_graph:
            program.describe(tensors)  # for `report` and `as_text`, as it may never run
        program.compile_seconds = time.perf_counter() - started
        return program, tensors

    def _placement(self, plan: Plan, call: Call) -> Placement:
        held = (*(reference() for reference in plan.state), *call.tensors)
        layouts = [layout for x in held if x is not None and (layout := x._layout())]
        return Sharded(layouts, self._mesh) if layouts else self._mesh or Placement(plan.device)

    def _remember(self, key: Any, program: Program) -> None:
        """Keys run from the least recently used, and each key's programs from the most."""
        self._programs[key] = [program, *(p for p in self._programs.pop(key, ()) if p is not program)]
        self._last = key, weakref.ref(program)

    def _drop(self, key: Any, program: Program | None) -> None:
        if remaining := [p for p in self._programs.get(key, ()) if p is not program]:
            self._programs[key] = remaining
        else:
            self._programs.pop(key, None)

    def _difference(self, key: Any) -> str:
        if self._last is None:
            return "its arguments"
        return difference(self._function, self._last[0], key)

    def reset(self) -> None:
        """Forget every program, so that the next call traces afresh."""
        self._programs.clear()
        self._last, self._deferred, self._misses, self.trace_count = None, None, 0, 0

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A decorated function is pickled by its name, as a plain one is."""
        name = getattr(self, "__qualname__", "")
        with contextlib.suppress(KeyError, AttributeError):
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts with no programs, since these name the original's tensors."""
        return vars(self) | {
            "_programs": {},
            "_last": None,
            "_deferred": None,
            "_misses": 0,
            "trace_count": 0,
        }

    def _latest(self) -> Program:
        if self._deferred:
            raise RuntimeError(f"{self._name} has no program of its own, as {self._deferred}.")
        if self._last is None or (program := self._last[1]()) is None:
            raise RuntimeError(f"{self._name} has no program yet. Call it once first.")
        return program

    def report(self) -> Report:
        """Which way the last call ran and why, with its program's compile time, FLOPs and peak memory."""
        if self._deferred:
            return Report(None, None, None, "deferred", self._deferred)
        program = self._latest()
        with x64(program.plan.wide):
            program.compile()
        lowered = program.lower()
        # XLA cannot see into a native kernel, so it counts the plain forms that stand in for them on a GPU.
        counted = program.lower("cuda") if "@vbtensor_" in lowered.as_text() else lowered.compile()
        flops = (counted.cost_analysis() or {}).get("flops", 0.0)
        costs = program.compile_seconds, flops, program.executable.peak_bytes
        each = DeviceMemory(program.state_bytes(), program.executable.peak_bytes)
        memory = dict.fromkeys(sorted(program.executable.devices, key=lambda device: device.id), each)
        if program.plan.open_graph and self._mesh is None:
            return Report(
                *costs,
                "deferred",
                f"backward() may go through its result, at {program.plan.open_graph}",
                memory,
            )
        return Report(*costs, "compiled", None, memory)

    def ops(self) -> list[Entry]:
        """The ops of the program that ran last, forward and backward, after fusion.

        Each has a `name`, `options`, the `shapes` of its results, and the `module` and `line` that made it.
        Its `operands` are places in this list, or None for what no op made.
        """
        return list(self._latest().plan.ops)

    def as_text(self, platform: str | None = None) -> str:
        """The StableHLO of the program that ran last, for this machine or a platform such as "cuda"."""
        return self._latest().lower(platform).as_text(debug_info=True)  # type: ignore[no-any-return]

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Compiled[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def _trace_failure(error: Exception) -> str:
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [
        f"{f.f_code.co_filename}:{line}" for f, line in frames if not is_library(f.f_globals.get("__name__"))
    ]
    what = str(error).removeprefix("vb.jit: ").split(". ")[0].partition(", and while")[0].rstrip(".")
    return f"tracing stopped ({what}), at {own[-1] if own else users_line()}"


@overload
def jit(fn: Callable[P, R], donate: bool = True, devices: Devices | None = None) -> Compiled[P, R]: ...
@overload
def jit(
    *, donate: bool = True, devices: Devices | None = None
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def jit(fn: Any = None, donate: bool = True, devices: Devices | None = None) -> Any:
    """Compile a function, with its `backward()` and optimizer steps, into one XLA program.

    A compiled call leaves what the plain call would have left, or raises. If the function does anything that
    a replay would not, its Python runs on every call, deferred; `report()` says so. Array and float arguments
    are traced; ints, bools, strings and None select a program; modules and optimizers are state.

    `donate` lets the program update tensors in their own memory. With `devices`, array arguments are split
    along axis 0 over them, and the state is replicated unless `vb.shard` has spread it.
    """
    return (
        functools.partial(Compiled, donate=donate, devices=devices)
        if fn is None
        else Compiled(fn, donate, devices)
    )
