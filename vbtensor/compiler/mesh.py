"""Data parallelism: arguments are split along axis 0, state is replicated, and XLA adds the communication."""

import pickle
import zlib
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..core.devices import DeviceLike, as_device


class DataParallel:
    def __init__(self, devices: Sequence[DeviceLike] | Mesh) -> None:
        if isinstance(devices, str) or not isinstance(devices, Sequence | Mesh | np.ndarray):
            raise TypeError(
                f"vb.jit: devices must be a list, such as jax.devices(), or a Mesh, got {devices!r}."
            )
        found = [as_device(d) for d in (devices.devices.flat if isinstance(devices, Mesh) else devices)]
        if not found or len(set(found)) < len(found):
            raise ValueError(
                f"vb.jit: devices must name at least one device, and each only once, got {found}."
            )
        mesh = Mesh(np.array(found), ("batch",))
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec("batch"))
        self._local = mesh.local_devices
        self.hosts = len({device.process_index for device in found})
        if len(self._local) * self.hosts != len(found):
            raise ValueError(f"vb.jit: every process must bring the same number of the devices {found}.")

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError(
            "A function compiled with devices= cannot be pickled, as devices belong to one process. Pickle "
            "the plain function, and compile it after loading."
        )

    def global_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that the function sees when each process passes its own shard."""
        if self.hosts > 1 and shape and shape[0] % len(self._local):
            raise ValueError(
                f"vb.jit: a shard of {shape[0]} rows does not divide among this process's {len(self._local)} "
                "devices. Choose a batch size that does, with drop_last=True."
            )
        return (shape[0] * self.hosts, *shape[1:]) if shape else shape

    def split(self, array: Any) -> jax.Array:
        if not array.ndim or array.shape[0] % len(self._local):
            return self.replicate(array)
        if self.hosts == 1:
            return jax.device_put(array, self._split)  # type: ignore[no-any-return]
        rows = len(array) // len(
            self._local
        )  # slices of an array that is on a device go from device to device
        parts = jax.device_put(
            [array[i * rows : (i + 1) * rows] for i in range(len(self._local))], self._local
        )
        return jax.make_array_from_single_device_arrays(self.global_shape(array.shape), self._split, parts)

    def replicate(self, array: Any) -> jax.Array:
        """Fresh copies. No other process takes part, since one alone may have read or saved its tensors."""
        copies = jax.device_put([array] * len(self._local), self._local, may_alias=False)
        return jax.make_array_from_single_device_arrays(array.shape, self.replicated, copies)

    def require_agreement(self, state: Sequence[Any]) -> None:
        """Processes that start from different weights would drift apart with no sign of it."""
        checksum = 0
        for array in state:
            checksum = zlib.crc32(np.asarray(array).tobytes(), checksum)
        mine = self.split(np.full(len(self._local), checksum, np.uint32))
        everyone = jax.jit(lambda sums: sums, out_shardings=self.replicated)(mine)
        if (np.asarray(everyone) != checksum).any():
            raise RuntimeError(
                "vb.jit: the processes hold different weights or random states. Call vb.manual_seed with the "
                "same seed in each before making the model, or load the same checkpoint in each."
            )
