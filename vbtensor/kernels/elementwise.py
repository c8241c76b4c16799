"""Elementwise kernels whose value or gradient differs from `jnp`'s. Subgradients are PyTorch's."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from .precision import rounded_once


def astype(x: Array, *, dtype: jnp.dtype) -> Array:
    return jnp.asarray(x).astype(dtype)


def pow(base: Array, exponent: Array) -> Array:
    # 0 ** 0 is 1 either way, but with a base of 1 its gradients are 0 instead of NaN.
    base, exponent = (jnp.asarray(x, jnp.result_type(base, exponent)) for x in (base, exponent))
    return jnp.power(jnp.where((base == 0) & (exponent == 0), 1, base), exponent)


def integer_pow(base: Array, *, exponent: int) -> Array:
    return jnp.power(base, exponent)


def reciprocal(x: Array) -> Array:
    return jnp.true_divide(1, x)


@rounded_once
def rsqrt(x: Array) -> Array:
    return 1 / jnp.sqrt(x)


@rounded_once
def erf(x: Array) -> Array:
    return lax.erf(x)


@jax.custom_jvp
def _expm1(x: Array) -> Array:
    return jnp.expm1(x)


_expm1.defjvps(lambda tangent, _, x: tangent * jnp.exp(x))  # JAX's expm1(x) + 1 is 0 below about -17


@rounded_once
def expm1(x: Array) -> Array:
    return _expm1(x)


@jax.custom_jvp
def abs(x: Array) -> Array:
    return jnp.abs(x)


abs.defjvps(lambda tangent, _, x: tangent * jnp.sign(x))


def clip(x: Array, low: Array | None, high: Array | None) -> Array:
    """A value on a bound keeps its whole gradient, where `jnp.clip` halves it."""
    if low is not None:
        x = jnp.where((x < low) | jnp.isnan(low), low, x)
    if high is not None:
        x = jnp.where((x > high) | jnp.isnan(high), high, x)
    return x


def where(condition: Array, a: Array, b: Array) -> Array:
    return jnp.where(condition, a, b)


def heaviside(x: Array) -> Array:
    return jnp.asarray(x > 0).astype(jnp.result_type(x))


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# The mask comes from the output, which the next layer keeps anyway, so the input need not be stored.
relu.defjvps(lambda tangent, y, _: jnp.where(y <= 0, 0, tangent))


@rounded_once
def leaky_relu(x: Array, slope: Array) -> Array:
    return jnp.where(x > 0, x, slope * x)


@rounded_once
def elu(x: Array, alpha: Array) -> Array:
    # The inner `where` keeps exp(x) from overflowing into the gradient of the branch not taken.
    return jnp.where(x > 0, x, alpha * _expm1(jnp.where(x > 0, 0, x)))


@rounded_once
def gelu(x: Array, *, approximate: bool) -> Array:
    if not approximate:
        return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))
    near = jnp.clip(x, -20, 20)  # tanh is exactly 1 long before this, and the cube cannot overflow
    return 0.5 * x * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (near + 0.044715 * near**3)))


@rounded_once
def sigmoid(x: Array) -> Array:
    return lax.logistic(x)


@rounded_once
def swish(x: Array) -> Array:
    return x * lax.logistic(x)


@jax.custom_jvp
def log1p_exp(x: Array) -> Array:
    """log(1 + exp(x)), whose stable formula has a kink at 0 that its derivative must not inherit."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


log1p_exp.defjvps(lambda tangent, _, x: tangent * lax.logistic(x))


@rounded_once
def softplus(x: Array, beta: Array) -> Array:
    return log1p_exp(beta * x) / beta
