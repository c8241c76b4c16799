"""`torch.onnx`. Programs import it even when they export nothing."""

from typing import TYPE_CHECKING

from ._core.missing import missing_in, refusing

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

export = refusing("torch.onnx.export")
