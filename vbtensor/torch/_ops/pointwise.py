"""Arithmetic and functions of each element."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import jax.scipy.special as jsp

import vbtensor as vb

from ...core.dtypes import COMPLEX, INEXACT
from ...kernels import special
from .._core.calls import (
    Number,
    Operand,
    converted,
    number,
    of_jax,
    operand,
    pointwise,
    public,
    result_dtype,
    unary,
)
from .._core.making import filled
from .._core.state import State

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "addcdiv", "addcmul", "angle", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "clamp",
    "clamp_max", "clamp_min", "clip", "complex", "conj_physical", "copysign", "cos", "cosh", "deg2rad",
    "digamma", "div", "divide", "erf", "erfc", "erfinv", "exp", "exp2", "expm1", "fix", "float_power",
    "floor", "floor_divide", "fmax", "fmin", "fmod", "frac", "gcd", "heaviside", "hypot", "i0", "igamma",
    "igammac", "lcm", "ldexp", "lerp", "lgamma", "log", "log10", "log1p", "log2", "logaddexp", "logaddexp2",
    "logit", "maximum", "minimum", "mul", "multiply", "mvlgamma", "nan_to_num", "neg", "negative",
    "nextafter", "polar", "polygamma", "positive", "pow", "rad2deg", "reciprocal", "relu", "remainder",
    "round", "rsqrt", "rsub", "sgn", "sigmoid", "sign", "sin", "sinc", "sinh", "sqrt", "square", "sub",
    "subtract", "tan", "tanh", "true_divide", "trunc", "xlogy",
]  # fmt: skip


def _named(function: Callable[..., Tensor], name: str) -> Any:
    function.__name__ = function.__qualname__ = name
    return public(function)


def _of_one(
    name: str, function: Callable[[Any], vb.Tensor], to_float: bool = True
) -> Callable[[Tensor], Tensor]:
    return _named(lambda input: unary(function, input, to_float=to_float), name)  # type: ignore[no-any-return]


def _of_two(
    name: str, function: Callable[[Any, Any], vb.Tensor], to_float: bool = False
) -> Callable[[Operand, Operand], Tensor]:
    return _named(lambda input, other: pointwise(function, input, other, to_float=to_float), name)  # type: ignore[no-any-return]


def _rounding(function: Callable[[Any], vb.Tensor]) -> Callable[[Tensor], Tensor]:
    return _of_one(function.__name__, lambda x: function(x) if x.dtype in INEXACT else x, False)


acos = arccos = _of_one("acos", vb.acos)
acosh = arccosh = _of_one("acosh", vb.acosh)
asin = arcsin = _of_one("asin", vb.asin)
asinh = arcsinh = _of_one("asinh", vb.asinh)
atan = arctan = _of_one("atan", vb.atan)
atanh = arctanh = _of_one("atanh", vb.atanh)
angle = _of_one("angle", vb.angle)
cos = _of_one("cos", vb.cos)
cosh = _of_one("cosh", vb.cosh)
deg2rad = _of_one("deg2rad", lambda x: x * (math.pi / 180))
digamma = _of_one("digamma", vb.digamma)
erf = _of_one("erf", vb.erf)
erfc = _of_one("erfc", vb.erfc)
erfinv = _of_one("erfinv", vb.erfinv)
exp = _of_one("exp", vb.exp)
exp2 = _of_one("exp2", lambda x: vb.pow(2.0, x))
expm1 = _of_one("expm1", vb.expm1)
i0 = _of_one("i0", of_jax(special.i0))
lgamma = _of_one("lgamma", vb.lgamma)
log = _of_one("log", vb.log)
log10 = _of_one("log10", vb.log10)
log1p = _of_one("log1p", vb.log1p)
log2 = _of_one("log2", vb.log2)
rad2deg = _of_one("rad2deg", lambda x: x * (180 / math.pi))
reciprocal = _of_one("reciprocal", vb.reciprocal)
rsqrt = _of_one("rsqrt", vb.rsqrt)
sigmoid = _of_one("sigmoid", vb.sigmoid)
sin = _of_one("sin", vb.sin)
sinc = _of_one("sinc", of_jax(jnp.sinc))
sinh = _of_one("sinh", vb.sinh)
sqrt = _of_one("sqrt", vb.sqrt)
tan = _of_one("tan", vb.tan)
tanh = _of_one("tanh", vb.tanh)

abs = absolute = _of_one("abs", vb.abs, False)
bitwise_not = _of_one("bitwise_not", vb.bitwise_invert, False)
conj_physical = _of_one("conj_physical", vb.conj, False)
frac = _of_one("frac", lambda x: x - vb.trunc(x), False)
neg = negative = _of_one("neg", vb.negative, False)
relu = _of_one("relu", vb.relu, False)
sgn = _of_one("sgn", lambda x: x if x.dtype.kind == "b" else vb.sign(x), False)
sign = _of_one("sign", lambda x: x if x.dtype.kind == "b" else vb.where(vb.isnan(x), 0, vb.sign(x)), False)
square = _of_one("square", vb.square, False)
ceil, floor = _rounding(vb.ceil), _rounding(vb.floor)
trunc = fix = _rounding(vb.trunc)

atan2 = arctan2 = _of_two("atan2", vb.atan2, True)
bitwise_and = _of_two("bitwise_and", vb.bitwise_and)
bitwise_left_shift = _of_two("bitwise_left_shift", vb.bitwise_left_shift)
bitwise_or = _of_two("bitwise_or", vb.bitwise_or)
bitwise_right_shift = _of_two("bitwise_right_shift", vb.bitwise_right_shift)
bitwise_xor = _of_two("bitwise_xor", vb.bitwise_xor)
copysign = _of_two("copysign", vb.copysign, True)
floor_divide = _of_two("floor_divide", vb.floor_divide)
fmax = _of_two("fmax", lambda a, b: vb.where(vb.isnan(b) | (a >= b), a, b))
fmin = _of_two("fmin", lambda a, b: vb.where(vb.isnan(b) | (a <= b), a, b))
gcd = _of_two("gcd", of_jax(jnp.gcd))
heaviside = _named(
    lambda input, values: pointwise(lambda x, at_0: vb.where(x == 0, at_0, vb.heaviside(x)), input, values),
    "heaviside",
)
hypot = _of_two("hypot", vb.hypot, True)
igamma = _of_two("igamma", of_jax(jsp.gammainc), True)
igammac = _of_two("igammac", of_jax(jsp.gammaincc), True)
lcm = _of_two("lcm", of_jax(jnp.lcm))
ldexp = _of_two("ldexp", lambda a, b: a * vb.pow(2.0, b), True)
logaddexp = _of_two("logaddexp", vb.logaddexp, True)
logaddexp2 = _of_two("logaddexp2", of_jax(jnp.logaddexp2), True)
maximum = _of_two("maximum", vb.maximum)
minimum = _of_two("minimum", vb.minimum)
mul = multiply = _of_two("mul", vb.multiply)
nextafter = _of_two("nextafter", vb.nextafter)
remainder = _of_two("remainder", vb.remainder)
true_divide = _of_two("true_divide", vb.divide, True)
xlogy = _of_two("xlogy", vb.xlogy, True)


def _scaled(
    function: Callable[[Any, Any], vb.Tensor], a: Any, b: Any, more: tuple[Any, ...], alpha: Any
) -> Tensor:
    if more:  # the old order: add(x, alpha, y)
        alpha, (b,) = b, more
    if type(alpha) is int and alpha == 1:
        return pointwise(function, a, b)
    alpha = number(alpha)
    if isinstance(alpha, float) and result_dtype(operand(a), operand(b)) not in INEXACT:
        raise RuntimeError("For integral input tensors, argument alpha must not be a floating point number.")
    return pointwise(lambda x, y: function(x, y * alpha), a, b)


@public
def add(input: Operand, other: Operand, *more: Tensor, alpha: Number = 1) -> Tensor:
    return _scaled(vb.add, input, other, more, alpha)


@public
def sub(input: Operand, other: Operand, *more: Tensor, alpha: Number = 1) -> Tensor:
    return _scaled(vb.subtract, input, other, more, alpha)


@public
def rsub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    return _scaled(vb.subtract, other, input, (), alpha)


def _truncated(a: Any, b: Any) -> vb.Tensor:
    if (a if hasattr(a, "dtype") else b).dtype in INEXACT:
        return vb.trunc(vb.divide(a, b))
    return vb.floor_divide(a - _fmod(a, b), b)


def _fmod(a: Any, b: Any) -> vb.Tensor:
    if (a if hasattr(a, "dtype") else b).dtype not in INEXACT:
        vb.remainder(a, b)  # which refuses a divisor of 0
    return of_jax(jnp.fmod)(a, b)


@public
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode not in (None, "floor", "trunc"):
        raise RuntimeError(f"div: rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}.")
    if rounding_mode is None:
        return pointwise(vb.divide, input, other, to_float=True)
    return pointwise(vb.floor_divide if rounding_mode == "floor" else _truncated, input, other)


subtract, divide, fmod = sub, div, _of_two("fmod", _fmod)


@public
def pow(input: Operand, exponent: Operand) -> Tensor:
    exponent = operand(exponent)
    if isinstance(input, State) and type(exponent) in (int, float) and input._t.dtype in INEXACT:
        if exponent in (0.5, -0.5):
            return sqrt(input) if exponent == 0.5 else rsqrt(input)
        return unary(vb.pow, input, int(exponent) if exponent in range(-4, 5) else float(exponent))
    return pointwise(vb.pow, input, exponent)


@public
def float_power(input: Operand, exponent: Operand) -> Tensor:
    dtype = vb.complex128 if result_dtype(operand(input), operand(exponent)) in COMPLEX else vb.float64
    return pow(*(unary(converted, x, dtype) if isinstance(x, State) else x for x in (input, exponent)))


@public
def positive(input: Tensor) -> Tensor:
    return input


@public
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    return unary(lambda x: vb.round(x, decimals) if x.dtype in INEXACT else x, input)


@public
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    for bound in min, max:
        if type(bound) is int and input._t.dtype.kind in "iu":
            filled((), bound, input._t.dtype)  # which refuses one that does not fit
    return pointwise(vb.clip, input, min, max)


@public
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min)


@public
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, None, max)


clip = clamp


@public
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    return pointwise(vb.lerp, input, end, weight)


def _with_value(first: Any, second: Any, more: tuple[Any, ...], value: Any) -> tuple[Any, Any, Any]:
    """The old order has the value first."""
    return (second, *more, number(first)) if more else (first, second, number(value))


@public
def addcmul(input: Tensor, tensor1: Any, tensor2: Tensor, *more: Tensor, value: Number = 1) -> Tensor:
    *factors, value = _with_value(tensor1, tensor2, more, value)
    return pointwise(lambda x, a, b: x + value * a * b, input, *factors)


@public
def addcdiv(input: Tensor, tensor1: Any, tensor2: Tensor, *more: Tensor, value: Number = 1) -> Tensor:
    *factors, value = _with_value(tensor1, tensor2, more, value)
    return pointwise(lambda x, a, b: x + value * a / b, input, *factors)


@public
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return unary(lambda x: vb.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf), input)


@public
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    inside = input if eps is None else clamp(input, eps, 1 - eps)
    return unary(lambda p: vb.log(p / (1 - p)), inside, to_float=True)


@public
def polygamma(n: int, input: Tensor) -> Tensor:
    return unary(of_jax(special.polygamma, n=n), input, to_float=True)


@public
def mvlgamma(input: Tensor, p: int) -> Tensor:
    return builtins.sum(
        (lgamma(input - i / 2) for i in range(1, p)), lgamma(input) + p * (p - 1) / 4 * math.log(math.pi)
    )


@public
def complex(real: Tensor, imag: Tensor) -> Tensor:
    return pointwise(vb.complex, real, imag)


@public
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    return pointwise(vb.polar, abs, angle)
