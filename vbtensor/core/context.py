"""The modes that a thread is in, and the context managers that switch them."""

from __future__ import annotations

import functools
import inspect
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

import jax
import numpy as np

from .dtypes import DTypeLike, as_dtype, bfloat16, float16
from .tracing import EAGER, trace_state

if TYPE_CHECKING:
    from ..compiler.capture import Capture
    from ..compiler.guards import Guards
    from ..compiler.profiler import profile
    from .tally import Tally
    from .variable import Variable

F = TypeVar("F", bound=Callable[..., Any])


class Context(threading.local):
    grad = True
    grad_trace: object = None  # the JAX trace in which grad mode was last switched
    autocast: np.dtype[Any] | None = None
    anomaly = False
    deferring = True
    rough = False  # whether small ops are compiled for a quick start, and not for speed
    repeats = False  # inside a function under `vb.jit` that runs deferred, whose stretches will come again
    inside_op: str | None = None  # the name of the `vb.op` that is running while gradients are recorded
    key: Variable | None = None  # set by `vb.rng`
    observer: Callable[..., Any] | None = None  # runs each module in its place, for `Module.summary`
    tally: Tally | None = None  # hears of each built-in loss and metric, for `fit` and `evaluate`
    capture: Capture | None = None  # the function being traced by `vb.jit`, `scan` or `checkpoint`
    guards: Guards | None = None  # what the function being traced by `vb.jit` has read
    exporter: Callable[..., Any] | None = None  # takes each pure op in place of its kernel, and unfused
    plain_forms = False  # whether kernels are traced as their plain formulas
    profile: profile | None = None  # it times each launch
    module = ""  # under a profile, the classes of the modules that are running, as in "Net/Linear"
    modules: Sequence[str] = ()  # the same for each op of the stretch that is running

    def __init__(self) -> None:
        self.faults: deque[Any] = deque()  # verdicts of compiled range checks, not looked at yet


context = Context()
AS_IT_IS = nullcontext()


class Mode:
    """Sets fields of the context for a `with` block, or for each call of a function it decorates."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields
        self._saved: list[dict[str, Any]] = []

    def _now(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The fields to set, and what they are before."""
        fields = self._fields | {"grad_trace": trace_state()} if "grad" in self._fields else self._fields
        return fields, {name: getattr(context, name) for name in fields}

    def __enter__(self) -> None:
        fields, before = self._now()
        self._saved.append(before)
        vars(context).update(fields)

    def __exit__(self, *_: object) -> None:
        vars(context).update(self._saved.pop())

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            # Not `with`: Ctrl-C can come as `__exit__` begins, and would leave the mode on for good.
            (fields, before), state = self._now(), vars(context)
            try:
                state.update(fields)
                return function(*args, **kwargs)
            finally:
                state.update(before)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode holds while the generator runs, and not while its consumer does.
            generator, sent = function(*args, **kwargs), None
            try:
                while True:
                    with Mode(**self._fields):
                        item = generator.send(sent)
                    sent = yield item
            except StopIteration as stop:
                return stop.value
            finally:
                generator.close()

        return cast(F, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


@overload
def no_grad() -> Mode: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: F | None = None, /) -> Mode | F:
    """Record no gradients, in a `with` block or a decorated function."""
    return Mode(grad=False) if function is None else Mode(grad=False)(function)


def enable_grad() -> Mode:
    """Record gradients again inside `no_grad`."""
    return Mode(grad=True)


def is_grad_enabled() -> bool:
    """Whether ops are recording gradients."""
    return context.grad


def autocast(dtype: DTypeLike = bfloat16, enabled: bool = True) -> Mode:
    """Run float32 matmuls, convolutions and attention in `dtype`. Weights, norms and losses stay float32."""
    if isinstance(dtype, str) and dtype in ("cpu", "cuda", "gpu"):
        raise TypeError(f"autocast takes a dtype, not the device {dtype!r}. Write vb.autocast().")
    if as_dtype(dtype) not in (bfloat16, float16):
        raise ValueError(f"autocast: dtype must be bfloat16 or float16, got {as_dtype(dtype)}.")
    return Mode(autocast=as_dtype(dtype) if enabled else None)


def detect_anomaly() -> Mode:
    """Raise at the first op that makes a NaN, forward or backward, naming it and the line that called it.

    Compiled functions run uncompiled meanwhile, and every op waits for its result, so this is slow.
    """
    return Mode(anomaly=True)


def op_by_op() -> Mode:
    """Run each op when it is applied, in a `with` block or a decorated function, instead of deferring it."""
    return Mode(deferring=False)


def in_jax_transform() -> bool:
    """Whether the innermost trace is one of the user's own, such as `jax.grad` or `jax.vmap`."""
    return trace_state() != (EAGER if context.capture is None else context.capture.trace)


def is_exporting() -> bool:
    """Whether the ops are being traced for a file, in which a short cut for some sizes would be frozen."""
    return context.exporter is not None


def matmul_precision() -> str | None:
    """What `jax.default_matmul_precision` has set."""
    return jax.config.jax_default_matmul_precision  # type: ignore[attr-defined, no-any-return]


def x64(needed: bool = True) -> AbstractContextManager[Any]:
    """Enter JAX's 64-bit mode, and tell a trace in progress that its program will need it too."""
    if not needed:
        return AS_IT_IS
    if context.capture is not None:
        context.capture.wide = True
    return jax.enable_x64(True)  # type: ignore[no-any-return]
