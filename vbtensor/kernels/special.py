"""Inverse, hyperbolic and special functions, worked out in at least float32."""

import math
from fractions import Fraction
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core.op import takes_complex
from .precision import at_least_float32, float_dtype, rounded_once
from .reductions import logsumexp

tan, asin, acos, atan = map(rounded_once, (jnp.tan, jnp.asin, jnp.acos, jnp.atan))
sinh, cosh, asinh, acosh, atanh = map(rounded_once, (jnp.sinh, jnp.cosh, jnp.asinh, jnp.acosh, jnp.atanh))
erfc = rounded_once(lax.erfc)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _log(x: Array, base: int) -> Array:
    """Exact at the powers of the base, where log(x) / log(base) may fall just short of the whole number."""
    y, info = jnp.log(x) / math.log(base), np.finfo(x.dtype)
    if jnp.iscomplexobj(x):
        return y
    least, most = (int(math.log(float(end), base) + 1e-9) for end in (info.tiny, info.max / 1.01))
    powers = np.array([float(Fraction(base) ** k) for k in range(least, most + 1)], x.dtype)
    whole = jnp.clip(jnp.round(jnp.nan_to_num(y)), least, most)
    return jnp.where(jnp.asarray(powers)[whole.astype(jnp.int32) - least] == x, whole, y)


@_log.defjvp
def _log_jvp(base: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _log(primals[0], base), tangents[0] / primals[0] / math.log(base)


@takes_complex
@rounded_once
def log2(x: Array) -> Array:
    return _log(x, 2)


@takes_complex
@rounded_once
def log10(x: Array) -> Array:
    return _log(x, 10)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _polygamma(x: Array, n: int) -> Array:
    """Derivative n + 1 of log |gamma|. XLA's series fails for a negative x, so that is reflected."""
    if n < 1:
        return jnp.where(x == 0, jnp.copysign(jnp.inf, -x), lax.digamma(x)) if n == 0 else lax.lgamma(x)
    in_cotangents = np.polynomial.Polynomial([0, np.pi])  # pi * cot(pi * x), and then its derivatives
    for _ in range(n):
        in_cotangents = in_cotangents.deriv() * np.polynomial.Polynomial([-np.pi, 0, -np.pi])
    cotangent = 1 / jnp.tan(np.pi * (x - jnp.round(x)))
    direct = lax.polygamma(jnp.asarray(n, x.dtype), jnp.where(x < 0, 1 - x, x))
    reflected = (-1) ** n * direct - jnp.polyval(in_cotangents.coef[::-1].astype(x.dtype), cotangent)
    return jnp.where(
        (x <= 0) & (x == jnp.round(x)), -((-1) ** n) * jnp.inf, jnp.where(x < 0, reflected, direct)
    )


@_polygamma.defjvp
def _polygamma_jvp(n: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _polygamma(*primals, n), tangents[0] * _polygamma(*primals, n + 1)


@rounded_once
def polygamma(x: Array, *, n: int) -> Array:
    return _polygamma(x, n)


@rounded_once
def lgamma(x: Array) -> Array:
    return _polygamma(x, -1)


@rounded_once
def digamma(x: Array) -> Array:
    return _polygamma(x, 0)


@jax.custom_jvp
def i0(x: Array) -> Array:
    return jax.scipy.special.i0(x)


i0.defjvps(lambda tangent, _, x: tangent * jax.scipy.special.i1(x))  # JAX's own slope at 0 is 1


@rounded_once
def erfinv(x: Array) -> Array:
    return lax.erf_inv(x)


@rounded_once
def atan2(y: Array, x: Array) -> Array:
    """At the origin the gradient is 0."""
    origin = (x == 0) & (y == 0)
    return jnp.where(origin, lax.stop_gradient(jnp.atan2(y, x)), jnp.atan2(y, jnp.where(origin, 1, x)))


@rounded_once
def hypot(a: Array, b: Array) -> Array:
    return _hypot(*jnp.broadcast_arrays(a, b))


@jax.custom_jvp
def _hypot(a: Array, b: Array) -> Array:
    return jnp.hypot(a, b)


_hypot.defjvps(  # JAX's goes through the larger and the smaller side, and has a kink where they are equal
    lambda tangent, y, a, b: tangent * (a / jnp.where(y == 0, 1, y)),
    lambda tangent, y, a, b: tangent * (b / jnp.where(y == 0, 1, y)),
)


@rounded_once
def logaddexp(a: Array, b: Array) -> Array:
    return logsumexp(jnp.stack(jnp.broadcast_arrays(a, b)), axis=(0,), keepdims=False)


@rounded_once
def xlogy(x: Array, y: Array) -> Array:
    return x * jnp.log(jnp.where((x == 0) & ((y <= 0) | jnp.isinf(y)), 1, y))


@rounded_once
def copysign(a: Array, b: Array) -> Array:
    return jnp.where(jnp.signbit(a) == jnp.signbit(b), a, -a)


def nextafter(a: Array, b: Array) -> Array:
    dtype = float_dtype(a, b)
    a, b = jnp.broadcast_arrays(at_least_float32(jnp.asarray(a, dtype)), jnp.asarray(b, dtype))
    return _nextafter(a.astype(dtype), b)


@jax.custom_jvp
def _nextafter(a: Array, b: Array) -> Array:
    return jnp.nextafter(a, b)


_nextafter.defjvps(lambda tangent, *_: tangent, None)


@takes_complex
@rounded_once
def lerp(start: Array, end: Array, weight: Array) -> Array:
    """From the nearer end, so that both ends are met exactly."""
    gap = end - start
    return jnp.where(jnp.abs(weight) < 0.5, start + weight * gap, end - (1 - weight) * gap)


@takes_complex
def nan_to_num(x: Array, nan: Any, posinf: Any, neginf: Any) -> Array:
    if jnp.iscomplexobj(x):
        return lax.complex(*(nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    bounded = jnp.nan_to_num(x, posinf=posinf, neginf=neginf)
    return jnp.where(jnp.isnan(x), jnp.asarray(nan).astype(bounded.dtype), bounded)


@takes_complex
def angle(x: Array) -> Array:
    return atan2(jnp.imag(x), jnp.real(x))


def complex(real: Array, imag: Array) -> Array:
    dtype = jnp.promote_types(float_dtype(real, imag), jnp.float32)
    return lax.complex(*jnp.broadcast_arrays(jnp.asarray(real, dtype), jnp.asarray(imag, dtype)))
