"""A linear layer in C++ (`native/product.cc`): a product, a bias and an activation, with gradients."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import native
from .endings import Ending, ended, shows_in_result
from .precision import at_least_float32
from .tuned import Form
from .two_passes import two_passes


def is_worth_packing(rows: int, depth: int, columns: int) -> bool:
    """A few rows do not repay it, and XLA fuses a small product with the ops around it."""
    return min(rows, depth, columns) >= 8 and rows * depth * columns >= 2**20


def product(a: Array, b: Array, transposed: tuple[bool, bool] = (False, False)) -> Array:
    """Of two matrices. It has no derivative."""
    result = jax.ShapeDtypeStruct((a.shape[transposed[0]], b.shape[not transposed[1]]), a.dtype)
    y: Array = native.call("product", "product", result, a, b, transposed=transposed)
    return y


def column_sums(grad: Array) -> Array:
    """Of a matrix. It has no derivative."""
    working = jnp.promote_types(grad.dtype, jnp.float32)
    result, settings = jax.ShapeDtypeStruct(grad.shape[1:], working), jnp.zeros(2, working)
    sums: Array = native.call("product", "dense_backward", result, grad, grad, settings, ending=0)
    return sums


def suits(x: Array, weight: Array, bias: Array | None, ending: Ending, *, transposed: bool) -> bool:
    is_alike = x.dtype == weight.dtype or (x.dtype, weight.dtype) == (jnp.float32, jnp.bfloat16)
    if x.ndim < 2 or weight.ndim != 2 or not is_alike or not jnp.issubdtype(x.dtype, jnp.floating):
        return False
    depth, columns = weight.shape[:: -1 if transposed else 1]
    exact = x.shape[-1] == depth and (bias is None or (bias.shape, bias.dtype) == ((columns,), x.dtype))
    rows = math.prod(x.shape[:-1])
    is_worth_streaming = rows < 8 and min(depth, columns) >= 64 and depth * columns >= 2**16
    return exact and (is_worth_streaming or is_worth_packing(rows, depth, columns))


def run(x: Array, weight: Array, bias: Array | None, ending: Ending, *, transposed: bool) -> Array:
    bias = jnp.zeros(weight.shape[not transposed], x.dtype) if bias is None else bias
    operands = x.reshape(-1, x.shape[-1]), weight, bias, ending.settings(x)
    y: Array = _dense(*operands, ending=ending.kind, transposed=transposed, keeps=False)[0]
    return y.reshape(*x.shape[:-1], len(bias))


def _plain(
    x: Array, weight: Array, bias: Array, settings: Array, *, ending: int, transposed: bool, keeps: bool
) -> list[Array]:
    """The result, and to keep, what the activation's gradient is told from."""
    z = x @ (weight.T if transposed else weight) + bias
    y = ended(z, settings, ending)
    return [y, y if shows_in_result(ending) else z] if keeps and ending else [y]


def _forward(
    x: Array, weight: Array, bias: Array, settings: Array, *, ending: int, transposed: bool, keeps: bool
) -> Any:
    arrays = x, weight, at_least_float32(bias), settings
    y = jax.ShapeDtypeStruct((len(x), len(bias)), x.dtype)
    results = [y, y] if keeps and not shows_in_result(ending) else [y]
    found = native.call("product", "dense", results, *arrays, ending=ending, transposed=(False, transposed))
    return [found[0], found[-1]] if keeps and ending else list(found)


def _backward(
    x: Array,
    weight: Array,
    bias: Array,
    settings: Array,
    *rest: Array,
    ending: int,
    transposed: bool,
    **_: bool,
) -> list[Array]:
    """In separate calls, so that XLA drops the gradients that no one needs."""
    grad = rest[-1]
    if ending:
        d_bias, grad = native.call(
            "product",
            "dense_backward",
            [at_least_float32(bias), grad],
            *rest,
            settings,
            ending=ending,
            overwrite={1: 1},
        )
    else:
        d_bias = column_sums(grad)
    d_weight = product(*((grad, x) if transposed else (x, grad)), (True, False))
    return [product(grad, weight, (False, not transposed)), d_weight, d_bias]


_dense = two_passes(
    "dense",
    _plain,
    Form("cpu", _forward, source="product", widens=True, halves=True, reads_half=1),
    _backward,
    inputs=3,
    fixed=1,
)
