"""The memory behind sciBASIC's tensors: values on a device, and perhaps a NumPy buffer on the host."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from ..core.context import x64
from ..core.devices import Device
from ..core.dtypes import WIDE
from ..core.tracing import is_traced, outside_traces
from ..core.variable import to_device_array

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]


class Pin(NamedTuple):
    kernel: object
    label: str


class Storage:
    """Values that several tensors can share, each in its own shape.

    With a `host` buffer and no pin, that buffer is the truth. Otherwise `array` is, or else `draft`: a
    private NumPy copy that takes writes to single elements and is uploaded when it is next needed.
    """

    epoch: ClassVar[int] = 0
    pinned: ClassVar[weakref.WeakSet[Storage]] = weakref.WeakSet()
    _by_buffer: ClassVar[weakref.WeakValueDictionary[Any, Storage]] = weakref.WeakValueDictionary()

    array: Any = None
    dtype: Any = None
    host: Array | None = None  # flat; once there, it is never replaced
    draft: Array | None = None
    place: Device = None  # where uploads go; with None they follow the other operands
    pin: Pin | None = None
    writes = 0
    _uploaded = -1  # `writes` when `array` last equalled `draft`
    _synced = 0  # `writes` when `host` last equalled `array`

    def __init__(self) -> None:
        self.cells: dict[Shape, Any] = {}  # the truth as a memoryview in each shape; see `open_cells`
        self.sharers: dict[int, weakref.ref[Any]] = {}  # the tensors that hold it, once a second one might

    @classmethod
    def of_buffer(cls, buffer: Array) -> Storage:
        """The storage of a flat buffer. Wrapping one twice gives the same, so that pins are shared."""
        if (storage := cls._by_buffer.get(_identity(buffer))) is None:
            storage = cls._by_buffer[_identity(buffer)] = cls()
            storage.host, storage.dtype = buffer, buffer.dtype
        return storage

    def _exposed(self) -> Array | None:
        return self.host if self.pin is None else None

    def read(self, shape: Shape) -> Any:
        if (host := self._exposed()) is not None:
            return self._upload(host.reshape(shape))
        if self.draft is not None and self._uploaded != self.writes:
            self.array, self._uploaded = self._upload(self.draft.reshape(shape)), self.writes
        if getattr(self.array, "shape", shape) == shape:
            return self.array
        with x64(self.dtype in WIDE), outside_traces():
            return self.array.reshape(shape)

    def write(self, array: Any) -> None:
        if isinstance(array, jax.Array) and not is_traced(array) and len(array.sharding.device_set) > 1:
            array = array.addressable_data(0) if array.is_fully_replicated else array  # state on a mesh
        if (host := self._exposed()) is not None:
            host[:] = np.asarray(array).reshape(-1)
        else:
            self._replace(array if self.pin is None else self._upload(array))
        self.writes += 1

    def _replace(self, array: Any) -> None:
        self.array, self.draft, self.dtype = array, None, getattr(array, "dtype", None)
        self.cells.clear()

    def _upload(self, values: Any) -> Any:
        """NumPy values are copied: on a CPU the device would share them, and see later writes."""
        if self.place is None:
            return to_device_array(values)
        with x64(values.dtype in WIDE), outside_traces():
            return jax.device_put(values.copy() if isinstance(values, np.ndarray) else values, self.place)

    def _truth(self) -> Array:
        """The values, flat. They are read-only if they are the device's, which on a CPU are not copied."""
        if (values := self._exposed()) is None and (values := self.draft) is None:
            values = np.asarray(self.array).reshape(-1)
        return values

    def _own(self) -> Array:
        """A flat copy of the device's values. From here on uploads go back to where they were."""
        if self.pin is None:
            self.place = self.array.device if getattr(self.array, "committed", False) else None
        return self._truth().copy()

    def open_cells(self, shape: Shape, writable: bool) -> Any:
        """A memoryview for single elements, kept in `cells` for as long as it is the truth."""
        if writable and self._exposed() is None and self.draft is None:
            self.draft, self._uploaded = self._own(), self.writes
            self.cells.clear()
        self.cells[shape] = self._truth().reshape(shape).data
        return self.cells[shape]

    def buffer(self) -> Array:
        """The host side, which is made when it is first asked for."""
        if self.host is None:
            self.host = self._own() if self.draft is None else self.draft
            self._by_buffer[_identity(self.host)] = self
            self._drop_device_side()
        return self.host

    def _drop_device_side(self) -> None:
        self.array = self.draft = None
        self.cells.clear()

    def take_pin(self, pin: Pin, device: Device, shape: Shape, zero_fill: bool) -> None:
        host, first = self.buffer(), self.pin is None
        values = np.zeros(shape, host.dtype) if first and zero_fill else self._truth().reshape(shape)
        self.place = self.place if device is None else device
        self._replace(self._upload(values))
        self.pin = pin
        self.pinned.add(self)
        if first:
            self._synced = self.writes
            self.writes += zero_fill

    def sync(self) -> None:
        self.buffer()[:] = self._truth()
        self._synced = self.writes

    def unpin(self) -> None:
        self.sync()
        self.pin = self.place = None
        self.pinned.discard(self)
        self._drop_device_side()

    def mark_host_modified(self) -> None:
        self.writes += 1
        if self.pin is not None:
            self._resend()

    def _resend(self) -> None:
        self._replace(self._upload(self.buffer().reshape(self.array.shape)))
        self._synced = self.writes

    @classmethod
    def invalidate_all(cls) -> None:
        cls.epoch += 1
        for storage in list(cls.pinned):
            if storage._synced == storage.writes:
                storage._resend()


def _identity(buffer: Array) -> tuple[int, int, str]:
    return buffer.ctypes.data, buffer.nbytes, buffer.dtype.str


def first_overlap(tensors: Sequence[Any], written: Sequence[Any]) -> tuple[Any, Any] | None:
    """Two of the tensors that share memory, of which at least one is among the `written`."""
    spans = []
    for tensor in tensors:
        if isinstance(storage := getattr(tensor, "_storage", None), Storage):
            # A storage with no buffer stands for itself, at an address that no buffer can have.
            start, size, _ = (-id(storage), 1, "") if storage.host is None else _identity(storage.host)
            spans.append((start, start + size, tensor))
    changed = set(map(id, written))
    open_spans: list[tuple[int, Any]] = []
    for start, end, tensor in sorted(spans, key=lambda span: span[:2]):
        open_spans = [span for span in open_spans if span[0] > start]
        for _, other in open_spans:
            if end > start and {id(tensor), id(other)} & changed:
                return other, tensor
        open_spans.append((end, tensor))
    return None
