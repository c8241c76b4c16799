"""Pinning: keeping a tensor's values on a kernel's device, whatever its host buffer holds."""

from __future__ import annotations

import threading
import weakref

import jax
import numpy as np

from ..core import faults
from ..core.context import no_grad, x64
from ..core.devices import Device
from ..core.tracing import EAGER, trace_state
from ..ops.inplace import require_writable
from ..tensors import Tensor
from . import checks
from .storage import Pin, Storage

_lock = threading.RLock()


class Residency:
    """The residency members of `JaxCompute`.

    A plain tensor has no host buffer, so pinning one only moves it to the device and counts its bytes.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._plain: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    @property
    def supports_device_residency(self) -> bool:
        return True

    @property
    def pinned_device_bytes(self) -> int:
        with _lock:
            shared = sum(storage.buffer().nbytes for storage in Storage.pinned if self._holds(storage))
            return shared + sum(t.size * t.dtype.itemsize for t in self._plain.values())

    def pin_device(self, t: Tensor, label: str = "", zero_fill: bool = False) -> bool:
        with _lock:
            storage = _storage("pin_device", t)
            if self.is_device_pinned(t):
                return True
            if zero_fill:
                with no_grad():
                    require_writable("pin_device", t)
            if storage is not None:
                storage.take_pin(Pin(self, label), self._device, t.shape, bool(zero_fill))
                return True
            array = t._read()
            device = array.device if self._device is None and array.committed else self._device
            with x64():
                t._become(jax.device_put(np.zeros(t.shape, t.dtype) if zero_fill else array, device))
            self._plain[id(t)] = t
            return True

    def unpin_device(self, t: Tensor) -> bool:
        with _lock:
            if (storage := _storage("unpin_device", t)) is None:
                return self._plain.pop(id(t), None) is not None
            if pinned := self._holds(storage):
                storage.unpin()
            return pinned

    def is_device_pinned(self, t: Tensor) -> bool:
        storage = _storage("is_device_pinned", t)
        return id(t) in self._plain if storage is None else self._holds(storage)

    def sync_from_device(self, t: Tensor) -> bool:
        with _lock:
            storage = _storage("sync_from_device", t)
            if (pinned := self.is_device_pinned(t)) and storage is not None:
                storage.sync()
            return pinned

    def _holds(self, storage: Storage) -> bool:
        return storage.pin is not None and storage.pin.kernel is self


def require_eager(name: str) -> None:
    """For what works on host memory, which a compiled program would not touch again."""
    if trace_state() != EAGER:
        raise RuntimeError(
            f"{name} works on the host, so it cannot be used while a function is traced (vb.jit, vb.scan, "
            "jax.jit). Do it before or after the call."
        )
    faults.settle()


def _storage(name: str, t: Tensor) -> Storage | None:
    checks.tensor(name, "t", t)
    require_eager(name)
    storage: Storage | None = getattr(t._live(), "_storage", None)
    return storage
