"""Devices. A tensor is on "cuda" once it is tied to one of JAX's GPUs, and on "cpu" until then."""

from __future__ import annotations

import functools
from typing import Any

import jax

import vbtensor as vb

from ...core.context import context
from ...ops.placement import moved_to, tied_device
from .dtypes import defaults
from .host import kept_on_device
from .missing import unsupported

_TYPES = "cpu", "cuda", "mps", "xpu", "meta", "xla", "mtia", "hpu"


class device:
    """A place for tensors, such as `device("cuda:1")`. In a `with` block it is the default."""

    type: str
    index: int | None

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        name, colon, number = (f"cuda:{type}" if isinstance(type, int) else str(type)).partition(":")
        if name not in _TYPES or (colon and not number.isdecimal()):
            raise RuntimeError(f'Invalid device string: {type!r}. Write "cpu", "cuda" or "cuda:1".')
        self.type, self.index = name, int(number) if colon else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __enter__(self) -> device:
        _outer_defaults.append(defaults.device)
        set_default_device(self)
        return self

    def __exit__(self, *_: object) -> None:
        defaults.device = _outer_defaults.pop()


DeviceLike = device | str | int | None
CPU = device("cpu")
current_gpu = [0]
_outer_defaults: list[DeviceLike] = []


@functools.cache
def gpus() -> list[Any]:
    return jax.local_devices() if jax.default_backend() == "gpu" else []


def get_default_device() -> device:
    return device(defaults.device or CPU)


def set_default_device(device: DeviceLike) -> None:
    if device is not None:
        _gpu_named(device)
    defaults.device = device


def device_of(tensor: vb.Tensor) -> device:
    if not gpus():
        return CPU
    if context.capture is not None:
        return device(current_gpu[0])
    tied = tied_device(tensor._value)
    return device(gpus().index(tied)) if tied in gpus() else CPU


def _gpu_named(name: device | str | int) -> Any:
    """None for the CPU."""
    wanted = name if isinstance(name, device) else device(name)
    if wanted.type == "cpu":
        return None
    if wanted.type != "cuda":
        raise unsupported(f"the device {wanted.type!r}")
    index = current_gpu[0] if wanted.index is None else wanted.index
    if index >= len(gpus()):
        raise RuntimeError(
            f'There is no device {wanted}: JAX sees {len(gpus())} GPUs. For one, pip install "jax[cuda13]".'
        )
    return gpus()[index]


def is_on(tensor: vb.Tensor, where: DeviceLike) -> bool:
    if where is None or (where is CPU and not gpus()):
        return True
    gpu, tied = _gpu_named(where), tied_device(tensor._value)
    return context.capture is not None or (tied not in gpus() if gpu is None else tied == gpu)


def placed(tensor: vb.Tensor, where: DeviceLike) -> vb.Tensor:
    """The tensor itself if it is there already."""
    if where is None or is_on(tensor, where):
        return tensor
    return moved_to(kept_on_device(tensor), _gpu_named(where) or jax.local_devices(backend="cpu")[0])
