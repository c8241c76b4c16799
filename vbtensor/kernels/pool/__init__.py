"""Max and average pooling over NHWC images, with the table of their forms.

Max-pooling notes each window's *winner*, the place of its maximum counted in row order, and the backward pass
sends the gradient there. Padding never wins, the first cell wins a tie, and NaN wins over numbers.
"""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from .. import native
from ..precision import at_least_float32
from ..scaling import added_up
from ..tuned import Form, Tuned
from ..windows import Shape
from . import plain, unrolled
from .plain import Window, max_pool2d_backward

__all__ = ["Window", "max_pool2d_backward"]

_MOST_SLICES = 25


def max_pool2d(x: Array, window: Window) -> Array:
    """The largest value in each window."""
    y: Array = _max(x, window=window)
    return y


def max_pool2d_indices(x: Array, window: Window) -> Array:
    """The flat index into `x` of each window's winner, as int32."""
    index = plain.flat_index(_winner(x, window=window), x.shape, window)
    return lax.broadcasted_iota(jnp.int32, index.shape, 0) * math.prod(x.shape[1:]) + index


def avg_pool2d(x: Array, window: Window) -> Array:
    """The mean of each window. Padding counts, as zeros."""

    def mean(x: Array) -> Any:
        return _sum(x, shape=x.shape, window=window) / math.prod(window.size)

    return added_up(mean, at_least_float32(x)).astype(x.dtype)


def _pooled(shape: Shape, window: Window) -> Shape:
    size, stride, padding = window
    counts = ((shape[i + 1] + sum(padding[i]) - size[i]) // stride[i] + 1 for i in (0, 1))
    return shape[0], *counts, shape[3]


def _call(kernel: str, results: Any, window: Window, *operands: Array) -> Any:
    size, stride, padding = window
    before = [margin for margin, _ in padding]
    return native.call("pool", kernel, results, *operands, size=size, stride=stride, before=before)


def _search_in_cpp(part: int, x: Array, *, window: Window) -> Any:
    """The maxima (0) or the winners (1). Where both are needed, XLA merges the two calls."""
    results = [ShapeDtypeStruct(_pooled(x.shape, window), dtype) for dtype in (x.dtype, window.winner)]
    return _call("max_pool2d", results, window, x)[part]


def _spread_in_cpp(grad: Array, winner: Array, *, shape: Shape, window: Window) -> Any:
    return _call("max_pool2d_backward", ShapeDtypeStruct(shape, grad.dtype), window, grad, winner)


def _suits_cpp(x: Array, *_: Array, window: Window, **__: Shape) -> bool:
    """A cell in every window, and a vector of channels or a window too large to unroll."""
    filled = all(0 <= margin < window.size[i] for i in (0, 1) for margin in window.padding[i])
    return filled and (x.shape[3] >= 16 or math.prod(window.size) > _MOST_SLICES)


def _suits_cpp_alone(x: Array, *, window: Window) -> bool:
    """XLA would write out a padded copy, or cannot unroll the window."""
    return (any(map(any, window.padding)) or not _has_short_sides(x, window=window)) and _suits_cpp(
        x, window=window
    )


def _has_short_sides(x: Array, *, window: Window) -> bool:
    return sum(window.size) <= _MOST_SLICES


def _has_few_cells(x: Array, *, window: Window, **_: Shape) -> bool:
    return math.prod(window.size) <= _MOST_SLICES


def _overlaps_little(*_: Array, shape: Shape, window: Window) -> bool:
    return math.prod(window.reach) <= _MOST_SLICES and math.prod(window.size) < 128


# Alone, the maxima are quicker in XLA, which fuses them with the ops around. With the winners they come free.
_in_cpp = Form("cpu", partial(_search_in_cpp, 0), _suits_cpp, "pool")
_unrolled = Form("cpu", unrolled.maxima, _has_short_sides)
_max = Tuned("max_pool2d", plain.maxima, _in_cpp._replace(when=_suits_cpp_alone), _unrolled)
_max_beside_winner = Tuned("max_pool2d", plain.maxima, _in_cpp, _unrolled)
_winner = Tuned(
    "max_pool2d_winner",
    plain.winners,
    Form("cpu", partial(_search_in_cpp, 1), _suits_cpp, "pool"),
    Form("cpu", unrolled.winners, _has_few_cells),
)
_take = Tuned("max_pool2d_take", plain.take)
_spread = Tuned(
    "max_pool2d_backward",
    plain.spread,
    Form("cpu", _spread_in_cpp, _suits_cpp, "pool"),
    Form("cpu", unrolled.spread, _overlaps_little),
)
_sum = Tuned(
    "sum_pool2d",
    plain.sums,
    Form("cpu", unrolled.sums, _has_few_cells),
    Form("cpu", unrolled.large_sums, lambda x, window, shape: max(window.reach) > 1),
)
_share = Tuned(
    "sum_pool2d_backward",
    plain.share,
    Form("cpu", unrolled.spread, _overlaps_little),
    Form("cpu", partial(plain.share, sums=unrolled.large_sums)),
)


def _max_jvp(primals: tuple[Array], tangents: tuple[Array], *, window: Window) -> tuple[Array, Array]:
    (x,), winner = primals, _winner(*primals, window=window)
    return _max_beside_winner(x, window=window), _take(*tangents, winner, shape=x.shape, window=window)


_max.rule(_max_jvp)
_max_beside_winner.rule(_max_jvp)
_winner.constant()
_take.linear(_spread)
_spread.linear(_take)
_sum.linear(_share)
_share.linear(_sum)
