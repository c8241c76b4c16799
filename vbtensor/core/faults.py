"""Checks on values, such as labels, that must not make a compiled step wait for the device.

An eager check raises at once. A traced one becomes a *fault*, a pair of int32 (message number, offending
value) that is zero when all is well. A program that carries a fault writes no state and hands it to the
next program, and the host raises when it next looks.
"""

import atexit
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .context import context, in_jax_transform, x64
from .dtypes import WIDE
from .spreading import on_host
from .tracing import EAGER, is_traced, trace_state, uncommitted

NO_FAULT = np.zeros(2, np.int32)
_MOST_UNSEEN = 32  # faults. Even one that is ready costs a transfer to look at


class Range(NamedTuple):
    """Integers must lie in [low, high) or equal `ignore`. `message` has `{}` where the culprit goes."""

    low: int
    high: int
    message: str
    ignore: int | None = None
    error: type[Exception] = IndexError
    names: tuple[str, ...] = ()  # if the integers are positions among these

    def require(self, array: Any) -> None:
        if not is_traced(array):
            self.require_now(array)
        elif context.capture is not None and not in_jax_transform():
            context.capture.require(self, array)
        # Under the user's own transform nothing can raise. There the kernels give NaN instead.

    def require_now(self, array: Any) -> None:
        values = np.asarray(array)
        # This comes before every step, and on one batch of labels NumPy's reductions are mostly overhead.
        extremes = values.ravel().tolist() if values.size <= 128 else [values.min(), values.max()]
        if extremes and (min(extremes) < self.low or max(extremes) >= self.high):
            culprits = values[(values < self.low) | (values >= self.high)]
            culprits = culprits if self.ignore is None else culprits[culprits != self.ignore]
            if culprits.size:
                raise self.complaint(culprits[0])

    def complaint(self, culprit: int) -> Exception:
        return self.error(self.message.replace("{}", self.names[culprit] if self.names else str(culprit)))

    def fault(self, array: jax.Array) -> Any:
        if array.size == 0:
            return NO_FAULT
        with x64(array.dtype in WIDE):
            values = saturate(array).ravel()
        bad = (values < self.low) | (values >= self.high)
        if self.ignore is not None:
            bad &= values != self.ignore
        number = _numbers.setdefault(self, len(_numbers) + 1)
        return jnp.where(bad.any(), jnp.stack([jnp.int32(number), values[bad.argmax()]]), 0)


_numbers: dict[Range, int] = {}


def saturate(array: jax.Array) -> jax.Array:
    """Integers as int32, with those too large kept too large instead of wrapped round into range."""
    if not np.can_cast(array.dtype, np.int32):
        array = jnp.clip(array, max(np.iinfo(array.dtype).min, -(2**31)), 2**31 - 1)
    return array.astype(jnp.int32)


def first(earlier: Any, later: Any) -> Any:
    """The earlier of two faults. None stands for no check at all."""
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return jnp.where(earlier[0] != 0, earlier, later)


def raise_if_set(fault: Any) -> None:
    number, value = on_host(fault).tolist()
    if number:
        context.faults.clear()
        error = list(_numbers)[number - 1].complaint(value)
        error.add_note("Found in a compiled call. From that call until now no tensor was changed.")
        raise error


def settle() -> None:
    """Wait for the checks of earlier compiled calls, and raise if one has failed."""
    if pending := context.faults:
        newest = pending[-1]  # it carries on any earlier one
        raise_if_set(newest)
        pending.clear()


def poll() -> None:
    """Now and then, look at the checks that have finished."""
    pending, finished = context.faults, None
    if len(pending) >= _MOST_UNSEEN:
        while len(pending) > 1 and pending[0].is_ready():
            finished = pending.popleft()
        if finished is not None:
            raise_if_set(finished)


def unless_pending(old: Callable[[], Any], new: Any) -> Any:
    """`new`, or `old()` if a compiled call turns out to have failed. The device chooses, so no one waits."""
    if not context.faults:
        return new
    if jax.default_backend() == "cpu" or trace_state() != EAGER:
        settle()
        return new
    with x64(new.dtype in WIDE):
        return _either(uncommitted(context.faults[-1]), uncommitted(old()), new)


@jax.jit
def _either(fault: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
    return jnp.where(fault[0] != 0, old, new)


@atexit.register
def _report_unseen() -> None:
    try:
        settle()
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
