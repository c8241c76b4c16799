"""Max and average pooling over NHWC images.

Max-pooling notes each window's *winner*, the place of its maximum counted in row order, and the backward pass
sends the gradient there. Padding never wins, the first cell wins a tie, and NaN wins over numbers.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .primitive import define, define_adjoints

Shape = tuple[int, ...]
Pair = tuple[jax.Array, jax.Array]


class Window(NamedTuple):
    """A pooling window. Pairs are (rows, columns), and each padding is (before, after)."""

    size: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def max_pool2d(x: jax.Array, window: Window) -> jax.Array:
    """The largest value in each window."""
    return _reduce(x, _lowest(x.dtype), lax.max, window)


@max_pool2d.defjvp
def _max_pool2d_jvp(window: Window, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Pair:
    winner = _winner.bind(lax.stop_gradient(primals[0]), window=window)
    return max_pool2d(primals[0], window), _take.bind(tangents[0], winner, window=window)


def max_pool2d_indices(x: jax.Array, window: Window) -> jax.Array:
    """The flat index into `x` of each window's winner, as int32."""
    return _flat_index(_winner.bind(lax.stop_gradient(x), window=window), x.shape, window)


def max_pool2d_backward(grad_output: jax.Array, arg_max: jax.Array, input_shape: Shape) -> jax.Array:
    """Add each gradient to the cell that `arg_max` names."""
    total = jnp.zeros(math.prod(input_shape), jnp.promote_types(grad_output.dtype, jnp.float32))
    total = total.at[arg_max].add(grad_output.astype(total.dtype))
    return total.reshape(input_shape).astype(grad_output.dtype)


def avg_pool2d(x: jax.Array, window: Window) -> jax.Array:
    """The mean of each window. Padding counts, as zeros."""
    total = _reduce(x.astype(jnp.promote_types(x.dtype, jnp.float32)), 0, lax.add, window)
    return (total / math.prod(window.size)).astype(x.dtype)


def _lowest(dtype: Any) -> Any:
    return -math.inf if jnp.issubdtype(dtype, jnp.floating) else dtype.type(jnp.iinfo(dtype).min)


def _reduce(operands: Any, start: Any, combine: Any, window: Window) -> Any:
    size, stride, padding = window
    return lax.reduce_window(
        operands, start, combine, (1, *size, 1), (1, *stride, 1), ((0, 0), *padding, (0, 0))
    )


def _corner(shape: Shape, axis: int, window: Window) -> jax.Array:
    """The first row (axis 1) or column (axis 2) of each window, negative where it is padding."""
    return (
        lax.broadcasted_iota(jnp.int32, shape, axis) * window.stride[axis - 1] - window.padding[axis - 1][0]
    )


def _flat_index(winner: jax.Array, input_shape: Shape, window: Window) -> jax.Array:
    _, height, width, channels = input_shape
    down, across = jnp.divmod(winner.astype(jnp.int32), window.size[1])
    row, column = _corner(winner.shape, 1, window) + down, _corner(winner.shape, 2, window) + across
    image, channel = (lax.broadcasted_iota(jnp.int32, winner.shape, axis) for axis in (0, 3))
    return ((image * height + row) * width + column) * channels + channel


def _plain_winner(x: jax.Array, *, window: Window) -> jax.Array:
    def better(a: Pair, b: Pair) -> Pair:
        a_nan, b_nan = a[0] != a[0], b[0] != b[0]
        tie = (a[0] == b[0]) | (a_nan & b_nan)
        wins = jnp.where(tie, a[1] < b[1], (a[0] > b[0]) | a_nan)
        return jnp.where(wins, a[0], b[0]), jnp.where(wins, a[1], b[1])

    width = x.shape[2]
    cells = lax.broadcasted_iota(jnp.int32, x.shape, 1) * width + lax.broadcasted_iota(jnp.int32, x.shape, 2)
    start = jnp.array(_lowest(x.dtype), x.dtype), jnp.int32(jnp.iinfo(jnp.int32).max)
    row, column = jnp.divmod(_reduce((x, cells), start, better, window)[1], width)
    down, across = row - _corner(row.shape, 1, window), column - _corner(row.shape, 2, window)
    return (down * window.size[1] + across).astype(jnp.int8 if math.prod(window.size) < 128 else jnp.int32)


def _plain_take(x: jax.Array, winner: jax.Array, *, window: Window) -> jax.Array:
    return x.reshape(-1)[_flat_index(winner, x.shape, window)]


def _plain_spread(grad: jax.Array, winner: jax.Array, *, shape: Shape, window: Window) -> jax.Array:
    return max_pool2d_backward(grad, _flat_index(winner, shape, window), shape)


_winner = define("max_pool2d_winner", _plain_winner, _plain_winner)
_take = define("max_pool2d_take", _plain_take, _plain_take)
_spread = define("max_pool2d_backward", _plain_spread, _plain_spread)
define_adjoints(
    _take, lambda grad, winner, shape, window: _spread.bind(grad, winner, shape=shape, window=window)
)
define_adjoints(_spread, lambda x, winner, _, shape, window: _take.bind(x, winner, window=window))
