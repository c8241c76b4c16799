"""Convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ..._core.devices import DeviceLike
from ..._tensor import Tensor
from .. import functional as F
from ..functional._layout import Sizes, each, filters_order
from ..parameter import new_parameter
from .linear import draw_default
from .module import Module

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d",
]  # fmt: skip


class _ConvNd(Module):
    _spatial_rank: ClassVar[int]
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"in_channels and out_channels must be divisible by groups, got {in_channels}, "
                f"{out_channels} and {groups}"
            )
        if padding_mode not in ("zeros", "reflect", "replicate", "circular")[: 1 if self.transposed else 4]:
            raise ValueError(f"{type(self).__name__} has no padding_mode {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = (
            each(x, self._spatial_rank) for x in (kernel_size, stride, dilation)
        )
        self.padding: Any = padding if isinstance(padding, str) else each(padding, self._spatial_rank)
        self.output_padding, self.padding_mode = (0,) * self._spatial_rank, padding_mode
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        order = filters_order(self._spatial_rank + 2, self.transposed)
        self.weight = new_parameter([rows, columns // groups, *self.kernel_size], device, dtype, order)
        self.register_parameter("bias", new_parameter([out_channels], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_default(self, math.prod(self.weight.shape[1:]))

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            reach = (d * (k - 1) for d, k in zip(self.dilation, self.kernel_size, strict=True))
            totals = list(reach) if padding == "same" else [2 * p for p in each(padding, self._spatial_rank)]
            input = F.pad(
                input,
                [n for total in totals[::-1] for n in (total // 2, total - total // 2)],
                self.padding_mode,
            )
            padding = 0
        conv = (F.conv1d, F.conv2d, F.conv3d)[self._spatial_rank - 1]
        return conv(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        usual = {
            "padding": (0,) * self._spatial_rank,
            "dilation": (1,) * self._spatial_rank,
            "output_padding": (0,) * self._spatial_rank,
            "groups": 1,
        }
        shown = [
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"
        ]
        shown += [
            f"{name}={getattr(self, name)}" for name, value in usual.items() if getattr(self, name) != value
        ]
        return ", ".join(
            shown
            + ["bias=False"] * (self.bias is None)
            + [f"padding_mode={self.padding_mode}"] * (self.padding_mode != "zeros")
        )


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )
        self.output_padding = each(output_padding, self._spatial_rank)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra, rank = self.output_padding, self._spatial_rank
        if output_size is not None:
            axes = zip(
                output_size[-rank:],
                input.shape[-rank:],
                self.stride,
                self.padding,
                self.dilation,
                self.kernel_size,
                strict=True,
            )
            extra = tuple(wanted - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for wanted, n, s, p, d, k in axes)
            if any(not 0 <= e < s for e, s in zip(extra, self.stride, strict=True)):
                raise ValueError(
                    f"An input of {list(input.shape)} cannot give an output size of {list(output_size)}."
                )
        conv = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[rank - 1]
        return conv(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_ConvNd):
    _spatial_rank = 1


class Conv2d(_ConvNd):
    _spatial_rank = 2


class Conv3d(_ConvNd):
    _spatial_rank = 3


class ConvTranspose1d(_ConvTransposeNd):
    _spatial_rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    _spatial_rank = 2


class ConvTranspose3d(_ConvTransposeNd):
    _spatial_rank = 3
