"""Where the state, the arguments and the results of a program live."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..core import spreading
from ..core.devices import Device, DeviceLike, as_device
from ..core.tracing import uncommitted
from ..core.variable import Variable, as_it_is


def as_mesh(who: str, devices: Sequence[DeviceLike] | Mesh) -> Mesh:
    """One on whose axes XLA chooses the layouts of a program's own values."""
    if isinstance(devices, str) or not isinstance(devices, Sequence | Mesh | np.ndarray):
        raise TypeError(f"{who}: devices must be a list, such as jax.devices(), or a Mesh, got {devices!r}.")
    given = devices if isinstance(devices, Mesh) else None
    found = [as_device(d) for d in (devices.devices.flat if isinstance(devices, Mesh) else devices)]
    if not found or len(set(found)) < len(found):
        raise ValueError(f"{who}: devices must name at least one device, and each only once, got {found}.")
    return Mesh(given.devices, given.axis_names) if given else Mesh(np.array(found), ("data",))


class Placement:
    """On one device: the one that the function asked for, or else wherever its tensors are."""

    local: Callable[[Any], Any] = staticmethod(as_it_is)
    """A result as eager code takes it. Programs with the same `local` can donate each other's results."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.results: Any = device and jax.device_put(0, device).sharding  # None leaves them to JAX

    def constant(self, array: Any) -> Any:
        return array if isinstance(array, jax.Array) else jax.device_put(np.array(array))

    def fault(self, array: Any) -> Any:
        """An earlier program's, which may have run elsewhere."""
        return uncommitted(array)

    def argument(self, tensor: Variable) -> Any:
        return jax.device_put(tensor._read(), self._device)

    def state(self, tensor: Variable) -> Any:
        """The array of a tensor that the program does not donate."""
        return tensor._read()

    def copy(self, array: Any, near: Device) -> Any:
        return jax.device_put(array, None if getattr(array, "committed", False) else near, may_alias=False)


class DataParallel(Placement):
    """Arguments are split along axis 0, state is replicated, and XLA adds the communication."""

    def __init__(self, devices: Sequence[DeviceLike] | Mesh) -> None:
        mesh = self.mesh = as_mesh("vb.jit", devices)
        found = list(mesh.devices.flat)
        self.results = NamedSharding(mesh, PartitionSpec())
        self.local = lambda array: array.addressable_data(0)
        self._split = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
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

    def constant(self, array: Any) -> Any:
        return self.replicate(array)

    fault = constant

    def argument(self, tensor: Variable) -> Any:
        return (self.replicate if tensor._portable else self.split)(tensor._read())

    def state(self, tensor: Variable) -> Any:
        if tensor._require_apart:  # its memory is not its own, so it cannot keep the replicas
            return self.replicate(tensor._read())
        if tensor._owned is not self.local:
            tensor._owned, tensor._value = self.local, self.replicate(tensor._read())
        return tensor._value

    def copy(self, array: Any, near: Device) -> Any:
        return self.replicate(array)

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
        rows = len(array) // len(self._local)
        # Slices of an array that is on a device go from device to device.
        parts = jax.device_put(
            [array[i * rows : (i + 1) * rows] for i in range(len(self._local))], self._local
        )
        return jax.make_array_from_single_device_arrays(self.global_shape(array.shape), self._split, parts)

    def replicate(self, array: Any) -> jax.Array:
        """Fresh copies. No other process takes part, since one alone may have read or saved its tensors."""
        copies = jax.device_put([array] * len(self._local), self._local, may_alias=False)
        return jax.make_array_from_single_device_arrays(array.shape, self.results, copies)

    def require_agreement(self, state: Sequence[Any]) -> None:
        spreading.require_same(
            state,
            self.mesh,
            "vb.jit: the processes hold different weights or random states. Call vb.manual_seed with the "
            "same seed in each before making the model, or load the same checkpoint in each.",
        )


class OtherMesh(ValueError):
    """A mistake that running the function plainly would hide."""


class Sharded(DataParallel):
    """For state that `vb.shard` has spread, which stays as it lies. Arguments go over the first axis."""

    def __init__(self, layouts: Sequence[NamedSharding], asked: DataParallel | None) -> None:
        meshes: list[Any] = [*(layout.mesh for layout in layouts), *([asked.mesh] if asked else [])]
        if len({tuple(mesh.devices.flat) for mesh in meshes}) > 1:
            raise OtherMesh(
                f"vb.jit: a program runs on one mesh, but its tensors and its devices= have "
                f"{set(map(str, meshes))}. Give vb.shard and vb.jit the same one."
            )
        super().__init__(meshes[0])
        self.local = lambda array: uncommitted(array.addressable_data(0))  # so that it can meet the weights
        self._by_rows = NamedSharding(self.mesh, PartitionSpec(self.mesh.axis_names[0]))
        self._joins = self.hosts > 1 and asked is not None

    def argument(self, tensor: Variable) -> Any:
        array = tensor._read()
        if tensor._layout():
            return array
        if tensor._portable or not array.ndim:
            return self.replicate(array)
        if self._joins:
            return spreading.laid_out(self.split(array), self._by_rows)
        if self.hosts > 1:
            spreading.require_same(
                [array],
                self.mesh,
                "vb.jit: the processes pass different arguments to a sharded model. For each to pass its own "
                "part of a batch, give devices=mesh. Validation data must be the same in all.",
            )
        return spreading.laid_out(
            array, self.results if len(array) % self.mesh.axis_sizes[0] else self._by_rows
        )

    def state(self, tensor: Variable) -> Any:
        if tensor._layout():
            return tensor._value
        return super().state(tensor)

    def copy(self, array: Any, near: Device) -> Any:
        if not spreading.layout_of(array):
            return self.replicate(array)
        parts = [jax.device_put(each.data, may_alias=False) for each in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, array.sharding, parts)
