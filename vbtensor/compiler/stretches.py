"""Running what plain code has deferred: as one cached program, or op by op."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import jax
import numpy as np

from ..core import commit, deferred
from ..core.context import Mode, context
from ..core.deferred import Lazy
from ..core.deferred.descriptions import USERS, describe
from ..core.deferred.kinds import Signature
from ..core.deferred.stretch import Recipe, Stretch
from ..core.devices import default_device
from ..core.graph import forced
from ..core.tracing import EAGER, outside_traces, trace_state, uncommitted
from ..runtime import foreign
from ..runtime.allocator import keep_by_default
from .capture import Capture
from .executable import Executable, described
from .replay import replay

MOST_PROGRAMS = 64

_PLAINLY: dict[str, Any] = {
    "capture": None, "guards": None, "deferring": False, "anomaly": False, "grad": False, "inside_op": None
}  # fmt: skip


def run(stretch: Stretch) -> None:
    if stretch.done:
        return None
    if context.profile is not None and context.modules is not stretch.modules:
        return Mode(modules=stretch.modules, module="")(run)(stretch)
    if context.capture is not None or trace_state() != EAGER:
        with outside_traces():
            return Mode(capture=None, guards=None)(run)(stretch)
    with commit.lock:  # another thread may be running it too
        if stretch.done:
            return None
        recipe, inputs = stretch.recipe, [x for x in stretch.inputs if type(x) is Lazy and x.array is None]
    width = jax.enable_x64.get_local()
    try:
        for value in inputs if stretch.compiled else ():
            deferred.force(value)
        del inputs[:]
        return (
            _program(recipe, foreign.enabled).launch(stretch)
            if stretch.compiled
            else _op_by_op(stretch, recipe)
        )
    except Exception:
        with commit.Uninterrupted():
            stretch.call_off()
        raise
    finally:  # Ctrl-C can come as a `with` ends, and would leave JAX in the other mode for good
        jax.enable_x64.set_local(width)


def _op_by_op(stretch: Stretch, recipe: Recipe) -> None:
    with commit.lock:
        if stretch.done:
            return
        given, numbers = list(stretch.inputs), stretch.numbers
    rough = stretch.is_rare and jax.default_backend() == "cpu"
    with jax.enable_x64(False):
        results = Mode(**_PLAINLY, rough=rough)(replay)(
            recipe, list(map(_outcome, given)), lambda i, *_: numbers[i], None
        )
    if not stretch.called_off:
        for result in results:
            if isinstance(result, Exception):
                raise result
    _finish_if_sound(stretch, results)


def _outcome(held: Any) -> Any:
    try:
        return forced(held)  # which makes it public: an op may hand an operand back as its result
    except Exception as error:
        return error


def _finish_if_sound(stretch: Stretch, results: list[Any]) -> None:
    if any(field == "_value" for _, field, _ in stretch.undo):
        commit.require_computed(results)
    with commit.Uninterrupted():
        if not stretch.done:
            stretch.finish(results)


class _Trace(Capture):
    taped = True


class _Program:
    """An overwritten input is donated if no one else can hold it, and else a copy of it is."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._executable: Any = None  # made by the first launch
        self._donated = recipe.overwritten
        self._kept = [i for i in range(len(recipe.inputs)) if i not in recipe.overwritten]
        kinds = [kind for op, _ in recipe.ops for kind in op.results]
        signatures = [op for op, _ in recipe.ops if isinstance(op, Signature)]
        self._default = next((each.settings.default_device for each in signatures), None)
        self._device = next((kind.device for kind in recipe.inputs if kind.device), None)
        # Beside one tied input all results come out tied, but a random key, say, must stay free to move.
        self._free = [i for i, slot in enumerate(recipe.outputs) if self._device and not kinds[slot].device]

    def _function(self, donated: list[Any], kept: list[Any], numbers: Any) -> list[Any]:
        given = dict(zip((*self._donated, *self._kept), (*donated, *kept), strict=True))

        def number(i: int, kind: type, wide: bool) -> Any:
            """Weakly typed, as the Python number was."""
            with jax.enable_x64(True):
                value = numbers[i].astype(f"{kind.__name__}{64 if wide else 32}")
            with jax.enable_x64(wide):
                return jax.lax.full_like(kind(), value)

        capture = _Trace()
        capture.trace = trace_state()
        try:
            with Mode(**_PLAINLY | {"capture": capture}), jax.enable_x64(False):
                return replay(self._recipe, [given[i] for i in range(len(given))], number, capture.graph)
        finally:
            capture.graph.close()
            self.ops = capture.graph.entries

    def launch(self, stretch: Stretch) -> None:
        with jax.enable_x64(True), jax.default_device(self._default):
            with commit.lock:
                if stretch.done:
                    return
                arrays = [x.array if type(x) is Lazy else x for x in stretch.inputs]
            numbers = np.array(stretch.numbers, np.float64) if stretch.numbers else None
            kept = [arrays[i] for i in self._kept]
            if self._executable is None:
                self._compile([arrays[i] for i in self._donated], kept, numbers)
            if (executable := self._executable).calls_until_split:
                executable.count_call()
            if stretch.undo and not executable.is_sure_to_finish(lambda all: arrays if all else kept):
                copies = [self._copy(arrays[i]) for i in self._donated]
                return _finish_if_sound(stretch, self._results(executable.run(copies, kept, numbers)))
            arrays.clear()
            with commit.Uninterrupted():
                if not stretch.done:
                    stretch.finish(self._results(executable.run(self._spare(stretch), kept, numbers)))

    def _compile(self, *arguments: Any) -> None:
        keep_by_default()
        function = functools.partial(self._function)
        function.__name__ = "stretch"  # type: ignore[attr-defined]
        self._executable = Executable(
            lambda chosen: jax.jit(function, donate_argnums=0, keep_unused=True, compiler_options=chosen),
            jax.tree.map(described, arguments),
            self._device or default_device(),
            None if USERS in (text := describe(self._recipe)) else text,
        )

    def _results(self, arrays: list[Any]) -> list[Any]:
        for i in self._free:
            arrays[i] = uncommitted(arrays[i])
        return arrays

    def _copy(self, array: Any) -> Any:
        copy = jax.device_put(array, may_alias=False)
        commit.require_computed([copy])
        return copy

    def _spare(self, stretch: Stretch) -> list[Any]:
        """The arrays to donate. Each takes the old one's place at once, so a failure here loses nothing."""
        inputs, writes = stretch.inputs, dict[int, list[list[Any]]]()
        for write in stretch.undo:
            writes.setdefault(id(write[2]), []).append(write)

        def replace(i: int, array: Any) -> None:
            inputs[i] = array
            for write in undone:
                write[2] = array

        for i in self._donated:
            undone, alone = writes[id(inputs[i])], False
            if type(inputs[i]) is Lazy:
                value, private = weakref.ref(inputs[i]), inputs[i].private
                replace(i, inputs[i].array)
                alone = private and value() is None
            if not alone:
                replace(i, self._copy(inputs[i]))
        return [inputs[i] for i in self._donated]


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _program(recipe: Recipe, native: bool) -> _Program:
    return _Program(recipe)


Stretch.run = run
