"""Matrix products."""

import math

import jax.numpy as jnp
from jax import Array

from ..core.op import takes_complex
from . import contraction, dense
from .elementwise import add
from .endings import NO_ENDING, Ending, takes_endings
from .tuned import Form, Tuned


@takes_complex
def matmul(a: Array, b: Array) -> Array:
    if b.ndim > 2:
        y: Array = contraction.batched(a, b)
        return y
    if a.ndim <= 2 or b.ndim < 2:
        return jnp.matmul(a, b)
    # As one 2-D product. On a CPU, XLA transposes both operands for the gradient of the N-D form.
    rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
    return jnp.matmul(rows, b).reshape(*a.shape[:-1], b.shape[1])


def _plain_linear(x: Array, weight: Array, bias: Array | None, ending: Ending, *, transposed: bool) -> Array:
    y = matmul(x, weight.T if transposed else weight)
    return ending(y if bias is None else add(y, bias))


_linear = Tuned(
    "linear",
    _plain_linear,
    Form("cpu", dense.run, dense.suits, "product", widens=True, halves=True, whole=True),
)


@takes_endings()
@takes_complex
def linear(
    x: Array, weight: Array, bias: Array | None, *, transposed: bool = False, ending: Ending = NO_ENDING
) -> Array:
    """A weight that is `transposed` is (out, in)."""
    y: Array = _linear(x, weight, bias, ending, transposed=transposed)
    return y


@takes_complex
def einsum(*operands: Array, subscripts: str) -> Array:
    y: Array = contraction.einsum(*operands, subscripts=subscripts)
    return y
