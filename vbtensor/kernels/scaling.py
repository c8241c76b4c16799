"""Working in other units, so that no square or sum overflows or vanishes on the way to a result that fits.

Units are powers of 2, which change no digit: ordinary values give what the obvious formula gives.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Axes = tuple[int, ...]
Function = Callable[[Array], Array]


def unit_of(x: Array, axes: Axes, least: float = 0) -> Array:
    """The power of 2 at or below the largest magnitude along `axes`, or `least` if that is more.

    Neither it nor its reciprocal is denormal, which a CPU would read as 0. It counts as a constant.
    """
    info, bits = np.finfo(x.dtype), jnp.dtype(f"int{8 * x.dtype.itemsize}")
    tiny = float(info.tiny)
    peak = jnp.abs(lax.stop_gradient(x)).max(axes, keepdims=True, initial=0)
    peak = jnp.clip(peak, max(least, tiny), 1 / tiny)
    return lax.bitcast_convert_type(lax.bitcast_convert_type(peak, bits) & -(1 << info.nmant), x.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def in_units(function: Function, degree: int, x: Array, unit: Array) -> Array:
    """`function(x)`, for one that grows as the first or second power of the scale of x."""
    y = function(x * (1 / unit)) * unit
    return y if degree == 1 else y * unit


@in_units.defjvp
def _in_units_jvp(function: Function, degree: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Autodiff would multiply a gradient by the unit and only then divide by it."""
    (x, unit), tangent = primals, tangents[0]
    slope = jax.jvp(function, (x * (1 / unit),), (tangent if degree == 1 else tangent * unit,))[1]
    return in_units(function, degree, x, unit), slope


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def added_up(linear: Function, x: Array) -> Array:
    """`linear(x)`, a sum or mean. Where it is not finite, the same of values too small to overflow.

    Those alone would not do, since the smallest values would vanish.
    """
    unit = 2.0 ** (math.ceil(math.log2(x.size + 1)) if isinstance(x.size, int) else 40)
    y = linear(x)
    fits = jnp.isfinite(y)

    def careful() -> Array:
        return jnp.where(fits, y, linear(x * (1 / unit)) * unit)

    short = isinstance(x.size, int) and x.size < 16 * y.size  # both sums then fuse into one pass
    return careful() if short else _shortcut(x, fits, lambda: y, careful)


@added_up.defjvp
def _added_up_jvp(linear: Function, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return added_up(linear, *primals), jax.jvp(linear, primals, tangents)[1]


def multiplied_out(axes: Axes, product: Function, x: Array) -> Array:
    """`product(x)`, which keeps its axes. Where it left the range, exponents are added apart."""
    if not isinstance(x.size, int) or x.size == 0:
        return product(x)
    fixed = lax.stop_gradient(x)
    plain = product(fixed)
    fits = jnp.isfinite(plain) & ((plain != 0) | (fixed == 0).any(axes, keepdims=True))

    def careful() -> Array:
        apart = _product_apart(axes, fixed)
        lost = ~fits & (apart != plain) & ~jnp.isnan(apart)
        return jnp.where(lost, _product_apart(axes, jnp.where(lost, x, 1)), product(jnp.where(lost, 1, x)))

    return _shortcut(x, fits, lambda: product(x), careful)


def _shortcut(x: Array, fits: Array, plain: Callable[[], Array], careful: Callable[[], Array]) -> Array:
    """`careful()`, which a CPU skips for a large x if all fits. On a GPU a branch would wait for the host."""
    if not isinstance(x.size, int) or x.size <= 2**12:
        return careful()
    y: Array = lax.platform_dependent(cpu=lambda: lax.cond(fits.all(), plain, careful), default=careful)
    return y


def _product_apart(axes: Axes, x: Array) -> Array:
    shape = [1 if i in axes else n for i, n in enumerate(x.shape)]
    rows = jnp.moveaxis(x, axes, range(len(axes))).reshape(-1, *shape)
    fractions, exponents = jnp.frexp(rows)
    exponent = exponents.sum(0)
    while len(fractions) > 1:  # 64 fractions, each a half or more, cannot vanish
        count = min(len(fractions), 64)
        ones = jnp.ones((-len(fractions) % count, *shape), x.dtype)
        fractions, exponents = jnp.frexp(
            jnp.concatenate([fractions, ones]).reshape(count, -1, *shape).prod(0)
        )
        exponent += exponents.sum(0)
    return jnp.ldexp(fractions[0], exponent)
