"""Activations and dropout."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ..._core import dtypes
from ..._core.calls import (
    in_place,
    lifted,
    overwrite,
    pointwise as broadcast,
    public,
    spread,
    unary,
)
from ..._core.state import wrap
from ..._ops import creation, pointwise, random, reductions

if TYPE_CHECKING:
    from ..._tensor import Tensor

__all__ = [
    "alpha_dropout", "celu", "celu_", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu", "elu_",
    "feature_alpha_dropout", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_softmax", "logsigmoid", "mish", "prelu",
    "relu", "relu6", "relu_", "rrelu", "selu", "selu_", "sigmoid", "silu", "softmax", "softmin", "softplus",
    "softshrink", "softsign", "tanh", "tanhshrink", "threshold", "threshold_",
]  # fmt: skip

_SELU_FLOOR = -1.7580993408473766


def _run(function: Callable[..., vb.Tensor], x: Tensor, inplace: bool, *settings: Any) -> Tensor:
    result = unary(function, x, *settings)
    return overwrite(x, result) if inplace else result


def _plain(name: str, function: Callable[[Any], vb.Tensor]) -> Callable[..., Tensor]:
    def activation(input: Tensor, inplace: bool = False) -> Tensor:
        return _run(function, input, inplace)

    activation.__name__ = activation.__qualname__ = name
    return public(activation)


relu, relu6 = _plain("relu", vb.relu), _plain("relu6", vb.relu6)
selu, silu, mish = _plain("selu", vb.selu), _plain("silu", vb.swish), _plain("mish", vb.mish)
hardsigmoid, hardswish = _plain("hardsigmoid", vb.hardsigmoid), _plain("hardswish", vb.hardswish)
logsigmoid, softsign = _plain("logsigmoid", vb.log_sigmoid), _plain("softsign", vb.softsign)
tanhshrink = _plain("tanhshrink", lambda x: x - vb.tanh(x))
sigmoid, tanh = pointwise.sigmoid, pointwise.tanh


@public
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _run(vb.leaky_relu, input, inplace, float(negative_slope))


@public
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _run(vb.elu, input, inplace, float(alpha))


@public
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _run(vb.celu, input, inplace, float(alpha))


@public
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return _run(vb.hardtanh, input, inplace, min_val, max_val)


@public
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return _run(lambda x: vb.masked_fill(x, x <= threshold, value), input, inplace)


@public
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}.")
    return unary(vb.gelu, input, approximate == "tanh")


@public
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return unary(lambda x: vb.where(x * beta > threshold, x, vb.softplus(x, float(beta))), input)


@public
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return unary(lambda x: vb.masked_fill(x, vb.abs(x) <= lambd, 0), input)


@public
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return unary(lambda x: x - vb.clip(x, -lambd, lambd), input)


@public
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    slopes = weight.reshape(-1, *[1] * (input.ndim - 2)) if weight.numel() > 1 else weight.reshape(())
    return broadcast(lambda x, slope: vb.where(x > 0, x, slope * x), input, slopes)


@public
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    slopes = random.rand_like(input)._held() * (upper - lower) + lower if training else (lower + upper) / 2
    return _run(lambda x: vb.where(x > 0, x, slopes * x), input, inplace)


@public
def glu(input: Tensor, dim: int = -1) -> Tensor:
    return lifted(vb.glu, input, dim)  # type: ignore[no-any-return]


def _over_classes(function: Callable[..., Tensor], sign: int = 1) -> Callable[..., Tensor]:
    def softmax(
        input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
    ) -> Tensor:
        return function(
            input if sign > 0 else -input, int(input.ndim not in (0, 1, 3)) if dim is None else dim, dtype
        )

    return public(softmax)


softmax, softmin = _over_classes(reductions.softmax), _over_classes(reductions.softmax, -1)
log_softmax = _over_classes(reductions.log_softmax)
relu_, selu_, leaky_relu_ = in_place(relu), in_place(selu), in_place(leaky_relu)
elu_, celu_, hardtanh_, threshold_ = in_place(elu), in_place(celu), in_place(hardtanh), in_place(threshold)


@public
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    soft = softmax((logits - creation.empty_like(logits).exponential_().log()) / tau, dim)
    if not hard:
        return soft
    return creation.zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0) - soft.detach() + soft


def _drops(p: float, training: bool) -> bool:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    return bool(training and p)


@public
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _run(vb.dropout, input, inplace, float(p)) if _drops(p, training) else input


def _kept(x: Tensor, p: float, leading: int) -> vb.Tensor:
    """Whether each slice stays, for the first `leading` dimensions."""
    return spread(wrap(vb.rand(x.shape[:leading] + (1,) * (x.ndim - leading)) >= p), x._order)


def _of_channels(rank: int) -> Callable[..., Tensor]:
    def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if not _drops(p, training):
            return input
        kept = _kept(input, p, 2 if rank == 2 or input.ndim == rank + 2 else 1)
        return _run(lambda x: vb.where(kept, x / ((1 - p) or 1), 0), input, inplace)

    return public(dropout)


def _self_normalising(by_channel: bool) -> Callable[..., Tensor]:
    def dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
        if not _drops(p, training):
            return input
        kept, scale = (
            _kept(input, p, 2 if by_channel else input.ndim),
            0 if p == 1 else ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5,
        )
        return _run(lambda x: (vb.where(kept, x, _SELU_FLOOR) - p * _SELU_FLOOR) * scale, input, inplace)

    return public(dropout)


dropout1d, dropout2d, dropout3d = _of_channels(1), _of_channels(2), _of_channels(3)
alpha_dropout, feature_alpha_dropout = _self_normalising(False), _self_normalising(True)
