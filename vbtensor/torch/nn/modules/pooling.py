"""Pooling."""

from __future__ import annotations

from typing import Any

from .. import functional as F
from ..functional._layout import Sizes
from ._settings import Settings

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "LPPool1d", "LPPool2d", "LPPool3d",
    "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip


class _Window(Settings):
    def _settled(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {"stride": settings["stride"] or settings["kernel_size"]}


class _MaxPoolNd(_Window, function=F.max_pool1d):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False


class MaxPool1d(_MaxPoolNd, function=F.max_pool1d):
    pass


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d):
    pass


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d):
    pass


class _AvgPoolNd(_Window, function=F.avg_pool1d):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d):
    pass


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d):
    pass


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d):
    pass


class _LPPoolNd(Settings, function=F.lp_pool1d):
    norm_type: float
    kernel_size: Sizes
    stride: Sizes | None = None
    ceil_mode: bool = False


class LPPool1d(_LPPoolNd, function=F.lp_pool1d):
    pass


class LPPool2d(_LPPoolNd, function=F.lp_pool2d):
    pass


class LPPool3d(_LPPoolNd, function=F.lp_pool3d):
    pass


class _MaxUnpoolNd(_Window, function=F.max_unpool1d):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    def forward(self, input: Any, indices: Any, output_size: Any = None) -> Any:
        return super().forward(input, indices, output_size=output_size)


class MaxUnpool1d(_MaxUnpoolNd, function=F.max_unpool1d):
    pass


class MaxUnpool2d(_MaxUnpoolNd, function=F.max_unpool2d):
    pass


class MaxUnpool3d(_MaxUnpoolNd, function=F.max_unpool3d):
    pass


class _AdaptiveAvgPoolNd(Settings, function=F.adaptive_avg_pool1d):
    output_size: Any


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d):
    pass


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d):
    pass


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d):
    pass


class _AdaptiveMaxPoolNd(Settings, function=F.adaptive_max_pool1d):
    output_size: Any
    return_indices: bool = False


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d):
    pass


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d):
    pass


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d):
    pass
