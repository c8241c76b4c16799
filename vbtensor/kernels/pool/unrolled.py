"""Small windows as strided slices, for a CPU.

XLA does not fuse `reduce_window` with its neighbours there, and the gradient of its maximum is a scalar loop
that searches every window again.
"""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..precision import at_least_float32
from ..windows import Geometry, Shape, pad, slide, unfold
from . import plain
from .plain import Window, corner, lowest


def _unrolled(x: jax.Array, start: Any, combine: Any, window: Window) -> jax.Array:
    """Reduce down and then across, which takes rows + columns slices and not their product."""
    x = reduce(combine, slide(pad(x, window.padding, start), 1, window.size[0], window.stride[0]))
    return reduce(combine, slide(x, 2, window.size[1], window.stride[1]))


def _larger(a: jax.Array, b: jax.Array) -> jax.Array:
    """Not `jnp.maximum`, which loses NaN on jax 0.10 when XLA fuses it into a sum."""
    return jnp.where((b > a) | (b != b), b, a)


def maxima(x: jax.Array, *, window: Window) -> jax.Array:
    return _unrolled(x, lowest(x.dtype), _larger, window)


def sums(x: jax.Array, *, window: Window, **_: Shape) -> jax.Array:
    return _unrolled(x, 0, jnp.add, window)


def large_sums(x: jax.Array, *, window: Window, **_: Shape) -> jax.Array:
    """Down and then across too, for windows too large to unroll."""
    size, stride, padding = window
    x = plain.sums(x, window=Window((size[0], 1), (stride[0], 1), (padding[0], (0, 0))))
    return plain.sums(x, window=Window((1, size[1]), (1, stride[1]), ((0, 0), padding[1])))


def winners(x: jax.Array, *, window: Window) -> jax.Array:
    best, *cells = unfold(x, window.size, Geometry(window.stride, window.padding), lowest(x.dtype))
    # Start from the first cell inside the image: padding is never larger, so it cannot take over.
    down, across = (jnp.maximum(-corner(best.shape, axis, window), 0) for axis in (1, 2))
    winner = down * window.size[1] + across
    for place, cell in enumerate(cells, 1):
        winner = jnp.where((cell <= best) | (best != best), winner, place)
        best = jnp.maximum(best, cell)
    return winner.astype(jnp.int8)


def spread(grad: jax.Array, winner: jax.Array | None = None, *, shape: Shape, window: Window) -> jax.Array:
    """Give each window's gradient to its winner, or without `winner` to all of its cells.

    Cut into blocks of one stride, the image has every block under the same few windows. So each block is a
    sum of masked broadcasts: one pass, and no scatter.
    """
    size, stride, padding = window
    reach = window.reach
    rows, columns = (-(-(shape[i + 1] + padding[i][0]) // stride[i]) for i in (0, 1))
    blocks = (len(grad), rows, stride[0], columns, stride[1], shape[3])
    margins = (reach[0] - 1, rows - grad.shape[1]), (reach[1] - 1, columns - grad.shape[2])

    def nearest_first(a: jax.Array) -> list[jax.Array]:
        return [cell[:, :, None, :, None] for cell in reversed(unfold(a, reach, Geometry(padding=margins)))]

    won, terms = None if winner is None else nearest_first(winner), []
    for index, term in enumerate(nearest_first(at_least_float32(grad))):
        down = lax.broadcasted_iota(jnp.int32, blocks, 2) + index // reach[1] * stride[0]
        across = lax.broadcasted_iota(jnp.int32, blocks, 4) + index % reach[1] * stride[1]
        chosen = down < size[0] if won is None else won[index] == down * size[1] + across
        terms.append(jnp.where(chosen & (across < size[1]), term, 0))
    images = reduce(jnp.add, terms).reshape(len(grad), rows * stride[0], columns * stride[1], shape[3])
    return images[:, padding[0][0] :, padding[1][0] :][:, : shape[1], : shape[2]].astype(grad.dtype)
