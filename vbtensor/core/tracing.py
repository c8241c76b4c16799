"""Every call that leans on how JAX traces, kept in one file because these change between releases."""

import functools
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

_NOT_THE_USERS = {"vbtensor", "jax", "contextlib"}
EAGER = object()
with jax.core.eval_context():
    _EVALUATING = core.find_top_trace(())


def trace_state() -> object:
    """Equal for two calls exactly when the same JAX transform is running, and `EAGER` under none."""
    return EAGER if core.find_top_trace(()) is _EVALUATING else core.get_opaque_trace_state()


_input = core.Primitive("input")
_input.def_abstract_eval(lambda *, aval: aval)


def trace_state_if_any() -> object:
    """`trace_state`, or None in the moments between two traces, in which JAX may flatten a pytree."""
    try:
        return trace_state()
    except AssertionError:
        return None


def is_traced(array: object) -> bool:
    return isinstance(array, jax.core.Tracer)


def is_concrete(array: object) -> bool:
    """Whether it is a JAX array that has, or is getting, values."""
    return _is_concrete(type(array))  # type: ignore[arg-type]  # `isinstance` runs Python code of JAX's


@functools.cache
def _is_concrete(kind: type) -> bool:
    return issubclass(kind, jax.Array) and not issubclass(kind, jax.core.Tracer)


def uncommitted(array: Any) -> Any:
    """The same memory, free to go to whichever device uses it. JAX's public way leads through the host."""
    if not is_concrete(array) or not array.committed or len(array.devices()) > 1:
        return array
    place = jax.sharding.make_single_device_sharding(*array.devices())
    return type(array)(jax.core.ShapedArray(array.shape, array.dtype), place, [array], committed=False)


def outside_traces() -> AbstractContextManager[Any]:
    """Compute at once, whatever is being traced."""
    return jax.core.eval_context()


@contextmanager
def unwatched() -> Iterator[None]:
    """The guards hear of every Python call, which would double the time that JAX takes to trace a kernel."""
    watcher = sys.gettrace()
    try:
        if getattr(watcher, "__module__", "").startswith("vbtensor"):
            sys.settrace(None)
        yield
    finally:
        if sys.gettrace() is not watcher:
            sys.settrace(watcher)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A trace makes many objects that last. Going through them again and again would double its time."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


def users_line() -> str:
    """The file and line of the innermost call from outside vbtensor."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Site:
    """Where an op was applied under a trace, and all of JAX's state that its kernel would have seen there."""

    def __init__(self) -> None:
        with core.take_current_trace() as self._trace:
            pass
        config: Any = jax.config
        self.settings = config.jax_enable_x64, config.jax_default_matmul_precision
        self._source, self.line = source_info_util.current(), users_line()

    @property
    def module(self) -> str:
        return str(self._source.name_stack)

    def named(self) -> AbstractContextManager[Any]:
        return source_info_util.user_context(self._source.traceback, name_stack=self._source.name_stack)

    @contextmanager
    def restored(self) -> Iterator[None]:
        with (
            core.set_current_trace(self._trace),
            jax.enable_x64(self.settings[0]),
            jax.default_matmul_precision(self.settings[1]),
            self.named(),
        ):
            yield


class OpenTrace:
    """A trace that gains inputs while it runs.

    An input is minted in an outer trace, so the inner one meets it as a constant, which a later
    evaluation is free to replace.
    """

    def __init__(self) -> None:
        self.inputs: list[jax.Array] = []
        self._numbers: list[tuple[jax.Array, float]] = []
        self._outer: Any = None

    def new_number(self, value: float, wide: bool) -> jax.Array:
        """A float that is no part of the program's text, so that another value shares the program."""
        self.new_input((), np.dtype(np.float64 if wide else np.float32), weak=True)
        self._numbers.append((self.inputs.pop(), value))
        return self._numbers[-1][0]

    def new_input(self, shape: tuple[int, ...], dtype: Any, weak: bool) -> jax.Array:
        with core.set_current_trace(self._outer), jax.enable_x64(True):
            self.inputs.append(_input.bind(aval=jax.core.ShapedArray(shape, dtype, weak_type=weak)))
        return self.inputs[-1]

    def run(self, body: Callable[[], Any]) -> tuple[Callable[[Sequence[Any]], Any], list[Any]]:
        """Trace `body`, which returns a pytree of arrays.

        Gives a pure function of one list, the inputs in the order they were made followed by the large
        constants, and those constants. Built into a program they would slow its compilation.
        """
        traced: list[Any] = []

        def outer() -> None:
            with core.take_current_trace() as self._outer:
                pass
            closed, shapes = jax.make_jaxpr(lambda: body(), return_shape=True)()  # a new function: no cache
            position: dict[int, Any] = {id(tracer): (i, ...) for i, tracer in enumerate(self.inputs)}
            large: list[Any] = []
            for dtype in sorted({tracer.dtype for tracer, _ in self._numbers}, key=str):
                tracers, values = zip(
                    *(each for each in self._numbers if each[0].dtype == dtype), strict=True
                )
                position |= {id(x): (len(self.inputs) + len(large), i) for i, x in enumerate(tracers)}
                with np.errstate(over="ignore"):
                    large.append(np.array(values, dtype))
            for constant in closed.consts:
                if id(constant) not in position and (is_traced(constant) or constant.size > 1024):
                    position[id(constant)] = len(self.inputs) + len(large), ...
                    large.append(constant)
            sources = [(position[id(c)], None) if id(c) in position else (None, c) for c in closed.consts]
            jaxpr = closed.replace(jaxpr=closed.jaxpr, consts=[c for _, c in sources])
            traced.append((jaxpr.jaxpr, sources, jax.tree.structure(shapes), large))
            self.inputs, self._numbers, self._outer = [], [], None

        try:
            jax.make_jaxpr(outer)()
        finally:
            self.inputs, self._numbers, self._outer = [], [], None
        jaxpr, sources, structure, large = traced.pop()

        def function(values: Sequence[Any]) -> Any:
            constants = [constant if at is None else _picked(values, *at) for at, constant in sources]
            return structure.unflatten(jax.core.eval_jaxpr(jaxpr, constants))

        return function, large


def _picked(values: Sequence[Any], place: int, number: Any) -> Any:
    if number is ...:
        return values[place]
    with jax.enable_x64(values[place].dtype == np.float64):
        return jax.lax.full_like(0.0, values[place][number])  # weakly typed, as the Python float was
