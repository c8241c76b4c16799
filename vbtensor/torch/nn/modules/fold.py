"""Images to patches, and back."""

from __future__ import annotations

from .. import functional as F
from ..functional._layout import Sizes
from ._settings import Settings

__all__ = [
    "Fold", "Unfold",
]  # fmt: skip


class Unfold(Settings, function=F.unfold):
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1


class Fold(Settings, function=F.fold):
    output_size: Sizes
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1
