"""Max and average pooling over NHWC images.

Max-pooling notes each window's *winner*, the place of its maximum counted in row order, and the backward pass
sends the gradient there. Padding never wins, the first cell wins a tie, and NaN wins over numbers.

On a CPU a small window is unrolled into strided slices. XLA does not fuse `reduce_window` with its neighbours
there, and the gradient of its maximum is a scalar loop that searches every window again.
"""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from . import pool_native
from .conv_xla import Geometry, Shape, span
from .primitive import define, define_adjoints
from .scaling import added_up
from .windows import pad, slide, unfold

Pair = tuple[jax.Array, jax.Array]

_MOST_SLICES = 25


class Window(NamedTuple):
    """A pooling window. Pairs are (rows, columns), and each padding is (before, after)."""

    size: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))


def max_pool2d(x: jax.Array, window: Window) -> jax.Array:
    """The largest value in each window."""
    y: jax.Array = _max.bind(x, window=window)
    return y


def max_pool2d_indices(x: jax.Array, window: Window) -> jax.Array:
    """The flat index into `x` of each window's winner, as int32."""
    index = _flat_index(_winner.bind(x, window=window), x.shape, window)
    return lax.broadcasted_iota(jnp.int32, index.shape, 0) * math.prod(x.shape[1:]) + index


def max_pool2d_backward(grad_output: jax.Array, arg_max: jax.Array, input_shape: Shape) -> jax.Array:
    """Add each gradient to the cell that `arg_max` names."""
    wide = _widen(grad_output)
    total = jnp.zeros(math.prod(input_shape), wide.dtype).at[arg_max].add(wide)
    return total.reshape(input_shape).astype(grad_output.dtype)


def avg_pool2d(x: jax.Array, window: Window) -> jax.Array:
    """The mean of each window. Padding counts, as zeros."""
    return added_up(lambda x: _sum.bind(x, window=window) / math.prod(window.size), _widen(x)).astype(x.dtype)


def _widen(a: jax.Array) -> jax.Array:
    return a.astype(jnp.promote_types(a.dtype, jnp.float32))


def _lowest(dtype: Any) -> Any:
    return dtype.type(-math.inf if jnp.issubdtype(dtype, jnp.floating) else np.iinfo(dtype).min)


def _reduce(operands: Any, start: Any, combine: Any, window: Window) -> Any:
    size, stride, padding = window
    margins = ((0, 0), *padding, (0, 0))
    return lax.reduce_window(operands, start, combine, (1, *size, 1), (1, *stride, 1), margins)


def _corner(shape: Shape, axis: int, window: Window) -> jax.Array:
    """The first row (axis 1) or column (axis 2) of each window, negative where it is padding."""
    index = lax.broadcasted_iota(jnp.int32, shape, axis)
    return index * window.stride[axis - 1] - window.padding[axis - 1][0]


def _flat_index(winner: jax.Array, input_shape: Shape, window: Window) -> jax.Array:
    """Each winner's flat index within its own image."""
    _, _, width, channels = input_shape
    down, across = jnp.divmod(winner.astype(jnp.int32), window.size[1])
    row, column = _corner(winner.shape, 1, window) + down, _corner(winner.shape, 2, window) + across
    return (row * width + column) * channels + lax.broadcasted_iota(jnp.int32, winner.shape, 3)


def _search(x: jax.Array, window: Window) -> Pair:
    """Each window's maximum and its place in the image. With `lax.max` alone, jax 0.10 drops NaN on a CPU."""

    def better(a: Pair, b: Pair) -> Pair:
        a_nan, b_nan = a[0] != a[0], b[0] != b[0]
        tie = (a[0] == b[0]) | (a_nan & b_nan)
        wins = jnp.where(tie, a[1] < b[1], (a[0] > b[0]) | a_nan)
        return jnp.where(wins, a[0], b[0]), jnp.where(wins, a[1], b[1])

    row, column = (lax.broadcasted_iota(jnp.int32, x.shape, axis) for axis in (1, 2))
    start = _lowest(x.dtype), jnp.int32(np.iinfo(jnp.int32).max)
    found: Pair = _reduce((lax.stop_gradient(x), row * x.shape[2] + column), start, better, window)
    return found


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _plain_max(x: jax.Array, window: Window) -> jax.Array:
    return _search(x, window)[0]


@_plain_max.defjvp
def _plain_max_jvp(window: Window, primals: Any, tangents: Any) -> Pair:
    """For a gradient taken outside `jax.vmap`, which has by then put this form in the primitive's place."""
    winner = _plain_winner(*primals, window=window)
    return _plain_max(primals[0], window), _plain_take(tangents[0], winner, window=window)


def _plain_winner(x: jax.Array, *, window: Window) -> jax.Array:
    row, column = jnp.divmod(_search(x, window)[1], x.shape[2])
    down, across = row - _corner(row.shape, 1, window), column - _corner(row.shape, 2, window)
    return (down * window.size[1] + across).astype(jnp.int8 if math.prod(window.size) < 128 else jnp.int32)


def _plain_take(x: jax.Array, winner: jax.Array, *, window: Window) -> jax.Array:
    return jax.vmap(lambda image, index: image.ravel()[index])(x, _flat_index(winner, x.shape, window))  # type: ignore[no-any-return]


def _plain_spread(grad: jax.Array, winner: jax.Array, *, shape: Shape, window: Window) -> jax.Array:
    # Image by image, so that XLA can see that a sharded batch needs no exchange.
    return jax.vmap(partial(max_pool2d_backward, input_shape=shape[1:]))(
        grad, _flat_index(winner, shape, window)
    )


def _plain_sum(x: jax.Array, *, window: Window) -> jax.Array:
    total: jax.Array = _reduce(x, 0, lax.add, window)
    return total


def _plain_share(grad: jax.Array, *, shape: Shape, window: Window) -> jax.Array:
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
    return _plain_sum(spaced, window=Window(size, (1, 1)))


def _unrolled(x: jax.Array, start: Any, combine: Any, window: Window) -> jax.Array:
    """Reduce down and then across, which takes rows + columns slices and not their product."""
    x = reduce(combine, slide(pad(x, window.padding, start), 1, window.size[0], window.stride[0]))
    return reduce(combine, slide(x, 2, window.size[1], window.stride[1]))


def _larger(a: jax.Array, b: jax.Array) -> jax.Array:
    """Not `jnp.maximum`, which loses NaN on jax 0.10 when XLA fuses it into a sum."""
    return jnp.where((b > a) | (b != b), b, a)


def _cpu_max(x: jax.Array, *, window: Window) -> jax.Array:
    if sum(window.size) > _MOST_SLICES:
        return _plain_max(x, window=window)
    return _unrolled(x, _lowest(x.dtype), _larger, window)


def _cpu_sum(x: jax.Array, *, window: Window) -> jax.Array:
    if math.prod(window.size) > _MOST_SLICES:
        return _plain_sum(x, window=window)
    return _unrolled(x, 0, jnp.add, window)


def _cpu_winner(x: jax.Array, *, window: Window) -> jax.Array:
    if math.prod(window.size) > _MOST_SLICES:
        return _plain_winner(x, window=window)
    best, *cells = unfold(x, window.size, Geometry(window.stride, window.padding), _lowest(x.dtype))
    # Start from the first cell inside the image: padding is never larger, so it cannot take over.
    down, across = (jnp.maximum(-_corner(best.shape, axis, window), 0) for axis in (1, 2))
    winner = down * window.size[1] + across
    for place, cell in enumerate(cells, 1):
        winner = jnp.where((cell <= best) | (best != best), winner, place)
        best = jnp.maximum(best, cell)
    return winner.astype(jnp.int8)


def _cpu_spread(
    grad: jax.Array, winner: jax.Array | None = None, *, shape: Shape, window: Window
) -> jax.Array:
    """Give each window's gradient to its winner, or without `winner` to all of its cells.

    Cut into blocks of one stride, the image has every block under the same few windows. So each block is a
    sum of masked broadcasts: one pass, and no scatter.
    """
    size, stride, padding = window
    reach = tuple(-(-size[i] // stride[i]) for i in (0, 1))
    if math.prod(reach) > _MOST_SLICES or math.prod(size) >= 128:
        if winner is None:
            return _plain_share(grad, shape=shape, window=window)
        return _plain_spread(grad, winner, shape=shape, window=window)
    rows, columns = (-(-(shape[i + 1] + padding[i][0]) // stride[i]) for i in (0, 1))
    blocks = (len(grad), rows, stride[0], columns, stride[1], shape[3])
    margins = (reach[0] - 1, rows - grad.shape[1]), (reach[1] - 1, columns - grad.shape[2])

    def nearest_first(a: jax.Array) -> list[jax.Array]:
        return [cell[:, :, None, :, None] for cell in reversed(unfold(a, reach, Geometry(padding=margins)))]

    winners, terms = None if winner is None else nearest_first(winner), []
    for index, term in enumerate(nearest_first(_widen(grad))):
        down = lax.broadcasted_iota(jnp.int32, blocks, 2) + index // reach[1] * stride[0]
        across = lax.broadcasted_iota(jnp.int32, blocks, 4) + index % reach[1] * stride[1]
        chosen = down < size[0] if winners is None else winners[index] == down * size[1] + across
        terms.append(jnp.where(chosen & (across < size[1]), term, 0))
    images = reduce(jnp.add, terms).reshape(len(grad), rows * stride[0], columns * stride[1], shape[3])
    return images[:, padding[0][0] :, padding[1][0] :][:, : shape[1], : shape[2]].astype(grad.dtype)


def _max_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array], *, window: Window) -> Pair:
    winner = _winner.bind(*primals, window=window)
    return _max_beside_winner.bind(*primals, window=window), _take.bind(*tangents, winner, window=window)


# Alone, the maxima are quicker in XLA, which fuses them with the ops around. With the winners they come free.
_max = define("max_pool2d", _plain_max, _cpu_max)
_max_beside_winner = define("max_pool2d", _plain_max, _cpu_max, native=partial(pool_native.search, 0))
_winner = define("max_pool2d_winner", _plain_winner, _cpu_winner, native=partial(pool_native.search, 1))
_take = define("max_pool2d_take", _plain_take, _plain_take)
_spread = define("max_pool2d_backward", _plain_spread, _cpu_spread, native=pool_native.spread)
_sum = define("sum_pool2d", _plain_sum, _cpu_sum)
_share = define("sum_pool2d_backward", _plain_share, _cpu_spread)

ad.primitive_jvps[_max] = ad.primitive_jvps[_max_beside_winner] = _max_jvp
ad.defjvp(_winner, None)
define_adjoints(
    _take, lambda grad, winner, shape, window: _spread.bind(grad, winner, shape=shape, window=window)
)
define_adjoints(_spread, lambda x, winner, _, shape, window: _take.bind(x, winner, window=window))
ad.deflinear2(_sum, lambda grad, x, window: [_share.bind(grad, shape=x.aval.shape, window=window)])
ad.deflinear2(_share, lambda x, grad, shape, window: [_sum.bind(x, window=window)])
