"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp

from ..core.dispatch import TensorLike, apply
from ..core.dtypes import COMPLEX, FLOATS
from ..kernels import adapters, linalg as kernels
from .arguments import (
    as_array,
    as_axes,
    as_int,
    autocast_operands,
    cast,
    layer_dtype,
    numpy_keywords,
    working_in,
)
from .elementwise import multiply
from .shapes import reshape

if TYPE_CHECKING:
    from ..tensors import Tensor


def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """a @ b, with NumPy's rules for vectors and stacks of matrices."""
    left, right = as_array(a, [b]), as_array(b, [a])
    if not left.ndim or not right.ndim:
        raise ValueError(
            f"matmul: cannot multiply shapes {left.shape} and {right.shape}. For a scalar, write *."
        )
    if left.shape[-1] != (inner := right.shape[max(right.ndim - 2, 0)]):
        raise ValueError(
            f"matmul: shapes {left.shape} and {right.shape} do not fit, as {left.shape[-1]} is not {inner}. "
            "Transpose or reshape one of them."
        )
    return apply(kernels.matmul, *autocast_operands(left, right))


def linear(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """x @ weight + bias, in the dtype of `weight`, which is (in, out)."""
    return checked_linear(*_fitting(x, weight, bias))


def adapted_linear(
    x: TensorLike, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float
) -> Tensor:
    """`linear(x, weight, bias) + x @ down @ up * scale`, for an adapter that fits the weight."""
    dtype = layer_dtype(weight)
    operands = working_in(dtype, *_fitting(x, weight, bias))
    return cast(apply(adapters.adapted_linear, *operands, down, up, scale=scale), dtype)  # type: ignore[no-any-return]


def _fitting(x: TensorLike, weight: TensorLike, bias: TensorLike | None) -> tuple[Any, Any, Any]:
    inputs, matrix = as_array(x, [weight]), as_array(weight, [x])
    offset = None if bias is None else as_array(bias, [weight])
    if matrix.ndim != 2 or inputs.shape[-1:] != matrix.shape[:1]:
        raise ValueError(
            f"linear: x is {inputs.shape} and the weight, which is (in, out), is {matrix.shape}. The last "
            "axis of x must have length `in`: change the layer's in_features, or flatten x first."
        )
    if offset is not None and offset.shape != matrix.shape[1:]:
        raise ValueError(f"linear: the bias is {offset.shape}, but the weight has {matrix.shape[1]} outputs.")
    return inputs, matrix, offset


def checked_linear(x: Any, weight: Any, bias: Any, **options: bool) -> Tensor:
    """`linear` for operands that fit, with the options of its kernel."""
    dtype = layer_dtype(weight)
    if dtype not in FLOATS or x.dtype in COMPLEX:
        return apply(kernels.linear, x, weight, bias, **options)
    return cast(apply(kernels.linear, *working_in(dtype, x, weight, bias), **options), dtype)  # type: ignore[no-any-return]


def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """A sum of products in Einstein's notation, such as `einsum("bij,bjk->bik", a, b)`."""
    arrays = (as_array(x, operands) for x in operands)
    return apply(kernels.einsum, *autocast_operands(*arrays), subscripts=subscripts)


def tensordot(a: TensorLike, b: TensorLike, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sum products over the last `axes` axes of a and the first of b, or over a pair of lists of axes."""
    left, right = as_array(a, [b]), as_array(b, [a])
    if not isinstance(axes, Sequence):
        count = as_int("tensordot", "axes", axes, 0)
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ValueError(f"tensordot: axes must be an int or a pair of lists, got {axes}.")
    pairs = as_axes("tensordot", axes[0], left.shape), as_axes("tensordot", axes[1], right.shape)
    return apply(jnp.tensordot, *autocast_operands(left, right), axes=pairs)


@numpy_keywords
def vecdot(a: TensorLike, b: TensorLike, axis: int = -1) -> Tensor:
    """sum(conj(a) * b) along an axis. The other axes broadcast."""
    return apply(jnp.vecdot, a, b, axis=as_int("vecdot", "axis", axis))


def outer(a: TensorLike, b: TensorLike) -> Tensor:
    """The matrix of all products a[i] * b[j], of the flattened tensors."""
    return multiply(reshape(as_array(a, [b]), -1, 1), reshape(as_array(b, [a]), -1))
