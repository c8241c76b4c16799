"""`torch.multiprocessing`. Programs import it even when they run in one process."""

from typing import TYPE_CHECKING

from ._core.missing import SEVERAL_DEVICES, missing_in

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__, SEVERAL_DEVICES)
