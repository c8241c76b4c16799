"""A convolution with a bias, a norm in evaluation, a skip and an activation: in C++, one pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..elementwise import add
from ..endings import NO_ENDING, Ending, shows_in_result
from ..norm import batch_norm
from ..tuned import Form, Tuned, always, derived
from .layer import Layer
from .table import add_bias, cpp_forms, forward, run_cpp


def apart(
    x: Array,
    filters: Array,
    bias: Array | None = None,
    norm: Sequence[Any] = (),
    skip: Any = None,
    ending: Ending = NO_ENDING,
    *,
    layer: Layer,
    eps: float = 0,
) -> Array:
    """`norm` is empty, or has the running mean and variance, the weight and the bias."""
    y = add_bias(forward(x, filters, layer=layer), bias)
    y = batch_norm(y, *norm, eps=eps) if norm else y
    return ending(y if skip is None else add(y, skip))


def _in_cpp(
    source: str,
    x: Array,
    filters: Array,
    bias: Array | None,
    norm: Any,
    skip: Any,
    ending: Ending,
    *,
    layer: Layer,
    eps: float,
) -> Any:
    """As native/epilogue.h takes it."""
    zeros = jnp.zeros(layer.y[3], jnp.promote_types(x.dtype, jnp.float32))
    mean, variance, weight, shift = norm or [None] * 4
    centre = (zeros if mean is None else mean.astype(zeros.dtype)) - (0 if bias is None else bias)
    scale = zeros + 1 if variance is None else lax.rsqrt(variance.astype(zeros.dtype) + eps)
    rows = centre, scale if weight is None else scale * weight, zeros if shift is None else zeros + shift
    arrays = x, filters, *rows, ending.settings(x), *([] if skip is None else [skip])
    kernel = "conv2d" if source == "conv" else f"{source}_conv2d"
    return run_cpp(source, kernel, 0, *arrays, layer=layer, ending=ending.kind)


def _forms(source: str, when: Callable[[Layer], bool], halves: Callable[[Layer], bool] | None) -> list[Form]:
    def fits(x: Array, *_: Any, layer: Layer, eps: float) -> bool:
        return x.shape == layer.x and when(layer)

    return cpp_forms(source, partial(_in_cpp, source), fits, halves)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> Any:
    """The gradients of a norm and of most activations need a value in between, so they run apart."""
    norm, skip, ending = primals[3:]
    if norm or skip is not None or not shows_in_result(ending.kind):
        return derived(apart, primals, tangents, **options)
    y = finished(*primals, **options)
    return y, jax.jvp(ending, (y,), derived(apart, primals[:3], tangents[:3], **options)[1:])[1]


# It takes every operand of `apart`. A skip must have the shape and dtype of the result.
finished = Tuned(
    "finished_conv2d",
    apart,
    *_forms("winograd", Layer.suits_cpp_winograd, None),
    *_forms("grouped", Layer.suits_cpp_groups, always),
    *_forms(
        "conv",
        lambda layer: layer.suits_cpp_direct() and not layer.has_few_outputs(),
        Layer.is_one_wide_product,
    ),
    Form("cpu", apart),
)
finished.rule(_jvp)
