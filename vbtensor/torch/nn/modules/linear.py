"""Dense layers."""

from __future__ import annotations

from typing import Any

from ..._core.devices import DeviceLike
from ..._tensor import Tensor
from .. import functional as F, init
from ..parameter import new_parameter
from .module import Module

__all__ = [
    "Bilinear", "Identity", "Linear",
]  # fmt: skip


def draw_default(layer: Module, fan_in: int) -> None:
    """PyTorch's default for a weight and its bias: uniform within 1 / sqrt(fan_in)."""
    bound = fan_in**-0.5 if fan_in else 0
    for parameter in layer.weight, layer.bias:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter([out_features, in_features], device, dtype, (1, 0))
        self.register_parameter("bias", new_parameter([out_features], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_default(self, self.weight.shape[1])

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )


class NonDynamicallyQuantizableLinear(Linear):
    """The class of an attention layer's `out_proj`, which pickles name."""


class Bilinear(Module):
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.weight = new_parameter([out_features, in1_features, in2_features], device, dtype)
        self.register_parameter("bias", new_parameter([out_features], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_default(self, self.in1_features)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)
