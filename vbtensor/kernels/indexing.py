"""Reading and writing by index.

An index is a window, whose start is an operand so that `x[i]` and `x[i : i + n]` compile once for all `i`,
followed by a pattern that is applied to the window.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..core.op import takes_complex
from .elementwise import broadcast_to
from .precision import at_least_float32

ARRAY = "array"  # in a pattern, the place of the next index array


class Selection(NamedTuple):
    sizes: tuple[int, ...]  # of the window
    moving: tuple[int, ...]  # the axes along which it is smaller than the tensor
    pattern: tuple[Any, ...]  # 0, None, Ellipsis, ARRAY, or a slice's step as a 1-tuple


def _parts(x: Array, operands: tuple[Any, ...], selection: Selection) -> tuple[Array, list[Any], Any]:
    remaining = iter(operands)
    starts = [jnp.int32(next(remaining) if axis in selection.moving else 0) for axis in range(x.ndim)]
    index = tuple(
        _signed(next(remaining))
        if item == ARRAY
        else slice(None, None, *item)
        if type(item) is tuple
        else item
        for item in selection.pattern
    )
    window = lax.dynamic_slice(x, starts, selection.sizes) if selection.moving else x
    return window, starts, index


def _signed(indices: Array) -> Array:
    """Narrow integers would overflow when the axis length is added to a negative one."""
    return indices.astype(jnp.int32) if indices.dtype.itemsize < 4 else indices


def _gathered(gather: Callable[[Array], Array], x: Array) -> Array:
    """The gradient adds up repeated indices, and in bfloat16 a running sum of ones would stall at 256."""
    return gather(at_least_float32(x)).astype(x.dtype)


@takes_complex
def getitem(x: Array, *operands: Any, selection: Selection) -> Array:
    window, _, index = _parts(x, operands, selection)
    if ARRAY not in selection.pattern:
        return window[index]
    return _gathered(lambda source: source.at[index].get(mode="fill"), window)


@takes_complex
def setitem(x: Array, value: Array, *operands: Any, selection: Selection) -> Array:
    window, starts, index = _parts(x, operands, selection)
    shape, value = jax.eval_shape(lambda w: w[index], window).shape, jnp.asarray(value)
    spare = (1,) * (value.ndim - len(shape))  # NumPy drops leading axes of length 1
    value = broadcast_to(value, shape=spare + shape).reshape(shape)
    window = window.at[index].set(value.astype(x.dtype), mode="drop")
    return lax.dynamic_update_slice(x, window, starts) if selection.moving else window


@takes_complex
def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    filling = broadcast_to(jnp.asarray(value).astype(x.dtype), shape=x.shape)
    return jnp.where(jnp.broadcast_to(mask, x.shape), filling, x)


@takes_complex
def take_along_axis(x: Array, indices: Array, *, axis: int) -> Array:
    return _gathered(lambda source: jnp.take_along_axis(source, _signed(indices), axis, mode="fill"), x)


@takes_complex
def take(x: Array, indices: Array, *, axis: int) -> Array:
    return _gathered(lambda source: jnp.take(source, _signed(indices), axis, mode="fill"), x)


def one_hot(indices: Array, *, classes: int, dtype: Any) -> Array:
    return (_signed(indices)[..., None] == jnp.arange(classes)).astype(dtype)
