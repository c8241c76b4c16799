"""Pooling as XLA's own ops."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..precision import at_least_float32
from ..windows import Shape, span

Pair = tuple[jax.Array, jax.Array]


class Window(NamedTuple):
    """A pooling window. Pairs are (rows, columns), and each padding is (before, after)."""

    size: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))

    @property
    def reach(self) -> Shape:
        """The most windows that a cell lies under, down and across."""
        return tuple(-(-self.size[i] // self.stride[i]) for i in (0, 1))

    @property
    def winner(self) -> str:
        """The dtype of a cell's place in it."""
        return "int8" if math.prod(self.size) < 128 else "int32"


def max_pool2d_backward(grad_output: jax.Array, arg_max: jax.Array, input_shape: Shape) -> jax.Array:
    """Add each gradient to the cell that `arg_max` names."""
    wide = at_least_float32(grad_output)
    total = jnp.zeros(math.prod(input_shape), wide.dtype).at[arg_max].add(wide)
    return total.reshape(input_shape).astype(grad_output.dtype)


def lowest(dtype: Any) -> Any:
    if dtype.kind == "b":
        return np.False_
    return dtype.type(-math.inf if jnp.issubdtype(dtype, jnp.floating) else np.iinfo(dtype).min)


def _reduce(operands: Any, start: Any, combine: Any, window: Window) -> Any:
    size, stride, padding = window
    margins = ((0, 0), *padding, (0, 0))
    return lax.reduce_window(operands, start, combine, (1, *size, 1), (1, *stride, 1), margins)


def corner(shape: Shape, axis: int, window: Window) -> jax.Array:
    """The first row (axis 1) or column (axis 2) of each window, negative where it is padding."""
    index = lax.broadcasted_iota(jnp.int32, shape, axis)
    return index * window.stride[axis - 1] - window.padding[axis - 1][0]


def flat_index(winner: jax.Array, input_shape: Shape, window: Window) -> jax.Array:
    """Each winner's flat index within its own image."""
    _, _, width, channels = input_shape
    down, across = jnp.divmod(winner.astype(jnp.int32), window.size[1])
    row, column = corner(winner.shape, 1, window) + down, corner(winner.shape, 2, window) + across
    return (row * width + column) * channels + lax.broadcasted_iota(jnp.int32, winner.shape, 3)


def _search(x: jax.Array, window: Window) -> Pair:
    """Each window's maximum and its place in the image. With `lax.max` alone, jax 0.10 drops NaN on a CPU."""

    def better(a: Pair, b: Pair) -> Pair:
        a_nan, b_nan = a[0] != a[0], b[0] != b[0]
        tie = (a[0] == b[0]) | (a_nan & b_nan)
        wins = jnp.where(tie, a[1] < b[1], (a[0] > b[0]) | a_nan)
        return jnp.where(wins, a[0], b[0]), jnp.where(wins, a[1], b[1])

    row, column = (lax.broadcasted_iota(jnp.int32, x.shape, axis) for axis in (1, 2))
    start = lowest(x.dtype), jnp.int32(np.iinfo(jnp.int32).max)
    found: Pair = _reduce((lax.stop_gradient(x), row * x.shape[2] + column), start, better, window)
    return found


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def maxima(x: jax.Array, window: Window) -> jax.Array:
    return _search(x, window)[0]


@maxima.defjvp
def _maxima_jvp(window: Window, primals: Any, tangents: Any) -> Pair:
    """For a gradient taken outside `jax.vmap`, which has by then put this form in the primitive's place."""
    winner = winners(*primals, window=window)
    return maxima(primals[0], window), take(tangents[0], winner, shape=primals[0].shape, window=window)


def winners(x: jax.Array, *, window: Window) -> jax.Array:
    row, column = jnp.divmod(_search(x, window)[1], x.shape[2])
    down, across = row - corner(row.shape, 1, window), column - corner(row.shape, 2, window)
    return (down * window.size[1] + across).astype(window.winner)


def take(x: jax.Array, winner: jax.Array, *, shape: Shape, window: Window) -> jax.Array:
    return jax.vmap(lambda image, index: image.ravel()[index])(x, flat_index(winner, shape, window))  # type: ignore[no-any-return]


def spread(grad: jax.Array, winner: jax.Array, *, shape: Shape, window: Window) -> jax.Array:
    # Image by image, so that XLA can see that a sharded batch needs no exchange.
    return jax.vmap(partial(max_pool2d_backward, input_shape=shape[1:]))(
        grad, flat_index(winner, shape, window)
    )


def largest(planes: jax.Array, windows: jax.Array) -> Pair:
    """The maxima of windows of any form, each a row of places in a flat plane, and their places."""
    places = windows[jnp.arange(len(windows)), planes[..., windows].argmax(-1)]
    return jnp.take_along_axis(planes, places, -1), places


def sums(x: jax.Array, *, window: Window, **_: Shape) -> jax.Array:
    total: jax.Array = _reduce(x, 0, lax.add, window)
    return total


def share(
    grad: jax.Array, *, shape: Shape, window: Window, sums: Callable[..., jax.Array] = sums
) -> jax.Array:
    """Give each window's gradient to all of its cells: a sum over windows of the gradient, spread out."""
    size, stride, padding = window
    margins = [
        (
            size[i] - 1 - padding[i][0],
            shape[i + 1] + padding[i][0] - span(grad.shape[i + 1], stride[i]),
            stride[i] - 1,
        )
        for i in (0, 1)
    ]
    spaced = lax.pad(grad, jnp.zeros((), grad.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    return sums(spaced, window=Window(size, (1, 1)))
