"""Arrays that lie on a mesh of devices. A tensor keeps such a layout, whatever is written to it."""

import functools
import zlib
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .context import x64
from .dtypes import WIDE
from .tracing import is_concrete

in_use = False  # until `vb.shard` is called, no write needs to look


def layout_of(held: Any) -> NamedSharding | None:
    if not (in_use and is_concrete(held)):
        return None
    layout = held.sharding
    return layout if isinstance(layout, NamedSharding) and layout.num_devices > 1 else None


def whole_on(mesh: Any) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def laid_out(array: Any, layout: NamedSharding) -> jax.Array:
    """No host needs more than its own part. An array that one host holds must be the same on all."""
    with x64(array.dtype in WIDE):
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            return array if array.sharding == layout else _moving(layout)(array)
        if isinstance(array, jax.Array) and layout.is_fully_addressable:
            return jax.device_put(array, layout)  # type: ignore[no-any-return]
        values = np.asarray(array)
        return jax.make_array_from_callback(values.shape, layout, lambda part: np.array(values[part]))


@functools.lru_cache(maxsize=256)
def _moving(layout: NamedSharding) -> Any:
    return jax.jit(lambda array: array, out_shardings=layout)


def require_same(arrays: Iterable[Any], mesh: Mesh, complaint: str) -> None:
    """Processes that differ in what they all take to be one array would drift apart with no sign of it."""
    checksum = 0
    for array in arrays:
        if getattr(array, "is_fully_replicated", True):
            checksum = zlib.crc32(np.asarray(array).tobytes(), checksum)
    layout = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    mine = jax.make_array_from_callback((mesh.size,), layout, lambda _: np.full(1, checksum, np.uint32))
    if (on_host(_moving(whole_on(mesh))(mine)) != checksum).any():
        raise RuntimeError(complaint)


def on_host(array: Any) -> np.ndarray[Any, Any]:
    """`np.asarray`, which explains what can go wrong among several processes."""
    try:
        return np.asarray(array)
    except RuntimeError as error:
        if jax.process_count() == 1:
            raise
        if not (array.is_fully_addressable or array.is_fully_replicated):
            raise RuntimeError(
                "Other hosts have parts of this tensor. Save it with training.save, or have every process "
                "call "
                'vb.shard(model, mesh, {"*": PartitionSpec()}), which gives each device all of it.'
            ) from None
        explain_lost_host(error)
        raise


def explain_lost_host(error: Exception) -> None:
    if any(library in str(error) for library in ("Gloo", "gloo", "NCCL")):
        raise ConnectionError(
            "Another process of this run has ended or cannot be reached. Start all of them again, from the "
            "last checkpoint."
        ) from error
