"""`torch.backends.cudnn`."""

from .._core.devices import gpus

enabled, benchmark, deterministic, allow_tf32 = True, False, False, True


def is_available() -> bool:
    return bool(gpus())


def version() -> None:
    return None
