"""The norms in C++ (`native/norm.cc`, `native/layer_norm.cc`), which work in float32."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .. import native
from ..endings import Ending, ended
from ..tuned import Form
from ..two_passes import two_passes
from . import plain


def suits(x: Array, *others: Any, **_: object) -> bool:
    """The C++ makes tables for each sample, which a few rows would not repay."""
    return _is_large(x) and (len(x) == 1 or x.shape[1] >= 16)


def _is_large(x: Array) -> bool:
    """XLA fuses a small norm with the ops around it."""
    return x.dtype in (jnp.float32, jnp.bfloat16) and x.size >= 2**13


def measure(x: Array, *, groups: int, eps: float) -> Array:
    result = jax.ShapeDtypeStruct((6, len(x), groups), jnp.float32)
    found: Array = native.call("norm", "moments", result, x, eps=eps)
    return found


def _filled(x: Array, weight: Array | None, bias: Array | None) -> list[Array]:
    return [
        jnp.full(x.shape[-1], default, jnp.float32) if given is None else given.astype(jnp.float32).ravel()
        for given, default in ((weight, 1), (bias, 0))
    ]


def by_channel(
    x: Array, own: Array, weight: Array | None, bias: Array | None, skip: Array | None, ending: Ending
) -> Array:
    run, added = (_by_channel, []) if skip is None else (_with_skip, [skip])
    y: Array = run(x, *_filled(x, weight, bias), *added, own, ending.settings(x), ending=ending.kind)[0]
    return y


def _plain(x: Array, weight: Array, bias: Array, *rest: Array, ending: int) -> list[Array]:
    *skip, own, settings = rest
    y = plain.by_channel(x.astype(jnp.float32), own, weight, bias)
    return [ended(sum(skip, y), settings, ending).astype(x.dtype)]


def _forward(x: Array, weight: Array, bias: Array, *rest: Array, ending: int) -> Any:
    *skip, own, settings = rest
    return native.call("norm", "normalise", [x], x, own, weight, bias, settings, *skip, ending=ending)


def _backward(x: Array, weight: Array, bias: Array, *rest: Array, ending: int) -> Any:
    *skip, own, settings, grad = rest
    operands, results = [x, own, weight, bias, settings, *skip, grad], [x, weight, bias, *skip]
    return native.call("norm", "normalise_backward", results, *operands, ending=ending)


_FORM = Form("cpu", _forward, source="norm", widens=True, halves=True)
_by_channel = two_passes("normalise", _plain, _FORM, _backward, inputs=3, fixed=2)
_with_skip = two_passes("normalise_add", _plain, _FORM, _backward, inputs=4, fixed=2)


def suits_rows(x: Array, *others: Any, rank: int, **_: object) -> bool:
    """XLA sums a wide row in several launches, so even one is worth the call."""
    width = math.prod(x.shape[-rank:])
    return (_is_large(x) and width >= 16) or (x.dtype == jnp.float32 and width >= 256)


def by_row(x: Array, weight: Array | None, bias: Array | None, *, rank: int, **options: Any) -> Array:
    rows = x.reshape(-1, math.prod(x.shape[-rank:]))
    y: Array = _by_row(rows, *_filled(rows, weight, bias), **options)[0]
    return y.reshape(x.shape)


def _plain_rows(x: Array, weight: Array, bias: Array, *, centred: bool, eps: float) -> list[Array]:
    """Only the C++ reads the moments that it keeps."""
    y = plain.by_row(x, weight, bias, rank=1, centred=centred, eps=eps)
    return [y, jnp.zeros((len(x), 6), x.dtype)]


def _forward_rows(x: Array, weight: Array, bias: Array, **options: Any) -> Any:
    kept = jax.ShapeDtypeStruct((len(x), 6), x.dtype)
    return native.call("layer_norm", "layer_norm", [x, kept], x, weight, bias, **options)


def _backward_rows(x: Array, weight: Array, bias: Array, kept: Array, grad: Array, **options: Any) -> Any:
    return native.call(
        "layer_norm", "layer_norm_backward", [x, weight, bias], x, weight, kept, grad, **options
    )


_by_row = two_passes(
    "layer_norm", _plain_rows, Form("cpu", _forward_rows, source="layer_norm"), _backward_rows, inputs=3
)
