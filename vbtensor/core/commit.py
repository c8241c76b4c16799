"""Changing several tensors as one, and only to values that exist.

A step must leave the state from before it or the state from after it, whatever comes between: another
thread, a signal handler, or a lack of memory.
"""

import mmap
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from .devices import Device
from .signals import Handler, Relay
from .spreading import explain_lost_host
from .tracing import is_concrete

lock = threading.RLock()
"""Held while state is between two steps' values."""

_SPARE = 2**28  # bytes, for what kernels and the allocator take beyond XLA's account


class Uninterrupted(Relay):
    """A block that other threads see as one moment. Signal handlers run after it."""

    __slots__ = ("_arrived",)

    def __enter__(self) -> None:
        self._arrived: list[tuple[Handler, int, Any]] = []
        self.start(lambda *arrival: self._arrived.append(arrival))
        lock.acquire()

    def __exit__(self, *_: object) -> None:
        lock.release()
        try:
            self.stop()
        finally:
            self._deliver()

    def _deliver(self) -> None:
        if self._arrived:
            handler, number, frame = self._arrived.pop(0)
            try:
                handler(number, frame)
            finally:
                self._deliver()


def fails_late() -> bool:
    """Whether running out of memory shows only in a result. A GPU takes a call's memory at the call."""
    return jax.default_backend() == "cpu"


def require_computed(arrays: Iterable[Any]) -> None:
    """Raise now if computing one of these has failed, before it takes the place of a good value."""
    if fails_late():
        wait_for(arrays)


def wait_for(arrays: Iterable[Any]) -> None:
    try:
        for array in arrays:
            if is_concrete(array):
                array.block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        explain_lost_host(error)
        raise


def has_room(size: int, devices: Sequence[Device]) -> bool:
    """Whether this many more bytes are to be had on each device. No page is touched."""
    if not fails_late():
        accounts = (device.memory_stats() or {} for device in devices)
        return all(a["bytes_in_use"] + size <= a["bytes_limit"] for a in accounts if "bytes_limit" in a)
    try:
        mmap.mmap(-1, size * len(devices) + _SPARE, access=mmap.ACCESS_COPY).close()
    except (OSError, OverflowError):
        return False
    return True
