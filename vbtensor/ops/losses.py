"""Losses, with PyTorch's names and defaults. `reduction` is "mean", "sum" or "none".

A loss has its prediction's dtype (under `vb.autocast`, at least float32), and a mean over nothing is 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.context import context
from ..core.dispatch import TensorLike, apply
from ..core.dtypes import FLOATS, INTEGERS, float32
from ..core.faults import Range
from ..core.tally import note
from ..core.variable import Variable
from ..kernels import long_loss, losses as kernels
from .arguments import (
    as_array,
    as_float,
    as_int,
    cast,
    checked_indices,
    layer_dtype,
    one_of,
    refuse,
    require_broadcast,
    working_in,
)
from .creation import asarray
from .elementwise import where
from .statistics import cosine_similarity

if TYPE_CHECKING:
    from ..tensors import Tensor


def _prediction(name: str, value: TensorLike, reduction: str, *more_reductions: str) -> Any:
    if reduction not in (choices := ("mean", "sum", "none", *more_reductions)):
        raise ValueError(f"{name}: reduction must be one of {choices}, got {reduction!r}.")
    array = as_array(value)
    narrow = context.autocast is not None and array.dtype.itemsize < 4
    return cast(array, float32) if narrow or array.dtype not in FLOATS else array


def _pointwise(
    kernel: Callable[..., Any],
    input: Any,
    target: TensorLike,
    *others: Any,
    reduction: str,
    **options: Any,
) -> Tensor:
    if input.shape != (shape := as_array(target).shape):
        raise ValueError(
            f"{kernel.__name__}: the prediction is {input.shape} and the target is {shape}. "
            "They must be equal, since broadcasting would compare the wrong pairs. Reshape one of them."
        )
    operands = [*working_in(input.dtype, input, as_array(target, [input]))]
    operands += [cast(x, operands[0].dtype) for x in others]
    loss: Tensor = cast(apply(kernel, *operands, reduction=reduction, **options), input.dtype)
    by_row = kernel is kernels.soft_cross_entropy
    count = math.prod(shape[:1] if reduction == "batchmean" else shape[:-1] if by_row else shape)
    return _noted(loss, reduction, lambda: count, input, target, class_weights=others[0] if by_row else None)


def _noted(loss: Tensor, reduction: str, count: Callable[[], Any], *given: Any, **labelling: Any) -> Tensor:
    counted = (lambda: None) if reduction in ("sum", "none") else count
    return note(loss, counted, *given, reduced=reduction != "none", **labelling)


def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """-log softmax(input)[target], for logits `input` of shape (..., classes).

    `target` holds integer labels (...), or float probabilities (..., classes). `weight` has one value per
    class. With labels, those equal to `ignore_index` count for nothing, and the mean divides by the weight of
    the rest.
    """
    logits, labels = _by_class("cross_entropy", input, weight, reduction), as_array(target)
    if (
        not isinstance(label_smoothing, Variable)
        and not 0 <= as_float("cross_entropy", "label_smoothing", label_smoothing) <= 1
    ):
        raise ValueError(f"cross_entropy: label_smoothing must be from 0 to 1, got {label_smoothing}.")
    smoothing = label_smoothing if isinstance(label_smoothing, Variable) or label_smoothing else None
    if labels.dtype in FLOATS and labels.shape == logits.shape:
        return _pointwise(kernels.soft_cross_entropy, logits, labels, weight, smoothing, reduction=reduction)
    return _labelled(kernels.cross_entropy, logits, input, target, weight, ignore_index, reduction, smoothing)


def linear_cross_entropy(
    input: TensorLike,
    weight: TensorLike,
    target: TensorLike,
    bias: TensorLike | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    transposed: bool = False,
) -> Tensor:
    """`cross_entropy(linear(input, weight, bias), target)` for integer labels, in at least float32.

    For a long vocabulary: it holds the logits of a few hundred rows at a time. `weight` is (in, classes), or
    if `transposed` (classes, in), as a tied embedding is.
    """
    name, x, matrix, labels = "linear_cross_entropy", as_array(input), as_array(weight), as_array(target)
    one_of(name, "reduction", reduction, ("mean", "sum", "none"))
    offset, sides = None if bias is None else as_array(bias), matrix.shape[:: -1 if transposed else 1]
    if len(sides) != 2 or not sides[1] or x.shape != (*labels.shape, sides[0]):
        raise ValueError(
            f"{name}: input {x.shape}, weight {matrix.shape} and target {labels.shape} must be (..., in), "
            f"{'(classes, in)' if transposed else '(in, classes)'} and (...)."
        )
    if offset is not None and offset.shape != sides[1:]:
        raise ValueError(f"{name}: the bias is {offset.shape}, but there are {sides[1]} classes.")
    if labels.dtype not in INTEGERS or matrix.dtype not in FLOATS:
        raise TypeError(
            f"{name}: the weight must hold floats and the target integers, got {matrix.dtype} and "
            f"{labels.dtype}."
        )
    labels, ignored = _within_classes(name, labels, sides[1], ignore_index)
    x, matrix, offset = working_in(layer_dtype(matrix), x, matrix, offset)
    if context.autocast is None and x.dtype.itemsize < 4:  # so that the logits are not rounded
        x, offset = cast(x, float32), cast(offset, float32)
    operands = x, matrix, offset, labels
    options = {"transposed": bool(transposed), "ignore_index": ignored, "reduction": reduction}
    loss = apply(long_loss.linear_cross_entropy, *operands, **options)

    def count() -> Tensor:
        return apply(kernels.label_count, labels, None, ignore_index=ignored)

    return _noted(loss, reduction, count, input, target, ignore_index=ignored)


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """-input[target], for log-probabilities (..., classes) and integer labels.

    The rest is as in `cross_entropy`.
    """
    logs = _by_class("nll_loss", input, weight, reduction)
    return _labelled(kernels.nll_loss, logs, input, target, weight, ignore_index, reduction)


def _by_class(name: str, input: TensorLike, weight: TensorLike | None, reduction: str) -> Any:
    logits = _prediction(name, input, reduction)
    if not (classes := logits.shape[-1] if logits.ndim else 0):
        raise ValueError(f"{name}: the logits must be (..., classes), got {logits.shape}.")
    if weight is not None and (shape := as_array(weight).shape) != (classes,):
        raise ValueError(f"{name}: weight must have one value per class, ({classes},), got {shape}.")
    return logits


def _labelled(
    kernel: Callable[..., Any],
    logits: Any,
    input: Any,
    target: TensorLike,
    weight: Any,
    ignore_index: int,
    reduction: str,
    *more: Any,
) -> Tensor:
    name, labels, classes = kernel.__name__, as_array(target), logits.shape[-1]
    if labels.dtype not in INTEGERS or labels.shape != logits.shape[:-1]:
        if labels.shape == logits.shape:
            fix = "For one-hot rows write target.argmax(-1) or target.float()."
        elif labels.shape == logits.shape[:-1]:
            fix = "Convert the labels with target.astype(vb.int32)."
        else:
            fix = "Classes go on the last axis of the logits. For labels in a column, write target[..., 0]."
        soft = f"or float probabilities {logits.shape}, " if kernel is kernels.cross_entropy else ""
        raise ValueError(
            f"{name}: for logits {logits.shape} the target must be integer labels {logits.shape[:-1]} "
            f"{soft}but it is {labels.dtype} {labels.shape}. {fix}"
        )
    labels, ignore_index = _within_classes(name, labels, classes, ignore_index)
    operands = logits, labels, cast(weight, logits.dtype), *more
    loss: Tensor = apply(kernel, *operands, ignore_index=ignore_index, reduction=reduction)

    def count() -> Tensor:
        return apply(kernels.label_count, *operands[1:3], ignore_index=ignore_index)

    return _noted(loss, reduction, count, input, target, class_weights=weight, ignore_index=ignore_index)


def _within_classes(name: str, labels: Any, classes: int, ignore_index: int) -> tuple[Any, int]:
    ignore_index = as_int(name, "ignore_index", ignore_index)
    message = (
        f"{name}: label {{}} is out of range for {classes} classes (0 to {classes - 1}). Mend the "
        "labels, widen the last layer, or pass it as ignore_index."
    )
    return checked_indices(name, "labels", labels, Range(0, classes, message, ignore_index)), ignore_index


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    reduction: str = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """-weight * (pos_weight * target * log sigmoid(input) + (1 - target) * log sigmoid(-input))."""
    kernel = kernels.binary_cross_entropy_with_logits
    logits = _prediction(kernel.__name__, input, reduction)
    for what, factor in (("weight", weight), ("pos_weight", pos_weight)):
        if factor is not None:
            require_broadcast(kernel.__name__, what, as_array(factor).shape, logits.shape)
    return _pointwise(kernel, logits, target, weight, pos_weight, reduction=reduction)


def binary_cross_entropy(
    input: TensorLike, target: TensorLike, weight: TensorLike | None = None, reduction: str = "mean"
) -> Tensor:
    """-weight * (target * log(input) + (1 - target) * log(1 - input)), with each logarithm at least -100.

    `input` holds probabilities. After a sigmoid, `binary_cross_entropy_with_logits` keeps more digits.
    """
    name = "binary_cross_entropy"
    p, wanted = _prediction(name, input, reduction), as_array(target)
    if weight is not None:
        require_broadcast(name, "weight", as_array(weight).shape, p.shape)
    loss = _pointwise(kernels.binary_cross_entropy, p, target, weight, reduction=reduction)
    refuse(
        (p < 0) | (p > 1) | (wanted < 0) | (wanted > 1),
        f"{name}: the input and the target must be from 0 to 1. For logits, write {name}_with_logits.",
    )
    return loss


def smooth_l1_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss` with `delta=beta`, divided by beta. At beta = 0 it is `l1_loss`."""
    refuse(beta < 0, "smooth_l1_loss: beta must not be negative.")
    return _pointwise(
        kernels.smooth_l1_loss,
        _prediction("smooth_l1_loss", input, reduction),
        target,
        beta,
        reduction=reduction,
    )


def gaussian_nll_loss(
    input: TensorLike,
    target: TensorLike,
    var: TensorLike,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """(log(var) + (input - target) ** 2 / var) / 2, with var at least `eps`. `full` adds log(2 * pi) / 2.

    `var` has the input's shape, or is one number, or one for each row: (...) or (..., 1).
    """
    name = "gaussian_nll_loss"
    mean, variance = _prediction(name, input, reduction), as_array(var, [input])
    if variance.ndim and variance.shape == mean.shape[:-1]:
        variance = variance[..., None]
    if variance.ndim not in (0, mean.ndim):
        raise ValueError(
            f"{name}: var is {variance.shape}, and the input {mean.shape}. Give it as many axes."
        )
    require_broadcast(name, "var", variance.shape, mean.shape)
    refuse(variance < 0, f"{name}: var must not be negative. Pass it through vb.softplus or vb.exp.")
    return _pointwise(
        kernels.gaussian_nll_loss, mean, target, variance, eps, reduction=reduction, full=bool(full)
    )


def _vectors(name: str, reduction: str, *given: TensorLike) -> list[Tensor]:
    vectors = [asarray(_prediction(name, x, reduction)) for x in given]
    if len({x.shape for x in vectors}) > 1 or not vectors[0].ndim:
        raise ValueError(
            f"{name}: the inputs must have one shape, (..., features), got {[x.shape for x in vectors]}."
        )
    return [cast(x, float32) if x.dtype.itemsize < 4 else x for x in vectors]


def _from_each(name: str, losses: Tensor, reduction: str, input: TensorLike, target: TensorLike) -> Tensor:
    loss = cast(
        apply(kernels.reduced, losses, reduction=reduction), _prediction(name, input, reduction).dtype
    )
    return _noted(loss, reduction, lambda: losses.size, input, target)


def cosine_embedding_loss(
    input1: TensorLike, input2: TensorLike, target: TensorLike, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """1 - cos where the target is 1, and max(cos - margin, 0) where it is -1, along the last axis."""
    name, signs = "cosine_embedding_loss", as_array(target)
    a, b = _vectors(name, reduction, input1, input2)
    require_broadcast(name, "the target", signs.shape, a.shape[:-1])
    refuse(abs(signs) != 1, f"{name}: a target must be 1 or -1. For ones and zeros, write 2 * target - 1.")
    cosine = cosine_similarity(a, b)
    return _from_each(
        name, where(signs == 1, 1 - cosine, (cosine - margin).clip(0)), reduction, input1, target
    )


def triplet_margin_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """max(d(anchor, positive) - d(anchor, negative) + margin, 0), where d(a, b) is the p-norm of a - b + eps.

    With `swap`, the distance from positive to negative stands in if it is the shorter.
    """
    name = "triplet_margin_loss"
    a, near, far = _vectors(name, reduction, anchor, positive, negative)
    apart = (a - far + eps).norm(p, -1)
    if swap:
        apart = apart.minimum((near - far + eps).norm(p, -1))
    return _from_each(
        name, ((a - near + eps).norm(p, -1) - apart + margin).clip(0), reduction, anchor, positive
    )


def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """-log of the probability that frames (batch, time, classes) spell `targets` (batch, longest).

    Logits do as well as log-probabilities. "mean" divides each loss by its target's length first. A target
    that its frames are too few for gives inf, or with `zero_infinity` 0, and no gradient.
    """
    name, labels = "ctc_loss", asarray(targets)
    logits = _by_class(name, log_probs, None, reduction)
    shapes = [as_array(x).shape for x in (logits, labels, input_lengths, target_lengths)]
    if list(map(len, shapes)) != [3, 2, 1, 1] or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            f"{name}: expected (batch, time, classes), padded targets (batch, longest) and two (batch,) of "
            f"lengths, got {', '.join(map(str, shapes))}. For time first, write log_probs.swapaxes(0, 1)."
        )
    blank, classes = as_int(name, "blank", blank), logits.shape[2]
    if not 0 <= blank < classes:
        raise ValueError(f"{name}: blank must be one of the {classes} classes, got {blank}.")
    frames, lengths = (
        asarray(
            checked_indices(
                name,
                what,
                x,
                Range(0, shape[1] + 1, f"{name}: {what} holds {{}}, which is outside 0 to {shape[1]}."),
            )
        )
        for what, x, shape in zip(
            ("input_lengths", "target_lengths"), (input_lengths, target_lengths), shapes, strict=False
        )
    )
    used = lengths[:, None] > np.arange(labels.shape[1])
    valid = Range(0, classes, f"{name}: label {{}} is out of range for {classes} classes.")
    checked_indices(name, "targets", where(used, labels, 0), valid)
    refuse(used & (labels == blank), f"{name}: a target holds the blank, {blank}. Keep a class apart for it.")
    losses = apply(
        kernels.ctc_loss, logits, labels, frames, lengths, blank=blank, zero_infinity=bool(zero_infinity)
    )
    return _from_each(
        name, losses / lengths.clip(1) if reduction == "mean" else losses, reduction, log_probs, targets
    )


def mse_loss(input: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """(input - target) ** 2."""
    return _pointwise(
        kernels.mse_loss, _prediction("mse_loss", input, reduction), target, reduction=reduction
    )


def l1_loss(input: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """|input - target|."""
    return _pointwise(kernels.l1_loss, _prediction("l1_loss", input, reduction), target, reduction=reduction)


def huber_loss(input: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error within `delta` of the target, and growing linearly beyond."""
    if not isinstance(delta, Variable) and not as_float("huber_loss", "delta", delta) > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}.")
    prediction = _prediction("huber_loss", input, reduction)
    return _pointwise(kernels.huber_loss, prediction, target, delta, reduction=reduction)


def kl_div(
    input: TensorLike, target: TensorLike, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """target * (log target - input), for log-probabilities `input`.

    `reduction="batchmean"` gives the divergence per sample; "mean" also divides by the number of classes.
    """
    prediction = _prediction("kl_div", input, reduction, "batchmean")
    return _pointwise(kernels.kl_div, prediction, target, reduction=reduction, log_target=log_target)
