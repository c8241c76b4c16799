"""A linear layer and a cross-entropy, some rows at a time, so that the logits are never held whole."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .linalg import linear
from .losses import cross_entropy, label_count
from .precision import at_least_float32

# Each part reads the whole weight again, which fewer rows would not repay.
_LEAST_ROWS, _MOST_LOGITS = 256, 2**23


def linear_cross_entropy(
    x: Array,
    weight: Array,
    bias: Array | None,
    labels: Array,
    *,
    transposed: bool,
    ignore_index: int,
    reduction: str,
) -> Array:
    rows, classes = labels.size, weight.shape[not transposed]
    count = max(-(-rows // max(_LEAST_ROWS, _MOST_LOGITS // classes)), 1)

    def in_parts(array: Array) -> Array:
        """A part has every `count`-th row, and so some from each device that shares the batch."""
        array = jnp.pad(array, [(0, -rows % count)] + [(0, 0)] * (array.ndim - 1))
        return array.reshape(len(array) // count, count, *array.shape[1:]).swapaxes(0, 1)

    parts = in_parts(x.reshape(rows, x.shape[-1])), in_parts(labels.ravel()), in_parts(jnp.ones(rows, bool))
    if reduction == "none":
        each: Array = lax.map(
            jax.checkpoint(partial(_of_part, transposed, ignore_index, weight, bias)), parts
        )
        return each.T.ravel()[:rows].reshape(labels.shape)
    total: Array = _total(transposed, ignore_index, weight, bias, *parts)
    divisor = jnp.maximum(label_count(labels, None, ignore_index=ignore_index), 1)
    return total if reduction == "sum" else total / divisor


def _losses(ignore_index: int, logits: Array, labels: Array, is_real: Array) -> Array:
    each = cross_entropy(
        at_least_float32(logits), labels, None, None, ignore_index=ignore_index, reduction="none"
    )
    return jnp.where(is_real, each, 0)


def _of_part(transposed: bool, ignore_index: int, weight: Array, bias: Array | None, part: Any) -> Array:
    return _losses(ignore_index, linear(part[0], weight, bias, transposed=transposed), *part[1:])


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _total(transposed: bool, ignore_index: int, weight: Array, bias: Array | None, *parts: Array) -> Any:
    return lax.map(partial(_of_part, transposed, ignore_index, weight, bias), parts).sum()


@partial(_total.defjvp, symbolic_zeros=True)
def _total_jvp(transposed: bool, ignore_index: int, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The gradients are taken while each part's logits are there, so that none is computed twice."""
    weight, bias, *parts = primals
    moves = [each is not None and type(each) is not jax.custom_derivatives.SymbolicZero for each in tangents]

    def add_part(sums: dict[int, Array], part: Any) -> Any:
        x, *rest = part
        measure = jax.value_and_grad(lambda logits: _losses(ignore_index, logits, *rest).sum())
        total, d = measure(linear(x, weight, bias, transposed=transposed))
        a, b = (d, x) if transposed else (x, d)
        shares = lambda: linear(a.T, b, None), lambda: d.sum(0)
        d_x = linear(d, weight, None, transposed=not transposed)
        return {i: sums[i] + shares[i]() for i in sums}, (total, d_x)

    start = {i: at_least_float32(jnp.zeros_like(primals[i])) for i in (0, 1) if moves[i]}
    sums, (totals, d_x) = lax.scan(add_part, start, parts)
    gradients = sums | ({2: at_least_float32(d_x)} if moves[2] else {})
    return totals.sum(), sum((d * at_least_float32(tangents[i])).sum() for i, d in gradients.items())
