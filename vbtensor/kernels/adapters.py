"""A linear layer with a low-rank adapter beside it. The C++ adds one product onto the other in place."""

import math
from typing import Any

import jax
from jax import Array

from . import dense, native
from .linalg import linear
from .tuned import Form, Tuned
from .two_passes import two_passes


def adapted_linear(
    x: Array, weight: Array, bias: Array | None, down: Array, up: Array, *, scale: float
) -> Any:
    """linear(x, weight, bias) + x @ down @ up * scale, with the second term in the adapter's dtype."""
    y = _adapted(x, weight, down, up, scale=scale)
    return y if bias is None else y + bias


def _plain(x: Array, weight: Array, down: Array, up: Array, *, scale: float) -> list[Array]:
    low = linear(x.astype(down.dtype), down, None) * scale
    return [(linear(x, weight, None) + linear(low, up, None)).astype(x.dtype), low]


def _forward(x: Array, weight: Array, down: Array, up: Array, *, scale: float) -> Any:
    results = [jax.ShapeDtypeStruct((len(x), each.shape[1]), x.dtype) for each in (up, down)]
    return native.call("product", "adapted", results, x, weight, down, up, scale=scale)


def _backward(
    x: Array, weight: Array, down: Array, up: Array, low: Array, grad: Array, *, scale: float
) -> Any:
    operands = x, weight, down, up, low, grad
    d_x, *others = native.call("product", "adapted_backward", [x, down, up], *operands, scale=scale)
    return [d_x, dense.product(x, grad, (True, False)), *others]  # XLA drops that of a frozen weight


_passes = two_passes("adapted", _plain, Form("cpu", _forward, source="product"), _backward, inputs=4)


def _suits_cpp(x: Array, weight: Array, down: Array, up: Array, *, scale: float) -> bool:
    """In half precision the layer's own product is quicker apart."""
    is_alike = x.dtype == weight.dtype == down.dtype == up.dtype
    return is_alike and dense.is_worth_packing(math.prod(x.shape[:-1]), *weight.shape)


def _in_cpp(x: Array, *weights: Array, scale: float) -> Any:
    return _passes(x.reshape(-1, x.shape[-1]), *weights, scale=scale)[0].reshape(*x.shape[:-1], -1)


_adapted = Tuned(
    "adapted_linear",
    lambda *arrays, scale: _plain(*arrays, scale=scale)[0],
    Form("cpu", _in_cpp, _suits_cpp, "product", whole=True),
)
