"""Moving values between channels and pixels."""

from __future__ import annotations

from .. import functional as F
from ._settings import Settings

__all__ = [
    "ChannelShuffle", "PixelShuffle", "PixelUnshuffle",
]  # fmt: skip


class PixelShuffle(Settings, function=F.pixel_shuffle):
    upscale_factor: int


class PixelUnshuffle(Settings, function=F.pixel_unshuffle):
    downscale_factor: int


class ChannelShuffle(Settings, function=F.channel_shuffle):
    groups: int
