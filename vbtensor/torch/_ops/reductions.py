"""Sums, extremes, statistics and norms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

import vbtensor as vb

from ...core.context import context
from ...core.dispatch import apply
from ...core.dtypes import FLOATS, INEXACT
from ...kernels.reductions import bare_softmax
from .._core import dtypes, returned
from .._core.calls import Dims, alike, axes_of, axis_of, converted, held_axis, lifted, native, public, unary
from .._core.devices import gpus
from .._core.dtypes import held_as
from .._core.host import computed
from .._core.memory import reordered
from .._core.state import State, wrap
from .pointwise import maximum, minimum

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "cdist", "corrcoef", "count_nonzero", "cov",
    "cumprod", "cumsum", "cumulative_trapezoid", "dist", "log_softmax", "logcumsumexp", "logsumexp", "max",
    "mean", "min", "nanmean", "nansum", "norm", "prod", "renorm", "softmax", "std", "std_mean", "sum",
    "trace", "trapezoid", "trapz", "var", "var_mean",
]  # fmt: skip

DType = dtypes.dtype | None


def _reduce(
    function: Callable[..., vb.Tensor],
    x: Tensor,
    dim: Dims,
    keepdim: bool,
    cast: Any = None,
    /,
    **options: Any,
) -> Tensor:
    """`function(held, axes, keepdims=)`, of x in the dtype `cast`. What is left of x's order is passed on."""
    held, order, axes = x._held(), x._order, axes_of(dim, len(x.shape))
    held = held if cast is None else converted(held, cast)
    result = computed(
        function, held, tuple(map(order.index, axes)) if order else axes, keepdims=bool(keepdim), **options
    )
    if order and not keepdim:
        left = [axis for axis in order if axis not in axes]
        order = None if left == sorted(left) else tuple(map(sorted(left).index, left))
    return wrap(result.clone() if result is held else result, order)


def _counted_in(x: Tensor, dtype: DType) -> Any:
    return held_as(dtype, x._t.dtype if x._t.dtype in INEXACT else vb.int64)


def _inexact(name: str, x: Tensor, dtype: DType = None) -> Any:
    if (found := held_as(dtype, x._t.dtype)) not in INEXACT:
        raise RuntimeError(f"{name}(): the dtype must be a float or complex one, got {found}. Call .float().")
    return found


@public
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    kept = _counted_in(input, dtype)
    return _reduce(vb.sum, input, dim, keepdim, kept, dtype=kept)


@public
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    kept = _counted_in(input, dtype)
    return _reduce(vb.prod, input, dim, keepdim, kept, dtype=kept)


@public
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return _reduce(vb.mean, input, dim, keepdim, _inexact("mean", input, dtype))


@public
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@public
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return nansum(input, dim, keepdim, dtype=dtype) / sum(~input.isnan(), dim, keepdim)


def _sum_to_size(input: Tensor, *size: Any) -> Tensor:
    shape = tuple(size[0]) if len(size) == 1 and not isinstance(size[0], int) else size
    full = (1,) * (input.ndim - len(shape)) + shape
    if vb.broadcast_shapes(shape, input.shape) != input.shape:
        raise RuntimeError(f"size {list(shape)} is not expandable to size {list(input.shape)}.")
    axes = [axis for axis, size in enumerate(full) if size != input.shape[axis]]
    return (sum(input, axes, True) if axes else input).reshape(shape)


def _truth(function: Callable[..., vb.Tensor]) -> Callable[..., Tensor]:
    def reduce(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        found = input != 0 if dim in ((), []) else _reduce(function, input, dim, keepdim)
        return found.byte() if input._t.dtype == vb.uint8 else found

    reduce.__name__ = function.__name__
    return public(reduce)


all, any = _truth(vb.all), _truth(vb.any)


@public
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return sum(input != 0, dim)


@public
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce(vb.max, input, dim, keepdim)


@public
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce(vb.min, input, dim, keepdim)


@public
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> returned.Extremes:
    return returned.Extremes(amin(input, dim, keepdim), amax(input, dim, keepdim))


def _locate(function: Callable[..., vb.Tensor], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None or not x.shape:
        return wrap(function(x._native(), None, bool(keepdim)))
    return _reduce(lambda held, axes, keepdims: function(held, axes[0], keepdims), x, dim, keepdim)


@public
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _locate(vb.argmax, input, dim, keepdim)


@public
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _locate(vb.argmin, input, dim, keepdim)


def _at(x: jax.Array, places: jax.Array, *, axis: int) -> jax.Array:
    return jax.numpy.take_along_axis(x, places, axis)


def _picked(x: Tensor, places: Tensor, dim: int, keepdim: bool = True) -> returned.Picked:
    """The values at indices that are known to be in range, and so are not read. Only they get a gradient."""
    if not x.shape:
        return returned.Picked(x.clone(), wrap(places._native().reshape(())))
    axis, index = axis_of(dim, x.ndim), places._native()
    values = reordered(apply(_at, x._held(), places._in(x._order), axis=held_axis(x, axis)), x._order, None)
    return returned.Picked(*(wrap(each if keepdim else each.squeeze(axis)) for each in (values, index)))


def _extreme(of_all: Callable[..., Tensor], locate: Callable[..., Tensor], of_two: Any) -> Callable[..., Any]:
    def extreme(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
        if isinstance(dim, State) or other is not None:
            return of_two(input, dim if other is None else other)
        return of_all(input) if dim is None else _picked(input, locate(input, dim, True), dim, keepdim)

    extreme.__name__ = of_all.__name__[1:]
    return public(extreme)


max, min = _extreme(amax, argmax, maximum), _extreme(amin, argmin, minimum)


def _spread(function: Callable[..., vb.Tensor], with_mean: bool) -> Callable[..., Any]:
    def spread(
        input: Tensor,
        dim: Any = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Any:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        lost = (1 if unbiased is None else int(unbiased)) if correction is None else correction
        _inexact(function.__name__, input)
        if lost == int(lost) and 0 <= lost < input.numel():
            found = _reduce(function, input, dim, keepdim, ddof=int(lost))
        else:
            count = math.prod(input.shape[axis] for axis in axes_of(dim, input.ndim))
            factor = count / (count - lost) if count > lost else math.inf
            found = _reduce(function, input, dim, keepdim) * (factor if function is vb.var else factor**0.5)
        return (found, mean(input, dim, keepdim)) if with_mean else found

    spread.__name__ = function.__name__ + "_mean" * with_mean
    return public(spread)


var, var_mean = _spread(vb.var, False), _spread(vb.var, True)
std, std_mean = _spread(vb.std, False), _spread(vb.std, True)


@public
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return _reduce(vb.logsumexp, input, dim, keepdim, dtypes.floating(input._t.dtype))


def _vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    def of_held(held: vb.Tensor, axes: Any, keepdims: bool) -> vb.Tensor:
        found = vb.linalg.vector_norm(held, axis=axes, keepdims=keepdims, ord=ord)
        return (
            found if ord != 0 else vb.where(True, found, held.real.sum(axes, keepdims))
        )  # its gradient is 0

    return _reduce(of_held, x, dim, keepdim, _inexact("norm", x, dtype))


@public
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    if p == "nuc":
        x = native(input, held_as(dtype))
        return wrap(vb.linalg.norm(x, "nuc", tuple(dim or (0, 1)), keepdim))  # type: ignore[arg-type]
    return _vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


@public
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return norm(input - other, p)


@public
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    norms = norm(input, p, [axis for axis in range(input.ndim) if axis != axis_of(dim, input.ndim)], True)
    return input * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1.0)


@public
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    if p >= 1 and x1.numel() and x2.numel():
        return lifted(vb.cdist, x1, x2, p)  # type: ignore[no-any-return]
    return norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p if x1.shape[-1] else 1, -1)


def _running(function: Callable[[vb.Tensor, int], vb.Tensor], x: Tensor, dim: int, dtype: Any) -> Tensor:
    axis = held_axis(x, dim)
    held = converted(x._held(), dtype)
    result = function(held, axis) if x.shape else function(held.reshape(1), 0).reshape(())
    return wrap(converted(result, dtype), x._order)


@public
def cumsum(input: Tensor, dim: int, *, dtype: DType = None) -> Tensor:
    return _running(vb.cumsum, input, dim, _counted_in(input, dtype))


@public
def cumprod(input: Tensor, dim: int, *, dtype: DType = None) -> Tensor:
    return _running(vb.cumprod, input, dim, _counted_in(input, dtype))


@public
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    dtype = _inexact("logcumsumexp", input)
    return _running(lambda x, axis: apply(jax.lax.cumlogsumexp, x, axis=axis), input, dim, dtype)


def _softmax(log: bool) -> Callable[..., Tensor]:
    def softmax(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
        kept = _inexact("softmax", input, dtype)
        if context.autocast is not None and dtype is None and kept.itemsize < 4 and gpus():
            kept = vb.float32
        return _running(lambda x, axis: apply(bare_softmax, x, axis=axis, log=log), input, dim, kept)

    softmax.__name__ = "log_" * log + "softmax"
    return public(softmax)


softmax, log_softmax = _softmax(False), _softmax(True)


@public
def trace(input: Tensor) -> Tensor:
    return sum(input.diagonal())


def _trapezoids(y: Tensor, x: Tensor | None, dx: float, dim: int) -> Tensor:
    y = y.movedim(dim, -1)
    if x is not None and x.ndim > 1:
        x = x.reshape((1,) * (y.ndim - x.ndim) + x.shape).movedim(dim, -1)
    return (y[..., 1:] + y[..., :-1]) * (dx if x is None else x.diff()) / 2


@public
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    return sum(_trapezoids(y, x, dx, dim), -1)


@public
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    return cumsum(_trapezoids(y, x, dx, dim), -1).movedim(-1, dim)


trapz = trapezoid


@public
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    (x,) = alike(input if input.ndim == 2 else input.reshape(1, -1), to_float=True)
    counts, shares = (
        vb.ones(x.shape[1], dtype=x.real.dtype) if w is None else native(w, x.real.dtype)
        for w in (fweights, aweights)
    )
    weights = counts * shares
    offsets = x - (x * weights).sum(1, keepdims=True) / weights.sum()
    count = vb.clip(weights.sum() - correction * (weights * shares).sum() / weights.sum(), 0)
    return wrap(((offsets * weights) @ offsets.conj().T / count).squeeze())


@public
def corrcoef(input: Tensor) -> Tensor:
    c = cov(input)
    if not c.ndim:
        return c / c
    deviations = c.diagonal().sqrt()
    return unary(
        lambda r: vb.clip(r, -1, 1) if r.dtype in FLOATS else r, c / deviations[:, None] / deviations
    )
