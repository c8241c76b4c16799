"""`torch.utils`."""

from typing import TYPE_CHECKING

from .._core.missing import missing_in

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
