"""Resizing."""

from __future__ import annotations

from typing import Any

from .. import functional as F
from ..functional._layout import Sizes
from ._settings import Settings

__all__ = [
    "Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d",
]  # fmt: skip


class Upsample(Settings, function=F.interpolate):
    size: Sizes | None = None
    scale_factor: Any = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None


class UpsamplingNearest2d(Upsample, function=F.upsample_nearest):
    size: Sizes | None = None
    scale_factor: Any = None


class UpsamplingBilinear2d(Upsample, function=F.upsample_bilinear):
    size: Sizes | None = None
    scale_factor: Any = None
