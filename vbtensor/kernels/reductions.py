"""Kernels that reduce, normalise or order along axes."""

import builtins
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..core.op import takes_complex
from . import native
from .elementwise import divide
from .precision import rounded_once
from .scaling import Axes, added_up, in_units, multiplied_out, unit_of
from .tuned import Form, Tuned


def _accumulated(reduce: Callable[..., Array], x: Array, in_range: Any = added_up, **options: Any) -> Array:
    """Floats in at least 32 bits; bools and small integers as int32, so that they do not wrap."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return rounded_once(partial(in_range, partial(reduce, **options)))(x)
    return reduce(x, dtype=x.dtype if x.dtype.itemsize >= 4 else jnp.int32, **options)


@takes_complex
def sum(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    return _accumulated(jnp.sum, x, axis=axis, keepdims=keepdims)


@takes_complex
def prod(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    return _kept(
        _accumulated(jnp.prod, x, partial(multiplied_out, axis), axis=axis, keepdims=True), axis, keepdims
    )


@takes_complex
def cumsum(x: Array, *, axis: int) -> Array:
    return _accumulated(jnp.cumsum, x, axis=axis)


@takes_complex
def cumprod(x: Array, *, axis: int) -> Array:
    return rounded_once(partial(jnp.cumprod, axis=axis))(x) if x.dtype.kind not in "iub" else x.cumprod(axis)


@takes_complex
@rounded_once
def mean(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    def plain(x: Array) -> Array:
        return divide(x.sum(axis, keepdims=keepdims), jnp.asarray(math.prod(x.shape[i] for i in axis) * 1.0))

    return plain(x) if jnp.iscomplexobj(x) else added_up(plain, x)


@partial(jax.custom_jvp, nondiff_argnums=(0, 2))
def _extreme(reduce: Callable[..., Array], x: Array, axis: Axes) -> Array:
    # On a CPU, jax 0.10 skips NaN when it reduces a large array, so look for it separately.
    extreme = reduce(x, axis, keepdims=True)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return extreme
    return jnp.where(jnp.isnan(x).any(axis, keepdims=True), jnp.nan, extreme)


@_extreme.defjvp
def _extreme_jvp(reduce: Any, axis: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Ties share the gradient evenly."""
    (x,), (tangent,) = primals, tangents
    extreme = _extreme(reduce, x, axis)
    winners = (x == extreme) | jnp.isnan(x)
    count = jnp.maximum(winners.sum(axis, jnp.int32, keepdims=True), 1)
    share = rounded_once(lambda t: t.sum(axis, keepdims=True) / count.astype(t.dtype))
    return extreme, share(jnp.where(winners, tangent, 0))


def max(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    return _kept(_extreme(jnp.max, x, axis), axis, keepdims)


def min(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    return _kept(_extreme(jnp.min, x, axis), axis, keepdims)


def _ordering(name: str, plain: Callable[..., Array]) -> Tuned:
    """A kernel of `native/order.cc`, which gives places."""

    def in_cpp(x: Array, *, axis: int | None, sign: int, **options: bool) -> Any:
        places = jax.eval_shape(partial(plain, axis=axis, sign=sign, **options), x)
        outer, count = (1, x.size) if axis is None else (math.prod(x.shape[:axis]), x.shape[axis])
        return native.call("order", name, places, x.reshape(outer, count, -1), sign=sign)

    form = Form("cpu", in_cpp, lambda x, **_: 2**15 <= x.size < 2**31, "order", widens=True)
    kernel = Tuned(name, plain, form, Form("cpu", plain))
    kernel.constant()
    return kernel


_locate = _ordering(
    "argmax",
    lambda x, axis, keepdims, sign: (jnp.argmax if sign > 0 else jnp.argmin)(
        x, axis, keepdims=keepdims
    ).astype(jnp.int32),
)
_sort = _ordering(
    "argsort", lambda x, axis, sign: jnp.argsort(x, axis, stable=True, descending=sign < 0).astype(jnp.int32)
)


def argmax(x: Array, *, axis: int | None, keepdims: bool) -> Array:
    places: Array = _locate(x, axis=axis, keepdims=keepdims, sign=1)
    return places


def argmin(x: Array, *, axis: int | None, keepdims: bool) -> Array:
    places: Array = _locate(x, axis=axis, keepdims=keepdims, sign=-1)
    return places


def _kept(result: Array, axis: Axes, keepdims: bool) -> Array:
    return result if keepdims else jnp.squeeze(result, axis)


def _root(power: Array, order: float = 2) -> Array:
    """power ** (1 / order), with a gradient of 0 at 0."""
    safe = jnp.where(power == 0, 1, power)
    return jnp.where(power == 0, 0, jnp.sqrt(safe) if order == 2 else safe ** (1 / order))


@jax.custom_jvp
def _offsets(x: Array, origin: Array) -> Array:
    """x - origin, for a constant origin. It is 0 for equals even if a product is fused in unrounded."""
    return jnp.where((x == origin) & jnp.isfinite(x), 0, x - origin)


_offsets.defjvps(lambda tangent, *_: tangent, None)


def _variance(x: Array, axis: Axes, ddof: int) -> Array:
    # Two passes, measured from the first element, so that equal values give exactly 0.
    offsets = _offsets(x, x[tuple(slice(0, 1) if i in axis else slice(None) for i in range(x.ndim))])
    deviations = offsets - offsets.mean(axis, keepdims=True)
    count = builtins.max(math.prod(x.shape[i] for i in axis) - ddof, 0)
    return jnp.square(deviations).sum(axis, keepdims=True) / float(count)


@rounded_once
def var(x: Array, *, axis: Axes, keepdims: bool, ddof: int) -> Array:
    return _kept(in_units(lambda x: _variance(x, axis, ddof), 2, x, unit_of(x, axis)), axis, keepdims)


@rounded_once
def std(x: Array, *, axis: Axes, keepdims: bool, ddof: int) -> Array:
    return _kept(in_units(lambda x: _root(_variance(x, axis, ddof)), 1, x, unit_of(x, axis)), axis, keepdims)


def _norm(x: Array, order: float, axis: Axes) -> Array:
    if order == 2:
        return _root(jnp.square(x).sum(axis, keepdims=True))
    size = x * lax.stop_gradient(jnp.sign(x))  # |x| with a gradient of 0 at 0
    if order == 1 or x.size == 0:
        return size.sum(axis, keepdims=True)
    if order == math.inf:
        return max(size, axis=axis, keepdims=True)
    # In units of the largest value itself, since a high power of even 1.5 overflows.
    peak = lax.stop_gradient(max(size, axis=axis, keepdims=True))
    unit = jnp.where((peak > 0) & jnp.isfinite(peak), peak, 1)
    return unit * _root((divide(size, unit) ** order).sum(axis, keepdims=True), order)


@rounded_once
def norm(x: Array, *, ord: float, axis: Axes, keepdims: bool) -> Array:
    plain = partial(_norm, order=ord, axis=axis)
    return _kept(
        plain(x) if ord in (1, math.inf) else in_units(plain, 1, x, unit_of(x, axis)), axis, keepdims
    )


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def below_peak(x: Array, axis: int | Axes) -> tuple[Array, Array]:
    """x - peak and peak: the largest value, or 0 where all are -inf. The peak counts as a constant."""
    peak = jnp.max(x, axis, keepdims=True, initial=-jnp.inf)
    peak = jnp.where(peak == -jnp.inf, 0, peak)
    # Without `where`, XLA fuses a product that made x into this subtraction. The product is then not
    # rounded as the peak was, and for huge logits the difference overflows exp. `minimum` would lose NaN.
    return jnp.where(x > peak, peak, x) - peak, peak


@below_peak.defjvp
def _below_peak_jvp(axis: int | Axes, primals: Any, tangents: Any) -> tuple[Any, Any]:
    shifted, peak = below_peak(primals[0], axis)
    return (shifted, peak), (tangents[0], jnp.zeros_like(peak))


def _total(weights: Array, axis: int | Axes) -> Array:
    """The sum of exponentials, or 1 where every entry is masked, so that no NaN comes of it."""
    total = weights.sum(axis, keepdims=True)
    return jnp.where(total == 0, 1, total)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _softmax(x: Array, axis: int) -> Array:
    weights = jnp.exp(below_peak(x, axis)[0])
    return weights / _total(weights, axis)


@_softmax.defjvp
def _softmax_jvp(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """It needs only the output, where autodiff would keep the exponentials and their sum too."""
    y = _softmax(primals[0], axis)
    return y, y * (tangents[0] - (y * tangents[0]).sum(axis, keepdims=True))


@rounded_once
def softmax(x: Array, *, axis: int) -> Array:
    return _softmax(x, axis)


@rounded_once
def log_softmax(x: Array, *, axis: int) -> Array:
    shifted, _ = below_peak(x, axis)
    return shifted - jnp.log(_total(jnp.exp(shifted), axis))


def bare_softmax(x: Array, *, axis: int, log: bool) -> Array:
    """By the formula alone, which gives NaN for a row that is all -inf."""
    masked = jnp.max(lax.stop_gradient(x), axis, keepdims=True, initial=-jnp.inf) == -jnp.inf
    return (log_softmax if log else softmax)(x, axis=axis) * jnp.where(masked, jnp.nan, 1).astype(x.dtype)


@rounded_once
def logsumexp(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    shifted, peak = below_peak(x, axis)
    weights = jnp.exp(jnp.where(x == jnp.inf, 0, shifted))
    masked = weights.sum(axis, keepdims=True) == 0
    return _kept(jnp.where(masked, -jnp.inf, peak + jnp.log(_total(weights, axis))), axis, keepdims)


def argsort(x: Array, *, axis: int, descending: bool) -> Array:
    places: Array = _sort(x, axis=axis, sign=-1 if descending else 1)
    return places


def sort(x: Array, *, axis: int, descending: bool) -> Array:
    return jnp.take_along_axis(x, argsort(x, axis=axis, descending=descending), axis)


def topk(x: Array, *, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    keys = lax.stop_gradient(jnp.moveaxis(x, axis, -1))
    if jnp.issubdtype(x.dtype, jnp.floating):
        # `top_k` orders by bits: -0 below 0, and NaN at either end by its sign. Here NaN is largest.
        keys = jnp.where(jnp.isnan(keys), jnp.nan, jnp.where(keys == 0, 0, keys))
        keys = keys if largest else -keys
    elif not largest:
        keys = ~keys
    indices = jnp.moveaxis(lax.top_k(keys, k)[1], -1, axis).astype(jnp.int32)
    return jnp.take_along_axis(x, indices, axis), indices
