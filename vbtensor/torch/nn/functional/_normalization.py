"""Normalisation, and distances between vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ....core.context import context
from ....ops.norms import by_the_batch
from ..._core.calls import converted, native, overwrite, public
from ..._core.devices import gpus
from ..._core.missing import unsupported
from ..._core.state import wrap
from ..._ops import creation
from ._layout import channels_last

if TYPE_CHECKING:
    from ..._tensor import Tensor

__all__ = [
    "batch_norm", "cosine_similarity", "group_norm", "instance_norm", "layer_norm", "local_response_norm",
    "normalize", "pairwise_distance", "pdist", "rms_norm",
]  # fmt: skip


def _as_input(x: Tensor, held: vb.Tensor, order: Any = None) -> Tensor:
    """Whatever the dtype of the weights, the result has that of x. Only autocast on a GPU widens it."""
    is_widened = context.autocast is not None and gpus() and order is None
    return wrap(
        held if is_widened else converted(held, x._t.dtype),
        order,
        x._strides if order and x.ndim == 4 and x.stride(1) == 1 else None,
    )


def _checked(eps: Any) -> Any:
    if eps is not None and eps < 0:
        raise unsupported("a negative eps")
    return eps


def _require_channels(name: str, x: Tensor, *vectors: Tensor | None) -> None:
    for vector in vectors:
        if x.ndim < 2 or (vector is not None and vector.shape != x.shape[1:2]):
            raise RuntimeError(
                f"{name}: the input is {list(x.shape)}, but the layer has "
                f"{'?' if vector is None else len(vector)} channels."
            )


@public
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not input.numel():
        return input.clone()
    _require_channels("batch_norm", input, running_mean, running_var, weight, bias)
    if not 0 <= (momentum or 0) <= 1:
        raise unsupported("a momentum outside 0 to 1")
    running = [running_mean, running_var]
    if training and math.prod(input.shape[2:]) * len(input) == 1:
        raise ValueError(
            f"Expected more than 1 value per channel when training, got input size {input.shape}"
        )
    if not training and any(x is None for x in running):
        raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
    mean, variance = (
        vb.ones(input.shape[1], dtype=input._t.dtype) if x is None else x._held() for x in running
    )
    order, eps = channels_last(input.ndim), _checked(eps)
    operands = input._in(order), mean, variance, native(weight), native(bias)
    if not training:
        return _as_input(input, vb.batch_norm(*operands, False, 0.0, eps), order)
    if not input.is_floating_point():
        raise RuntimeError(f"batch_norm: the input must be a float tensor, got {input.dtype}.")
    y, *new = by_the_batch(*operands, float(momentum or 0), float(eps))
    with vb.no_grad():
        for x, values in zip(running, new, strict=True):
            if x is not None:
                overwrite(x, wrap(values))
    return _as_input(input, y, order)


@public
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    _require_channels("group_norm", input, weight, bias)
    if not input.numel():
        return input.clone()
    order = channels_last(input.ndim)
    return _as_input(
        input, vb.group_norm(input._in(order), num_groups, native(weight), native(bias), _checked(eps)), order
    )


@public
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if math.prod(input.shape[2:]) == 1:
        raise ValueError(f"Expected more than 1 spatial element when training, got input size {input.shape}")
    with vb.no_grad():
        for running, statistic in (running_mean, input.mean), (running_var, input.var):
            if running is not None:
                running.lerp_(statistic(tuple(range(2, input.ndim))).mean(0), momentum)
    return group_norm(input, input.shape[1], weight, bias, eps)


@public
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if not input.numel():
        return input.clone()
    return _as_input(
        input, vb.layer_norm(input._native(), normalized_shape, native(weight), native(bias), _checked(eps))
    )


@public
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    if not input.numel():
        return input.clone()
    return _as_input(input, vb.rms_norm(input._native(), normalized_shape, native(weight), _checked(eps)))


@public
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    order = channels_last(input.ndim)
    x = input._in(order)
    squares = vb.pad(x * x, [(0, 0)] * (x.ndim - 1) + [(size // 2, (size - 1) // 2)])
    total = sum(squares[..., start : start + x.shape[-1]] for start in range(size))
    base = total * (alpha / size) + k  # XLA takes a power one value at a time
    return wrap(x * vb.exp(-beta * vb.log(base)) if k > 0 and alpha >= 0 else x / base**beta, order)


@public
def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    return input / input.norm(p, dim, True).clamp_min(eps)


@public
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    def unit(x: Tensor) -> Tensor:
        norm = x.norm(2, dim, True)
        return x / (norm + (norm.clamp_min(eps) - norm).detach())

    shape = vb.broadcast_shapes(x1.shape, x2.shape)
    # Only along `dim` does broadcasting change a norm.
    x1, x2 = (x[(None,) * (len(shape) - x.ndim)] for x in (x1, x2))
    x1, x2 = (x.expand(shape) if shape and x.shape[dim] != shape[dim] else x for x in (x1, x2))
    return (unit(x1) * unit(x2)).sum(dim)


@public
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@public
def pdist(input: Tensor, p: float = 2) -> Tensor:
    first, second = creation.triu_indices(len(input), len(input), 1)
    return (input[first] - input[second]).norm(p if input.shape[1] else 1, -1)
