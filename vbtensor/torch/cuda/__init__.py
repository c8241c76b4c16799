"""`torch.cuda`, which stands for JAX's GPUs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

from ...core import deferred, faults
from .._core import devices, dtypes
from .._core.devices import DeviceLike, current_gpu, gpus
from .._core.missing import missing_in
from .._ops import random
from .._tensor import tensor_type

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

FloatTensor, DoubleTensor = (
    tensor_type("Float", dtypes.float32, "cuda"),
    tensor_type("Double", dtypes.float64, "cuda"),
)
HalfTensor, LongTensor = (
    tensor_type("Half", dtypes.float16, "cuda"),
    tensor_type("Long", dtypes.int64, "cuda"),
)
ByteTensor, BoolTensor = tensor_type("Byte", dtypes.uint8, "cuda"), tensor_type("Bool", dtypes.bool_, "cuda")
IntTensor = tensor_type("Int", dtypes.int32, "cuda")


def _gpu(device: DeviceLike) -> Any:
    return devices._gpu_named("cuda" if device is None else device)


def is_available() -> bool:
    return bool(gpus())


def device_count() -> int:
    return len(gpus())


def current_device() -> int:
    return gpus().index(_gpu(None))


def set_device(device: DeviceLike) -> None:
    current_gpu[0] = gpus().index(_gpu(device))


def get_device_name(device: DeviceLike = None) -> str:
    return str(_gpu(device).device_kind)


def get_device_capability(device: DeviceLike = None) -> tuple[int, ...]:
    return tuple(map(int, _gpu(device).compute_capability.split(".")))


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def synchronize(device: DeviceLike = None) -> None:
    deferred.flush()
    faults.settle()
    jax.block_until_ready(jax.live_arrays())


def manual_seed(seed: int) -> None:
    """One generator serves all devices."""
    if is_available():
        random.manual_seed(seed)


def get_rng_state_all() -> list[Any]:
    return [random.get_rng_state() for _ in gpus()]


def set_rng_state_all(new_states: list[Any]) -> None:
    for state in new_states if is_available() else ():
        random.set_rng_state(state)


def empty_cache() -> None:
    """JAX keeps its pool of memory."""


def _statistic(name: str) -> Callable[..., int]:
    return lambda device=None: int(_gpu(device).memory_stats()[name]) if gpus() else 0


manual_seed_all = manual_seed
memory_allocated, max_memory_allocated = _statistic("bytes_in_use"), _statistic("peak_bytes_in_use")
memory_reserved, max_memory_reserved = _statistic("pool_bytes"), _statistic("peak_pool_bytes")
