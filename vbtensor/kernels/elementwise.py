"""Elementwise kernels whose value or gradient differs from `jnp`'s. Subgradients are PyTorch's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..core.dtypes import NOT_REAL
from ..core.op import takes_complex
from ..core.rewrites import commutes
from .precision import at_least_float32, halves_in_float32, rounded_once


@takes_complex
def astype(x: Array, *, dtype: jnp.dtype) -> Array:
    if jnp.iscomplexobj(x) and dtype.kind != "c":
        if dtype.kind != "b":
            raise TypeError(
                f"{dtype} has no room for an imaginary part, and most layers are real. {NOT_REAL}"
            )
        return x != 0
    return jnp.asarray(x).astype(dtype)


@commutes
@takes_complex
@halves_in_float32
def add(a: Array, b: Array) -> Array:
    return jnp.add(a, b)


@takes_complex
@halves_in_float32
def subtract(a: Array, b: Array) -> Array:
    return jnp.subtract(a, b)


@commutes
@takes_complex
@halves_in_float32
def multiply(a: Array, b: Array) -> Array:
    return jnp.multiply(a, b)


@jax.custom_jvp
def _divide(a: Array, b: Array) -> Array:
    # XLA multiplies by the reciprocal of a constant or broadcast divisor, which makes 41 / 41 less than 1.
    # It cannot when the divisor seems to depend on `a`.
    return a / jnp.where(jnp.isnan(a), a, b)


_divide.defjvps(  # JAX's own rule squares b, which overflows long before the gradient does
    lambda tangent, _, a, b: tangent / b,
    lambda tangent, y, a, b: -(tangent / b) * y,
)


@takes_complex
@rounded_once
def divide(a: Array, b: Array) -> Array:
    return _divide(*jnp.broadcast_arrays(a, b))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _winner(beats: Any, a: Array, b: Array) -> Array:
    # On a CPU, jax 0.10 loses a NaN when it fuses `jnp.maximum` into a large sum.
    return jnp.where(beats(a, b) | jnp.isnan(a), a, b)


@_winner.defjvp
def _winner_jvp(beats: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """It selects where JAX multiplies by a mask, so the loser gets 0 even from an infinite gradient."""
    (a, b), (da, db) = primals, tangents
    shared = jnp.where(beats(a, b), da, jnp.where(beats(b, a), db, (da + db) * 0.5))
    return _winner(beats, a, b), shared


def _promoted(*arrays: Array) -> list[Array]:
    return jnp.broadcast_arrays(*(jnp.asarray(x, jnp.result_type(*arrays)) for x in arrays))


@halves_in_float32
def maximum(a: Array, b: Array) -> Array:
    return _winner(jnp.greater, *_promoted(a, b))


@halves_in_float32
def minimum(a: Array, b: Array) -> Array:
    return _winner(jnp.less, *_promoted(a, b))


@takes_complex
def broadcast_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(at_least_float32(x), shape).astype(x.dtype)


@takes_complex
@halves_in_float32
def pow(base: Array, exponent: Array) -> Array:
    # 0 ** 0 is 1 either way, but with a base of 1 its gradients are 0 instead of NaN.
    base, exponent = (jnp.asarray(x, jnp.result_type(base, exponent)) for x in (base, exponent))
    return jnp.power(jnp.where((base == 0) & (exponent == 0), 1, base), exponent)


@takes_complex
@halves_in_float32
def integer_pow(base: Array, *, exponent: int) -> Array:
    return jnp.power(base, exponent)


@takes_complex
def reciprocal(x: Array) -> Array:
    return divide(jnp.ones_like(x), x)


# JAX derives these gradients from the rounded result: for tanh in bfloat16, that can be 9% off.
exp, sqrt, sin, cos, tanh, log1p = map(
    rounded_once, (jnp.exp, jnp.sqrt, jnp.sin, jnp.cos, jnp.tanh, jnp.log1p)
)


@takes_complex
@rounded_once
def rsqrt(x: Array) -> Array:
    return 1 / jnp.sqrt(x)


def _erf(x: Array) -> Array:
    """jax 0.10.0's stops just short of 1, which GELU would multiply by a huge x."""
    return jnp.where(jnp.abs(x) > 6, jnp.sign(x), lax.erf(x))


@rounded_once
def erf(x: Array) -> Array:
    return lax.erf(x)


@jax.custom_jvp
def _expm1(x: Array) -> Array:
    return jnp.expm1(x)


_expm1.defjvps(lambda tangent, _, x: tangent * jnp.exp(x))  # JAX's expm1(x) + 1 is 0 below about -17


@takes_complex
@rounded_once
def expm1(x: Array) -> Array:
    return _expm1(x)


@takes_complex
@jax.custom_jvp
def abs(x: Array) -> Array:
    return jnp.abs(x)


abs.defjvps(lambda tangent, _, x: jnp.real(tangent * jnp.conj(sign(x))))


@takes_complex
def sign(x: Array) -> Array:
    """JAX gives the sign of a complex number no derivative."""
    if not jnp.iscomplexobj(x):
        return jnp.sign(x)
    return jnp.where(x == 0, 0, x / jnp.abs(jnp.where(x == 0, 1, x)))


@halves_in_float32
def clip(x: Array, low: Array | None, high: Array | None) -> Array:
    """A value on a bound keeps its whole gradient, where `jnp.clip` halves it."""
    if low is not None:
        x = jnp.where((x < low) | jnp.isnan(low), low, x)
    if high is not None:
        x = jnp.where((x > high) | jnp.isnan(high), high, x)
    return x


@takes_complex
def where(condition: Array, a: Array, b: Array) -> Array:
    return halves_in_float32(lambda yes, no: jnp.where(condition, yes, no))(a, b)


@takes_complex
def round(x: Array, *, decimals: int) -> Array:
    """A number that overflows when its decimals are shifted up has none."""
    y = jnp.round(x, decimals)
    return jnp.where(jnp.isfinite(y), y, x) if decimals > 0 else y


def heaviside(x: Array) -> Array:
    return jnp.asarray(x > 0).astype(jnp.result_type(x))


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)  # not `maximum`: see `_winner`


# The mask comes from the output, which the next layer keeps anyway, so the input need not be stored.
relu.defjvps(lambda tangent, y, _: jnp.where(y <= 0, 0, tangent))


@rounded_once
def leaky_relu(x: Array, slope: Array) -> Array:
    return jnp.where(x > 0, x, slope * x)


@rounded_once
def elu(x: Array, alpha: Array) -> Array:
    # The inner `where` keeps exp(x) from overflowing into the gradient of the branch not taken.
    return jnp.where(x > 0, x, alpha * _expm1(jnp.where(x > 0, 0, x)))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _gated(gate: Callable[[Array], Array], far: float, x: Array) -> Array:
    """x * gate(x), for a gate that is exactly 0 or 1 beyond `far`."""
    return x * gate(jnp.clip(x, -far, far))


@_gated.defjvp
def _gated_jvp(
    gate: Callable[[Array], Array], far: float, primals: Any, tangents: Any
) -> tuple[Array, Array]:
    """Autodiff would multiply the gradient by a huge x before it multiplies by the gate's slope of 0."""
    near = jnp.clip(primals[0], -far, far)
    share, growth = jax.jvp(gate, (near,), (near,))
    return primals[0] * share, tangents[0] * (share + growth)


@rounded_once
def gelu(x: Array, *, approximate: bool) -> Array:
    if not approximate:
        return _gated(lambda x: 0.5 * (1 + _erf(x * math.sqrt(0.5))), 40, x)
    return _gated(lambda x: 0.5 * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), 20, x)


@takes_complex
@rounded_once
def sigmoid(x: Array) -> Array:
    return lax.logistic(x)


@rounded_once
def swish(x: Array) -> Array:
    return _gated(lax.logistic, 800, x)


@jax.custom_jvp
def log1p_exp(x: Array) -> Array:
    """log(1 + exp(x)), whose stable formula has a kink at 0 that its derivative must not inherit."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


log1p_exp.defjvps(lambda tangent, _, x: tangent * lax.logistic(x))


@jax.custom_jvp
def _softplus(x: Array, beta: Array) -> Array:
    # From 40 on the result rounds to x, and the product may overflow.
    return jnp.where(beta * x > 40, x, log1p_exp(beta * x) / beta)


_softplus.defjvps(
    lambda tangent, _, x, beta: tangent * lax.logistic(beta * x),
    lambda tangent, y, x, beta: tangent * (x * lax.logistic(beta * x) - y) / beta,
)


@rounded_once
def softplus(x: Array, beta: Array) -> Array:
    return _softplus(x, beta)
