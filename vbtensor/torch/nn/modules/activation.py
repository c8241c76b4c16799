"""Activations."""

from __future__ import annotations

from typing import Any

from ..._core.devices import DeviceLike
from ..._tensor import Tensor
from .. import functional as F, init
from ..parameter import new_parameter
from ._attention import MultiheadAttention as MultiheadAttention
from ._settings import Settings
from .module import Module

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "MultiheadAttention", "PReLU", "RReLU", "ReLU", "ReLU6", "SELU",
    "SiLU", "Sigmoid", "Softmax", "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh",
    "Tanhshrink", "Threshold",
]  # fmt: skip


class ReLU(Settings, function=F.relu):
    inplace: bool = False


class ReLU6(Settings, function=F.relu6):
    inplace: bool = False


class SELU(Settings, function=F.selu):
    inplace: bool = False


class SiLU(Settings, function=F.silu):
    inplace: bool = False


class Mish(Settings, function=F.mish):
    inplace: bool = False


class Hardsigmoid(Settings, function=F.hardsigmoid):
    inplace: bool = False


class Hardswish(Settings, function=F.hardswish):
    inplace: bool = False


class LeakyReLU(Settings, function=F.leaky_relu):
    negative_slope: float = 0.01
    inplace: bool = False


class ELU(Settings, function=F.elu):
    alpha: float = 1.0
    inplace: bool = False


class CELU(Settings, function=F.celu):
    alpha: float = 1.0
    inplace: bool = False


class Hardtanh(Settings, function=F.hardtanh):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


class Threshold(Settings, function=F.threshold):
    threshold: float
    value: float
    inplace: bool = False


class GELU(Settings, function=F.gelu):
    approximate: str = "none"


class GLU(Settings, function=F.glu):
    dim: int = -1


class Softplus(Settings, function=F.softplus):
    beta: float = 1.0
    threshold: float = 20.0


class Hardshrink(Settings, function=F.hardshrink):
    lambd: float = 0.5


class Softshrink(Settings, function=F.softshrink):
    lambd: float = 0.5


class Sigmoid(Settings, function=F.sigmoid):
    pass


class Tanh(Settings, function=F.tanh):
    pass


class LogSigmoid(Settings, function=F.logsigmoid):
    pass


class Softsign(Settings, function=F.softsign):
    pass


class Tanhshrink(Settings, function=F.tanhshrink):
    pass


class Softmax(Settings, function=F.softmax):
    dim: int | None = None


class Softmin(Settings, function=F.softmin):
    dim: int | None = None


class LogSoftmax(Settings, function=F.log_softmax):
    dim: int | None = None


class RReLU(Settings, function=F.rrelu):
    lower: float = 1 / 8
    upper: float = 1 / 3
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Softmax2d(Module):
    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, -3)


class PReLU(Module):
    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceLike = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = new_parameter([num_parameters], device, dtype, value=init)

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
