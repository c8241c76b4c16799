"""Convolution layers. Images are (batch, height, width, channels)."""

import vbtensor as vb
from vbtensor.ops.arguments import as_shape
from vbtensor.ops.conv import Padding, Pair, as_pair

from .init import default_parameter


class Conv2D(vb.Module):
    """`vb.conv2d` with a weight of shape (KH, KW, in_channels / groups, out_channels).

    The weight and the bias start uniform within 1 / sqrt(KH * KW * in_channels / groups).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        self.in_channels, self.out_channels, self.groups = as_shape(
            name, (in_channels, out_channels, groups), 1
        )
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: {in_channels} and {out_channels} channels must divide into {groups} groups."
            )
        self.kernel_size = height, width = as_pair(name, "kernel_size", kernel_size)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        fan_in = height * width * in_channels // groups
        self.weight = default_parameter(height, width, in_channels // groups, out_channels, fan_in=fan_in)
        self.bias = default_parameter(out_channels, fan_in=fan_in) if bias else None

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
