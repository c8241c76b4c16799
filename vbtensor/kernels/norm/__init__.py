"""Batch, group, layer and RMS normalisation, with the tables of their forms. Channels come last."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..elementwise import add
from ..endings import NO_ENDING, Ending, takes_endings
from ..precision import at_least_float32, rounded_once
from ..tuned import Form, Tuned
from . import cpp, plain


def _plain_by_channel(
    x: Array, own: Array, weight: Array | None, bias: Array | None, skip: Array | None, ending: Ending
) -> Array:
    y = plain.by_channel(at_least_float32(x), own, weight, bias)
    return ending(y if skip is None else y + skip).astype(x.dtype)


_measure = Tuned(
    "channel_moments", plain.measure, Form("cpu", cpp.measure, cpp.suits, "norm", widens=True, halves=True)
)
_measure.constant()
_by_channel = Tuned(
    "by_channel",
    _plain_by_channel,
    Form("cpu", cpp.by_channel, cpp.suits, "norm", widens=True, halves=True, whole=True),
)
_by_row = Tuned("by_row", plain.by_row, Form("cpu", cpp.by_row, cpp.suits_rows, "layer_norm", whole=True))


def _as_one_sample(x: Array) -> Array:
    x = x if x.dtype == jnp.bfloat16 else at_least_float32(x)  # every form reads bfloat16 as it is
    return x.reshape(1, math.prod(x.shape[:-1]), x.shape[-1])


def batch_statistics(
    x: Array, running_mean: Array, running_var: Array, *, eps: float, momentum: float
) -> tuple[Array, Array, Array]:
    """The batch's moments, and the new running mean and variance."""
    rows = _as_one_sample(x)
    own, count = _measure(lax.stop_gradient(rows), groups=x.shape[-1], eps=eps), rows.shape[1]
    mean, unbiased = own[4, 0], own[5, 0] * (count / (count - 1))
    return (
        own,
        ((1 - momentum) * running_mean + momentum * mean).astype(running_mean.dtype),
        ((1 - momentum) * running_var + momentum * unbiased).astype(running_var.dtype),
    )


def _by_batch(x: Array, own: Array, weight: Any, bias: Any, skip: Array | None, ending: Ending) -> Array:
    weight, bias = jax.tree.map(at_least_float32, (weight, bias))
    rows, skip = jax.tree.map(_as_one_sample, (x, skip))
    y: Array = _by_channel(rows, lax.stop_gradient(own), weight, bias, skip, ending)
    return y.reshape(x.shape).astype(x.dtype)


@takes_endings()
def batch_norm_training(
    x: Array, own: Array, weight: Array | None, bias: Array | None, *, ending: Ending = NO_ENDING
) -> Array:
    """By the moments that `batch_statistics` found for this very x. They are apart so that this can fuse."""
    return _by_batch(x, own, weight, bias, None, ending)


@takes_endings(batch_norm_training, add)
def _batch_norm_add(
    x: Array, own: Array, weight: Array | None, bias: Array | None, skip: Any, *, ending: Ending = NO_ENDING
) -> Array:
    if (jnp.shape(skip), jnp.result_type(skip)) == (x.shape, x.dtype):
        return _by_batch(x, own, weight, bias, skip, ending)
    return ending(add(batch_norm_training(x, own, weight, bias), skip))


def batch_norm(
    x: Array, mean: Array, variance: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Array:
    working = jnp.promote_types(x.dtype, jnp.float32)
    scale = lax.rsqrt(variance.astype(working) + eps)
    y = (x.astype(working) - mean) * (scale if weight is None else scale * weight)
    return (y if bias is None else y + bias).astype(x.dtype)


@takes_endings()
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, groups: int, eps: float, ending: Ending = NO_ENDING
) -> Array:
    @rounded_once
    def run(x: Array, weight: Array | None, bias: Array | None) -> Array:
        rows = x.reshape(x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1])
        own = _measure(lax.stop_gradient(rows), groups=groups, eps=eps)
        y: Array = _by_channel(rows, own, weight, bias, None, ending)
        return y.reshape(x.shape)

    return run(x, weight, bias)


@rounded_once
def layer_norm(x: Array, weight: Array | None, bias: Array | None, *, rank: int, eps: float) -> Array:
    y: Array = _by_row(x, weight, bias, rank=rank, centred=True, eps=eps)
    return y


@rounded_once
def rms_norm(x: Array, weight: Array | None, *, rank: int, eps: float | None) -> Array:
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    y: Array = _by_row(x, weight, None, rank=rank, centred=False, eps=eps)
    return y
