"""`torch.accelerator`."""

from typing import TYPE_CHECKING

from . import cuda
from ._core.devices import device
from ._core.missing import missing_in

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

is_available, device_count, synchronize = cuda.is_available, cuda.device_count, cuda.synchronize
current_device_index, set_device_index = cuda.current_device, cuda.set_device


def current_accelerator(check_available: bool = False) -> device | None:
    return device("cuda") if is_available() else None
