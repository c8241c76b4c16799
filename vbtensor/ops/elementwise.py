"""Arithmetic, and the commonest functions and activations. Operands broadcast as in NumPy."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from ..core.dispatch import TensorLike, apply, as_operand
from ..core.dtypes import INEXACT, INTEGERS, bool_, int64, uint32
from ..core.faults import Range
from ..kernels import elementwise as kernels, gates as gates  # it declares its fusions
from .arguments import as_array, as_int, cast, checked_indices, numpy_keywords

if TYPE_CHECKING:
    from ..tensors import Tensor

_COMPARISONS = (jnp.equal, jnp.not_equal, jnp.less, jnp.less_equal, jnp.greater, jnp.greater_equal)


def mixed(kernel: Callable[..., Any], *operands: Any) -> Tensor:
    """Apply a kernel whose Python ints take the dtype of the other operands, and so must fit it."""
    if builtins.any(isinstance(x, int | np.integer) for x in operands):
        given = [as_operand(x, operands) for x in operands]
        dtypes = [x.dtype for x in given if hasattr(x, "dtype") and x.dtype != bool_]
        operands = tuple(_fitted(kernel, x, dtypes) if type(x) is int else x for x in given)
    for operand in operands:
        if getattr(operand, "dtype", None) == uint32:
            return apply(kernel, *_beside_uint32(operands))  # type: ignore[no-any-return]
    return apply(kernel, *operands)  # type: ignore[no-any-return]


def _beside_uint32(operands: Sequence[Any]) -> list[Any]:
    """Signed integers as int64. Outside 64-bit mode JAX would promote them and uint32 to int32."""
    return [x if x is None or as_array(x).dtype.kind != "i" else cast(x, int64) for x in operands]


def _fitted(kernel: Callable[..., Any], number: int, dtypes: list[Any]) -> Any:
    if kernel is kernels.divide or builtins.any(dtype in INEXACT for dtype in dtypes):
        return float(number)
    dtype = np.result_type(*dtypes) if dtypes else int64
    if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        return np.array(number, dtype)
    if kernel in _COMPARISONS:  # it lies beyond every value, as infinity does
        return np.inf if number > 0 else -np.inf
    raise OverflowError(f"{kernel.__name__}: {number} does not fit in {dtype}. Widen the tensor with astype.")


def add(a: TensorLike, b: TensorLike) -> Tensor:
    """a + b."""
    return mixed(kernels.add, a, b)


def subtract(a: TensorLike, b: TensorLike) -> Tensor:
    """a - b."""
    return mixed(kernels.subtract, a, b)


def multiply(a: TensorLike, b: TensorLike) -> Tensor:
    """a * b."""
    return mixed(kernels.multiply, a, b)


def divide(a: TensorLike, b: TensorLike) -> Tensor:
    """a / b. Integers give floats."""
    return mixed(kernels.divide, a, b)


def floor_divide(a: TensorLike, b: TensorLike) -> Tensor:
    """a // b."""
    return mixed(jnp.floor_divide, a, _divisor("floor_divide", a, b))


def remainder(a: TensorLike, b: TensorLike) -> Tensor:
    """a % b, with the sign of b."""
    return mixed(jnp.remainder, a, _divisor("remainder", a, b))


def _is_float(x: TensorLike) -> bool:
    return not isinstance(x, int) and as_array(x).dtype in INEXACT


def _countable(x: TensorLike) -> TensorLike:
    """JAX would take a Python int, or a bool, for an int32."""
    return cast(x, int64) if isinstance(x, int) or getattr(x, "dtype", None) == bool_ else x


def _divisor(name: str, a: TensorLike, b: TensorLike) -> TensorLike:
    """XLA answers an integer division by zero with an arbitrary number."""
    if not _is_float(a) and not _is_float(b):
        nonzero = ((np.asarray(b) if isinstance(b, int) else as_array(b)) != 0).astype(np.int32)
        valid = Range(1, 2, f"{name}: integer division by {{}}.", error=ZeroDivisionError)
        checked_indices(name, "divisors", nonzero, valid)
    return b


def maximum(a: TensorLike, b: TensorLike) -> Tensor:
    """The larger of each pair. NaN wins, and a tie shares the gradient."""
    return mixed(kernels.maximum, a, b)


def minimum(a: TensorLike, b: TensorLike) -> Tensor:
    """The smaller of each pair. NaN wins, and a tie shares the gradient."""
    return mixed(kernels.minimum, a, b)


def pow(base: TensorLike, exponent: TensorLike) -> Tensor:
    """base ** exponent."""
    if not _is_float(base) and as_array(exponent).dtype in INTEGERS:
        message = "pow: an integer to the power {} is not an integer. Convert the base with .float()."
        checked_indices("pow", "exponents", exponent, Range(0, 2**31 - 1, message, error=ValueError))
    if type(exponent) is int and -4 <= exponent <= 4:  # repeated multiplication is exact and quick
        return apply(kernels.integer_pow, _countable(base), exponent=exponent)
    return mixed(kernels.pow, base, exponent)


@numpy_keywords
def clip(x: TensorLike, low: TensorLike | None = None, high: TensorLike | None = None) -> Tensor:
    """x limited to [low, high]. A value on a bound keeps its gradient."""
    if low is None and high is None:
        raise ValueError("clip: give low, high or both.")
    return mixed(kernels.clip, x, low, high)


def where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    """a where `condition` is true, and b elsewhere."""
    if (dtype := as_array(condition).dtype) != bool_:
        raise TypeError(
            f"where: the condition must be bool, got {dtype}. Write a comparison, such as x != 0."
        )
    return mixed(kernels.where, condition, a, b)


def leaky_relu(x: TensorLike, negative_slope: TensorLike = 0.01) -> Tensor:
    """x where it is positive, and `negative_slope * x` elsewhere."""
    return apply(kernels.leaky_relu, x, negative_slope)


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return apply(kernels.elu, x, alpha)


def gelu(x: TensorLike, approximate: bool | str = False) -> Tensor:
    """x times the normal distribution function of x. True or "tanh" gives the tanh approximation."""
    if approximate not in (True, False, "tanh", "none"):
        raise ValueError(f"gelu: approximate must be True or False, got {approximate!r}.")
    return apply(kernels.gelu, x, approximate=approximate in (True, "tanh"))


def softplus(x: TensorLike, beta: float = 1.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta."""
    return apply(kernels.softplus, x, beta)


def negative(x: TensorLike) -> Tensor:
    """-x."""
    return apply(jnp.negative, x)


def reciprocal(x: TensorLike) -> Tensor:
    """1 / x."""
    return apply(kernels.reciprocal, x)


def exp(x: TensorLike) -> Tensor:
    """e ** x."""
    return apply(kernels.exp, x)


def expm1(x: TensorLike) -> Tensor:
    """exp(x) - 1, accurate near 0."""
    return apply(kernels.expm1, x)


def log(x: TensorLike) -> Tensor:
    """The natural logarithm."""
    return apply(jnp.log, x)


def log1p(x: TensorLike) -> Tensor:
    """log(1 + x), accurate near 0."""
    return apply(kernels.log1p, x)


def sqrt(x: TensorLike) -> Tensor:
    """The square root."""
    return apply(kernels.sqrt, x)


def rsqrt(x: TensorLike) -> Tensor:
    """1 / sqrt(x)."""
    return apply(kernels.rsqrt, x)


def square(x: TensorLike) -> Tensor:
    """x * x."""
    return apply(jnp.square, _countable(x))


def abs(x: TensorLike) -> Tensor:
    """The absolute value. Its gradient at 0 is 0."""
    return apply(kernels.abs, x)


def sign(x: TensorLike) -> Tensor:
    """-1, 0 or 1. For a complex number, x / |x|."""
    return apply(kernels.sign, x)


def floor(x: TensorLike) -> Tensor:
    """The largest whole number not above x."""
    return apply(jnp.floor, x)


def ceil(x: TensorLike) -> Tensor:
    """The smallest whole number not below x."""
    return apply(jnp.ceil, x)


def round(x: TensorLike, decimals: int = 0) -> Tensor:
    """The nearest number with that many decimals; halves go to the even one."""
    return apply(kernels.round, x, decimals=as_int("round", "decimals", decimals))


def sin(x: TensorLike) -> Tensor:
    """The sine of x in radians."""
    return apply(kernels.sin, x)


def cos(x: TensorLike) -> Tensor:
    """The cosine of x in radians."""
    return apply(kernels.cos, x)


def tanh(x: TensorLike) -> Tensor:
    """The hyperbolic tangent."""
    return apply(kernels.tanh, x)


def erf(x: TensorLike) -> Tensor:
    """The error function."""
    return apply(kernels.erf, x)


def heaviside(x: TensorLike) -> Tensor:
    """1 where x > 0, and 0 elsewhere, NaN included."""
    return apply(kernels.heaviside, x)


def isnan(x: TensorLike) -> Tensor:
    """True where x is NaN."""
    return apply(jnp.isnan, x)


def isfinite(x: TensorLike) -> Tensor:
    """True where x is neither NaN nor infinite."""
    return apply(jnp.isfinite, x)


def relu(x: TensorLike) -> Tensor:
    """max(x, 0). Its gradient at 0 is 0."""
    return apply(kernels.relu, x)


def sigmoid(x: TensorLike) -> Tensor:
    """1 / (1 + exp(-x))."""
    return apply(kernels.sigmoid, x)


def swish(x: TensorLike) -> Tensor:
    """x * sigmoid(x), also called SiLU."""
    return apply(kernels.swish, x)


def trunc(x: TensorLike) -> Tensor:
    """The whole number nearest to x on the side of 0."""
    return apply(jnp.trunc, x)
