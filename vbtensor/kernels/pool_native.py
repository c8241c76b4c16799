"""Max-pooling in C++ (`native/pool.cc`). Each function gives None for a layer that it leaves."""

import math
from typing import TYPE_CHECKING, Any

import jax

from . import native
from .conv_xla import Shape

if TYPE_CHECKING:
    from .pool import Window


def search(part: int, x: jax.Array, *, window: "Window") -> Any:
    """The maxima (0) or the winners (1). Where both are needed, XLA merges the two calls."""
    if (shape := _pooled(x, window)) is None:
        return None
    results = [jax.ShapeDtypeStruct(shape, dtype) for dtype in (x.dtype, "int8")]
    return native.call("pool", "max_pool2d", results, x, options=_options(window))[part]


def spread(grad: jax.Array, winner: jax.Array, *, shape: Shape, window: "Window") -> Any:
    x = jax.ShapeDtypeStruct(shape, grad.dtype)
    if not grad.shape == winner.shape == _pooled(x, window):
        return None
    return native.call("pool", "max_pool2d_backward", x, grad, winner, options=_options(window))


def _pooled(x: Any, window: "Window") -> Shape | None:
    """The result's shape, given a vector of channels, winners that fit a byte and a cell in every window."""
    size, stride, padding = window
    filled = all(0 <= margin < size[i] for i in (0, 1) for margin in padding[i])
    sized = all(isinstance(n, int) for n in x.shape)
    if not (sized and filled and x.shape[3] >= 16 and math.prod(size) < 128 and native.has("pool", x)):
        return None
    counts = [(x.shape[i + 1] + sum(padding[i]) - size[i]) // stride[i] + 1 for i in (0, 1)]
    return (x.shape[0], *counts, x.shape[3]) if min(counts) > 0 else None


def _options(window: "Window") -> tuple[int, ...]:
    return *window.size, *window.stride, window.padding[0][0], window.padding[1][0]
