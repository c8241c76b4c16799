"""Losses. `size_average` and `reduce` are the older spelling of `reduction`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import vbtensor as vb

from ....core.dispatch import apply
from ....core.dtypes import FLOATS
from ....kernels.losses import nan_unless_counted
from ....ops.arguments import refuse
from ..._core.calls import alike, native, public
from ..._core.state import State, wrap
from ..._ops import creation, views
from ._activation import logsigmoid
from ._layout import channels_last
from ._normalization import pairwise_distance

if TYPE_CHECKING:
    from ..._tensor import Tensor

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_embedding_loss", "cross_entropy",
    "ctc_loss", "gaussian_nll_loss", "hinge_embedding_loss", "huber_loss", "kl_div", "l1_loss",
    "margin_ranking_loss", "mse_loss", "multi_margin_loss", "multilabel_margin_loss",
    "multilabel_soft_margin_loss", "nll_loss", "poisson_nll_loss", "smooth_l1_loss", "soft_margin_loss",
    "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip

_Old = bool | None


def _mode(size_average: _Old, reduce: _Old, reduction: str) -> str:
    if size_average is None and reduce is None:
        return "mean" if reduction == "elementwise_mean" else reduction
    return (
        "none"
        if reduce is not None and not reduce
        else "mean"
        if size_average is None or size_average
        else "sum"
    )


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _paired(
    function: Callable[..., vb.Tensor], input: Tensor, target: Tensor, reduction: str, **options: Any
) -> Tensor:
    """The library's loss of each pair of elements, in the input's order of axes."""
    if input.shape != target.shape:
        message = f"Using a target size ({target.shape}) that is different to the input size ({input.shape})."
        if "cross_entropy" in function.__name__:
            raise ValueError(message)
        warnings.warn(
            f"{message} This will likely lead to incorrect results due to broadcasting.", stacklevel=4
        )
        input, target = views.broadcast_tensors(input, target)
    order = None if any(isinstance(x, State) for x in options.values()) else input._order
    operands = alike(wrap(input._in(order)), wrap(target._in(order)), to_float=True)
    loss = function(*operands, reduction=reduction, **{name: native(x) for name, x in options.items()})
    return wrap(
        loss * math.nan if reduction == "mean" and not input.numel() else loss, order if loss.ndim else None
    )


def _weighted(
    function: Callable[..., vb.Tensor], input: Tensor, target: Tensor, reduction: str, weight: Tensor | None
) -> Tensor:
    if weight is None:
        return _paired(function, input, target, reduction)
    losses = _paired(function, input, target, "none") * weight
    return losses.sum() / weight.sum() if reduction == "mean" else _reduced(losses, reduction)


@public
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    return _weighted(vb.mse_loss, input, target, _mode(size_average, reduce, reduction), weight)


@public
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    return _weighted(vb.l1_loss, input, target, _mode(size_average, reduce, reduction), weight)


@public
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    return _paired(vb.smooth_l1_loss, input, target, _mode(size_average, reduce, reduction), beta=float(beta))


@public
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    if weight is None:
        return _paired(vb.huber_loss, input, target, reduction, delta=float(delta))
    return _reduced(huber_loss(input, target, "none", delta) * weight, reduction)


@public
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    losses = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    if (reduction := _mode(size_average, reduce, reduction)) == "batchmean":
        return losses.sum() / (len(input) if input.ndim else 1)
    return _reduced(losses, reduction)


@public
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    return _paired(
        vb.binary_cross_entropy, input, target, _mode(size_average, reduce, reduction), weight=weight
    )


@public
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    mode = _mode(size_average, reduce, reduction)
    return _paired(
        vb.binary_cross_entropy_with_logits, input, target, mode, weight=weight, pos_weight=pos_weight
    )


def _by_class(
    function: Callable[..., vb.Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    *more: float,
) -> Tensor:
    order, is_soft = channels_last(input.ndim), target.shape == input.shape and target._t.dtype in FLOATS
    labels = target._in(order) if is_soft else target._native()
    if not is_soft and (input.ndim, target.shape) == (1, (1,)):
        labels = labels.reshape(())
    elif not is_soft and target.shape != input.shape[:1][: input.ndim - 1] + input.shape[2:]:
        raise ValueError(
            f"The target is {list(target.shape)}, which does not match an input of {list(input.shape)}."
        )
    if not is_soft and labels.dtype in FLOATS:
        raise RuntimeError(f"expected a target of dtype torch.int64, but found {target.dtype}")
    loss = function(input._in(order), labels, native(weight), ignore_index, reduction, *more)
    if reduction != "mean" or is_soft:
        return wrap(loss * math.nan if reduction == "mean" and not input.numel() else loss)
    return wrap(apply(nan_unless_counted, loss, labels, native(weight), ignore_index=ignore_index))


@public
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: _Old = None,
    ignore_index: int = -100,
    reduce: _Old = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    return _by_class(
        vb.cross_entropy,
        input,
        target,
        weight,
        ignore_index,
        _mode(size_average, reduce, reduction),
        label_smoothing,
    )


@public
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: _Old = None,
    ignore_index: int = -100,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    return _by_class(vb.nll_loss, input, target, weight, ignore_index, _mode(size_average, reduce, reduction))


@public
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    frames, lengths = (creation.as_tensor(x).reshape(-1) for x in (input_lengths, target_lengths))
    logs = log_probs._native() if log_probs.ndim == 3 else log_probs._native()[:, None]
    labels = native(targets, vb.int64)
    if labels.ndim == 1:  # one after another
        counts = np.array(lengths.tolist())
        labels = labels[
            np.minimum((counts.cumsum() - counts)[:, None] + np.arange(max(counts.max(), 1)), len(labels) - 1)
        ]
    logs = logs.swapaxes(0, 1)
    losses = vb.ctc_loss(logs, labels, native(frames), native(lengths), blank, "none", zero_infinity)
    # The library normalises each frame. PyTorch does not, and yet adds exp(log_probs) to the gradient.
    totals, masses = logs.logsumexp(-1), logs.exp().sum(-1)
    extra = vb.where(
        vb.arange(logs.shape[1]) < native(frames)[:, None], masses - masses.detach() - totals, 0
    ).sum(1)
    result = wrap(vb.where(losses == 0, 0, losses + extra) if zero_infinity else losses + extra)
    result = result / lengths.clamp(1) if reduction == "mean" else result
    return _reduced(result if log_probs.ndim == 3 else result[0], reduction)


@public
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    var = var if isinstance(var, State) else input.new_tensor(var)
    var = var[..., None] if var.shape != input.shape and var.shape == input.shape[:-1] else var
    refuse(var._held() < 0, "var has negative entry/entries")
    var = var + (var.clamp(eps) - var).detach()
    return _reduced((var.log() + (input - target) ** 2 / var + full * math.log(2 * math.pi)) / 2, reduction)


@public
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: _Old = None,
    eps: float = 1e-8,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + (2 * math.pi * target).log() / 2
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return _reduced(losses, _mode(size_average, reduce, reduction))


@public
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    losses = (margin - input).clamp(0).where(target != 1, 0) + input.where(target != -1, 0)
    return _reduced(losses, _mode(size_average, reduce, reduction))


@public
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    return _reduced((margin - target * (input1 - input2)).clamp(0), _mode(size_average, reduce, reduction))


@public
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    cosine = (input1 * input2).sum(-1) / (
        (input1.square().sum(-1) + 1e-12) * (input2.square().sum(-1) + 1e-12)
    ).sqrt()
    losses = (1 - cosine).where(target == 1, 0) + (cosine - margin).clamp(0).where(target == -1, 0)
    return _reduced(losses, _mode(size_average, reduce, reduction))


@public
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: _Old = None, reduce: _Old = None, reduction: str = "mean"
) -> Tensor:
    return _reduced(-logsigmoid(input * target), _mode(size_average, reduce, reduction))


@public
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return _reduced(
        (losses if weight is None else losses * weight).mean(-1), _mode(size_average, reduce, reduction)
    )


@public
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    x, labels = views.atleast_2d(input), target.reshape(-1, 1)
    losses = ((margin - x.gather(1, labels) + x).relu() ** p).scatter(1, labels, 0).mean(1)
    losses = losses if weight is None else losses * weight[labels[:, 0]]
    return _reduced(losses.reshape(target.shape), _mode(size_average, reduce, reduction))


@public
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: _Old = None, reduce: _Old = None, reduction: str = "mean"
) -> Tensor:
    x, labels = views.atleast_2d(input, target)
    listed = ((labels < 0).cumsum(1) == 0).to(x.dtype)
    counts = creation.zeros_like(listed).scatter_add(1, labels.clamp(0), listed)
    margins = (1 - x[:, :, None] + x[:, None]).relu() * counts[:, :, None] * (counts == 0)[:, None]
    return _reduced(
        (margins.sum((1, 2)) / x.shape[1]).reshape(input.shape[:-1]), _mode(size_average, reduce, reduction)
    )


@public
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    return _reduced(
        (margin + near - (far.minimum(distance(positive, negative)) if swap else far)).clamp(0), reduction
    )


@public
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: _Old = None,
    reduce: _Old = None,
    reduction: str = "mean",
) -> Tensor:
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=_mode(size_average, reduce, reduction),
    )
