"""Losses. Each works in at least float32, and reduces by "mean", "sum" or "none"."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import elementwise, native
from .precision import at_least_float32, rounded_once
from .reductions import below_peak, log_softmax
from .tuned import Form, Tuned
from .two_passes import two_passes


def _reduce(losses: Array, reduction: str, count: Any = None) -> Array:
    return _reduce_scaled(lambda unit: losses * unit * unit, reduction, count)


def _reduce_scaled(scaled: Callable[[Any], Array], reduction: str, count: Any = None) -> Array:
    """`scaled(unit)` is the losses times unit squared. A mean over nothing is 0.

    A loss or the sum can overflow where the mean would not, so the mean is also taken in a small unit.
    """
    losses = scaled(1)
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    count = jnp.asarray(losses.size if count is None else count, losses.dtype)
    count = jnp.where(count == 0, 1, count)
    return _first_finite(losses.sum() / count, scaled(2.0**-20).sum() / count * 2.0**40)


@jax.custom_jvp
def _first_finite(plain: Array, rescaled: Array) -> Array:
    return jnp.where(jnp.isfinite(plain), plain, rescaled)


@_first_finite.defjvp
def _first_finite_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The plain form's derivative holds no sum of losses, so it serves for both."""
    return _first_finite(*primals), tangents[0]


def _weighted(weights: Array, logs: Array) -> Array:
    """weights * logs, where a weight of 0 beats a log of -inf."""
    return weights * jnp.where((weights == 0) & (logs == -jnp.inf), 0, logs)


def _label_terms(logits: Array, labels: Array, counted: Array) -> tuple[Array, Array]:
    """-log softmax(logits)[label] for each row, and its gradient: softmax - one-hot.

    An ignored row may hold anything, NaN included. It is blanked after the peak is taken, where that fuses
    with `exp`; blanking it first would copy the logits.
    """
    shifted, peak = below_peak(logits, -1)
    weights = jnp.exp(jnp.where(counted[..., None], shifted, 0))
    total = weights.sum(-1, keepdims=True)
    total = jnp.where(total == 0, 1, total)  # every class is masked: the loss is inf, not NaN
    chosen = jnp.take_along_axis(logits, labels[..., None], -1, mode="clip")
    losses = jnp.log(total) - (jnp.minimum(chosen, peak) - peak)  # `minimum` as in `below_peak`
    return losses[..., 0], weights * (1 / total) - (labels[..., None] == jnp.arange(logits.shape[-1]))


@jax.custom_jvp
def _label_losses(logits: Array, labels: Array, counted: Array) -> Array:
    return _label_terms(logits, labels, counted)[0]


@_label_losses.defjvp
def _label_losses_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The backward pass rescales the exponentials in place, where autodiff would scatter and add."""
    return _label_losses(*primals), (_label_terms(*primals)[1] * tangents[0]).sum(-1)


def _native_forward(logits: Array, *by_row: Array) -> Any:
    return native.call("cross_entropy", "cross_entropy", [by_row[0]], logits, *by_row)


def _native_backward(logits: Array, *by_row: Array) -> list[Array]:
    gradient = native.call("cross_entropy", "cross_entropy_backward", logits, logits, *by_row)
    return [gradient, *map(jnp.zeros_like, by_row[:2])]


_native_losses = two_passes(
    "cross_entropy",
    lambda logits, labels, counted: [
        jnp.where(counted != 0, _label_losses(logits, labels.astype(jnp.int32), counted != 0), 0)
    ],
    Form("cpu", _native_forward, source="cross_entropy"),
    _native_backward,
    inputs=3,
)


def _in_cpp(logits: Array, *by_row: Array) -> Array:
    *rows, classes = logits.shape
    labels, counted = (array.astype(logits.dtype).ravel() for array in by_row)
    losses: Array = _native_losses(logits.reshape(-1, classes), labels.clip(-1, classes), counted)[0]
    return losses.reshape(rows)


def _has_many_classes(logits: Array, labels: Array, counted: Array) -> bool:
    """Then the C++ wins, as it finishes each row while that is in the cache. Labels go to it as floats."""
    return 1024 <= logits.shape[-1] < 2**24 and labels.shape == logits.shape[:-1]


_row_losses = Tuned("cross_entropy", _label_losses, Form("cpu", _in_cpp, _has_many_classes, "cross_entropy"))


def _counted(labels: Array, weight: Array | None, ignore_index: int) -> tuple[Array, Array, Array]:
    """The labels with 0 for those ignored, which of them count, and for how much."""
    labels = labels.astype(jnp.int32) if labels.dtype.itemsize < 4 else labels
    counted = labels != ignore_index if ignore_index >= 0 or labels.dtype.kind == "i" else labels == labels
    labels = jnp.where(counted, labels, 0)
    return labels, counted, jnp.where(counted, 1 if weight is None else weight[labels], 0)


def label_count(labels: Array, weight: Array | None, *, ignore_index: int) -> Array:
    """What the mean of `cross_entropy` divides by."""
    scale = _counted(labels, weight, ignore_index)[2]
    return scale.astype(jnp.float32 if weight is None else jnp.promote_types(scale.dtype, jnp.float32)).sum()


def nan_unless_counted(mean: Array, labels: Array, weight: Array | None, *, ignore_index: int) -> Array:
    """A mean over no label as 0 / 0."""
    return jnp.where(label_count(labels, weight, ignore_index=ignore_index) == 0, jnp.nan, mean)


def cross_entropy(
    logits: Array, labels: Array, weight: Array | None, smoothing: Any, *, ignore_index: int, reduction: str
) -> Array:
    """With class labels. A label out of range gives NaN; `smoothing` is None when it is 0."""
    dtype, classes = logits.dtype, logits.shape[-1]
    logits = logits.astype(jnp.promote_types(dtype, jnp.float32))
    labels, counted, scale = _counted(labels, weight, ignore_index)
    scale = scale.astype(logits.dtype)
    losses = -_weighted(scale, -jnp.where(counted, _row_losses(logits, labels, counted), 0))
    if smoothing is not None:
        logits = jnp.where(counted[..., None], logits, 0)
        each = jnp.asarray(1 if weight is None else weight, logits.dtype)
        spread = -_weighted(each / classes, log_softmax(logits, axis=-1)).sum(-1)
        losses = (1 - smoothing) * losses + smoothing * jnp.where(counted, spread, 0)
    losses = jnp.where((labels < 0) | (labels >= classes), jnp.nan, losses)
    return _reduce(losses, reduction, scale.sum()).astype(dtype)


@rounded_once
def soft_cross_entropy(
    logits: Array, targets: Array, weight: Array | None, smoothing: Array | None, *, reduction: str
) -> Array:
    if smoothing is not None:
        targets = (1 - smoothing) * targets + smoothing / logits.shape[-1]
    targets = targets if weight is None else targets * weight
    return _reduce(-_weighted(targets, log_softmax(logits, axis=-1)).sum(-1), reduction)


@rounded_once
def binary_cross_entropy_with_logits(
    logits: Array, targets: Array, weight: Array | None, pos_weight: Array | None, *, reduction: str
) -> Array:
    positive = targets if pos_weight is None else targets * pos_weight
    log_yes, log_no = -elementwise.log1p_exp(-logits), -elementwise.log1p_exp(logits)
    log_likelihood = _weighted(positive, log_yes) + _weighted(1 - targets, log_no)
    return _reduce(-(log_likelihood if weight is None else _weighted(weight, log_likelihood)), reduction)


@rounded_once
def mse_loss(predictions: Array, targets: Array, *, reduction: str) -> Array:
    return _reduce_scaled(lambda unit: jnp.square((predictions - targets) * unit), reduction)


@rounded_once
def l1_loss(predictions: Array, targets: Array, *, reduction: str) -> Array:
    return _reduce_scaled(lambda unit: elementwise.abs(predictions * unit - targets * unit) * unit, reduction)


@rounded_once
def huber_loss(predictions: Array, targets: Array, delta: Array, *, reduction: str) -> Array:
    def scaled(unit: Any) -> Array:
        error = predictions * unit - targets * unit
        inner = elementwise.clip(error, -delta * unit, delta * unit)
        losses: Array = inner * (error - 0.5 * inner)
        return losses

    return _reduce_scaled(scaled, reduction)


@rounded_once
def kl_div(log_probabilities: Array, targets: Array, *, reduction: str, log_target: bool) -> Array:
    weights = jnp.exp(targets) if log_target else targets
    absent = weights == 0
    logs = targets if log_target else jnp.log(jnp.where(absent, 1, targets))
    losses = weights * jnp.where(absent, 0, logs - log_probabilities)
    batch = losses.shape[0] if reduction == "batchmean" and losses.ndim else None
    return _reduce(losses, reduction, batch)


def nll_loss(logs: Array, labels: Array, weight: Array | None, *, ignore_index: int, reduction: str) -> Array:
    labels, counted, scale = _counted(labels, weight, ignore_index)
    wide, places = at_least_float32(logs), labels[..., None]
    chosen = jnp.take_along_axis(wide, places, -1, mode="fill", wrap_negative_indices=False)[..., 0]
    scale = scale.astype(chosen.dtype)
    return _reduce(-_weighted(scale, jnp.where(counted, chosen, 0)), reduction, scale.sum()).astype(
        logs.dtype
    )


@jax.custom_jvp
def _binary_losses(p: Array, targets: Array) -> Array:
    return -targets * jnp.maximum(jnp.log(p), -100) - (1 - targets) * jnp.maximum(jnp.log1p(-p), -100)


_binary_losses.defjvps(  # finite at 0 and 1, and still pointing inwards there
    lambda tangent, _, p, targets: tangent * (p - targets) / jnp.maximum(p * (1 - p), 1e-12),
    lambda tangent, _, p, targets: (
        tangent * (_binary_losses(p, jnp.ones_like(p)) - _binary_losses(p, jnp.zeros_like(p)))
    ),
)


@rounded_once
def binary_cross_entropy(p: Array, targets: Array, weight: Array | None, *, reduction: str) -> Array:
    losses = _binary_losses(p, targets)
    return _reduce(losses if weight is None else weight * losses, reduction)


@rounded_once
def smooth_l1_loss(predictions: Array, targets: Array, beta: Array, *, reduction: str) -> Array:
    error = elementwise.abs(predictions - targets)
    near = jnp.where(error < beta, predictions - targets, 0)
    return _reduce(
        jnp.where(error < beta, near * (near / jnp.where(beta == 0, 1, 2 * beta)), error - beta / 2),
        reduction,
    )


@rounded_once
def gaussian_nll_loss(
    mean: Array, targets: Array, variance: Array, eps: Array, *, reduction: str, full: bool
) -> Array:
    """A variance below `eps` counts as that, and keeps its gradient so that it can grow again."""
    held = jax.lax.stop_gradient(variance)
    variance = jnp.where(variance < eps, eps + (variance - held), variance)
    return _reduce(
        (jnp.log(variance) + jnp.square(mean - targets) / variance + full * math.log(math.tau)) / 2, reduction
    )


@rounded_once
def reduced(losses: Array, *, reduction: str) -> Array:
    return _reduce(losses, reduction)


def ctc_loss(
    logits: Array, labels: Array, frames: Array, lengths: Array, *, blank: int, zero_infinity: bool
) -> Array:
    import optax  # slow to import

    dtype, logits = logits.dtype, at_least_float32(logits)
    labels = jnp.pad(labels.astype(jnp.int32), [(0, 0), (0, int(not labels.shape[1]))])
    spoken, written = (jnp.arange(x.shape[1]) < n[:, None] for x, n in ((logits, frames), (labels, lengths)))
    doubled = ((labels[:, 1:] == labels[:, :-1]) & written[:, 1:]).sum(1)  # each needs a blank between
    logs = log_softmax(jnp.where(spoken[..., None], logits, 0), axis=-1)
    paddings = ((~used).astype(logits.dtype) for used in (spoken, written))
    # optax takes this number for the logarithm of 0, and cannot take -inf.
    never = -1e5 * (1 + logits.shape[1])
    with jax.default_matmul_precision("highest"):
        losses = optax.ctc_loss(
            jnp.where(logs < never, never, logs),
            next(paddings),
            jnp.where(written, labels, blank),
            next(paddings),
            blank_id=blank,
            log_epsilon=never,
        )
    impossible = (lengths + doubled > frames) | (losses > -never / 2)
    return jnp.where(impossible, 0 if zero_infinity else jnp.inf, losses).astype(dtype)
