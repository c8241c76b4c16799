"""`torch.nn.init`: filling a tensor in place, with no gradient."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import vbtensor as vb

from .. import linalg
from .._core.missing import missing_in
from .._ops import creation
from .._ops.random import Generator
from .._tensor import Tensor

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

_GAINS = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS and not nonlinearity.startswith("conv"):
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    return _GAINS.get(nonlinearity, 1)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError("Fan in and fan out can not be computed for tensor with fewer than 2 dimensions")
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    return _calculate_fan_in_and_fan_out(tensor)[["fan_in", "fan_out"].index(mode.lower())]


@vb.no_grad
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    return tensor.uniform_(a, b, generator=generator)


@vb.no_grad
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return tensor.normal_(mean, std, generator=generator)


@vb.no_grad
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    low, high = (math.erf((bound - mean) / std / math.sqrt(2)) for bound in (a, b))
    if min(-low, high) == 1:
        return normal_(tensor, mean, std, generator)
    draws = creation.empty_like(tensor, dtype=tensor.dtype if tensor.itemsize > 2 else float)
    draws = draws.uniform_(low, high, generator=generator).clamp(-1 + 1e-7, 1 - 1e-7)
    return tensor.copy_((draws.erfinv() * (std * math.sqrt(2)) + mean).clamp(a, b))


@vb.no_grad
def constant_(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


@vb.no_grad
def eye_(tensor: Tensor) -> Tensor:
    rows, columns = tensor.shape
    return tensor.copy_(creation.eye(rows, columns))


@vb.no_grad
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    centre = tensor.zero_()[:, :, *(side // 2 for side in tensor.shape[2:])]
    centre.copy_(creation.eye(len(tensor) // groups, tensor.shape[1]).repeat(groups, 1))
    return tensor


def _scaled(tensor: Tensor, is_normal: bool, gain: float, fan: float, generator: Generator | None) -> Tensor:
    std = gain / math.sqrt(fan or 1)
    return (
        normal_(tensor, 0, std, generator)
        if is_normal
        else uniform_(tensor, -(3**0.5) * std, 3**0.5 * std, generator)
    )


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return _scaled(tensor, False, gain, sum(_calculate_fan_in_and_fan_out(tensor)) / 2, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return _scaled(tensor, True, gain, sum(_calculate_fan_in_and_fan_out(tensor)) / 2, generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return _scaled(
        tensor, False, calculate_gain(nonlinearity, a), _calculate_correct_fan(tensor, mode), generator
    )


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return _scaled(
        tensor, True, calculate_gain(nonlinearity, a), _calculate_correct_fan(tensor, mode), generator
    )


@vb.no_grad
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    sides = _calculate_fan_in_and_fan_out(tensor)[0], len(tensor)
    q, r = linalg.qr(creation.empty(max(sides), min(sides), dtype=float).normal_(generator=generator))
    q = q * r.diagonal().sign() * gain
    return tensor.copy_((q if sides[1] >= sides[0] else q.T).reshape(tensor.shape))


@vb.no_grad
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    ranks = creation.empty_like(tensor).uniform_(generator=generator).argsort(0)
    return normal_(tensor, 0, std, generator).masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0)


# The older names
uniform, normal, constant, eye, orthogonal = uniform_, normal_, constant_, eye_, orthogonal_
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
