"""Resizing one axis at a time. Each new cell is a weighted sum of a few old ones, its *taps*."""

import itertools
import math
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.op import takes_complex
from . import native
from .precision import at_least_float32
from .reductions import argmax
from .tuned import Form, Tuned

Taps = tuple[Any, Any]  # indices and weights, both (new length, taps)


class Resizing(NamedTuple):
    """One axis. `step` is the distance between new cells, in old ones."""

    old: int
    new: int
    mode: str
    step: float = 0
    align_corners: bool = False
    antialias: bool = False


def cubic(distance: Any, a: float = -0.75) -> Any:
    """Keys' (1981) cubic at distances from 0 to 2, for NumPy's or JAX's arrays."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return (distance <= 1) * near + (distance > 1) * far


def _taps(resizing: Resizing) -> Taps:
    old, new, mode, step, align_corners, antialias = resizing
    cells = np.arange(new)[:, None]
    if mode == "area":
        first, end = cells * old // new, -(-(cells + 1) * old // new)
        indices = first + np.arange((end - first).max())
        return np.minimum(indices, end - 1), (indices < end) / (end - first)
    if mode.startswith("nearest"):  # in float32, where PyTorch's choice between two cells is made
        places = (cells + (0.5 if mode == "nearest-exact" else 0)).astype(np.float32) * np.float32(step)
        return np.minimum(places.astype(int), old - 1), np.ones((new, 1))
    centres = cells * step if align_corners else (cells + 0.5) * step - 0.5
    reach, stretch = 1 if mode == "linear" else 2, max(step, 1) if antialias else 1
    indices = np.floor(centres - reach * stretch).astype(int) + 1 + np.arange(math.ceil(2 * reach * stretch))
    distances = np.minimum(abs(indices - centres) / stretch, reach)
    weights = 1 - distances if mode == "linear" else cubic(distances, -0.5 if antialias else -0.75)
    if antialias:
        weights = weights * ((indices >= 0) & (indices < old))
        weights = weights / weights.sum(1, keepdims=True)
    return indices.clip(0, old - 1), weights


def _transposed(taps: Taps, old: int) -> Taps:
    """For each old cell, the new ones that read it."""
    readers, places = np.nonzero(taps[1])
    order = np.argsort(taps[0][readers, places], kind="stable")
    readers, places = readers[order], places[order]
    cells = taps[0][readers, places]
    turns = np.arange(len(cells)) - np.searchsorted(cells, cells)
    indices, weights = np.zeros((old, turns.max() + 1), int), np.zeros((old, turns.max() + 1))
    indices[cells, turns], weights[cells, turns] = readers, taps[1][readers, places]
    return indices, weights


def _taps_for(resizing: Resizing, back: bool) -> Taps:
    return _transposed(_taps(resizing), resizing.old) if back else _taps(resizing)


def _gather(x: Array, *, axis: int, resizing: Resizing, back: bool) -> Array:
    """Not a matrix product, whose zeros would spread a NaN along the whole axis."""
    indices, weights = _taps_for(resizing, back)
    weights = weights.astype(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - axis - 1))

    def term(tap: Any) -> Array:
        picked = jnp.take(x, indices[:, tap].astype(np.int32), axis, mode="clip")
        return jnp.where(weights[:, tap] == 0, 0, picked * weights[:, tap])

    if indices.shape[1] > 8:
        return term(slice(None)).sum(axis + 1)
    return reduce(jnp.add, map(term, range(indices.shape[1])))  # these fuse into one pass


def _gather_in_cpp(x: Array, *, axis: int, resizing: Resizing, back: bool) -> Any:
    indices, weights = _taps_for(resizing, back)
    result = jax.ShapeDtypeStruct((*x.shape[:axis], len(indices), *x.shape[axis + 1 :]), x.dtype)
    lanes = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    return native.call("resample", "resize", result, lanes, jnp.int32(indices), jnp.asarray(weights, x.dtype))


def _suits_cpp(x: Array, *, axis: int, resizing: Resizing, back: bool) -> bool:
    """XLA transposes before and after it gathers, which costs less than vectors that are almost empty."""
    is_exact = x.shape[axis] == (resizing.new if back else resizing.old)
    return is_exact and x.size >= 2**14 and math.prod(x.shape[axis + 1 :]) >= 3


# Its adjoint gathers too, where JAX's own would be a scatter.
_resize_axis = Tuned(
    "resize", _gather, Form("cpu", _gather_in_cpp, _suits_cpp, "resample"), Form("cpu", _gather)
)
_resize_axis.linear(lambda gradient, back, **options: _resize_axis(gradient, back=not back, **options))


@takes_complex
def resize(x: Array, *, axes: tuple[Resizing, ...]) -> Array:
    dtype, x = x.dtype, at_least_float32(x)
    for axis, resizing in sorted(enumerate(axes, 1), key=lambda pair: pair[1].new / pair[1].old):
        if jnp.issubdtype(dtype, jnp.inexact):
            x = _resize_axis(x, axis=axis, resizing=resizing, back=False)
        else:  # labels, by a nearest mode
            x = jnp.take(x, _taps(resizing)[0][:, 0].astype(np.int32), axis)
    return x.astype(dtype)


def adaptive_max_pool(x: Array, *, sizes: tuple[int, ...]) -> Array:
    """From the last axis, so that the first cell in row order wins a tie."""
    dtype, x = x.dtype, at_least_float32(x)
    for axis, size in reversed(list(enumerate(sizes, 1))):
        if x.shape[axis] % size:
            windows = jnp.take(x, _taps(Resizing(x.shape[axis], size, "area"))[0].astype(np.int32), axis)
        else:
            windows = x.reshape(*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :])
        x = jnp.take_along_axis(windows, argmax(windows, axis=axis + 1, keepdims=True), axis + 1).squeeze(
            axis + 1
        )
    return x.astype(dtype)


def _folded(place: Array, length: int, padding: str, align_corners: bool) -> Array:
    """A coordinate, brought inside as the padding says. On the border it has no gradient."""
    if padding == "reflection":
        low, width = (0, length - 1) if align_corners else (-0.5, length)
        place = low + width - jnp.abs((place - low) % max(2 * width, 1) - width)
    return (
        place
        if padding == "zeros"
        else jnp.where(place <= 0, 0, jnp.where(place >= length - 1, length - 1, place))
    )


def _grid_taps(coordinate: Array, length: int, mode: str, padding: str, align_corners: bool) -> list[Taps]:
    place = (coordinate + 1) / 2 * (length - 1) if align_corners else ((coordinate + 1) * length - 1) / 2
    if mode == "cubic":
        below = jnp.floor(place)
        return [
            (
                _folded(below + i, length, padding, align_corners),
                cubic(place - below - i if i < 1 else below + i - place),
            )
            for i in range(-1, 3)
        ]
    place = _folded(place, length, padding, align_corners)
    if mode == "nearest":
        return [(jnp.round(place), jnp.where(jnp.isnan(place), jnp.nan, 1))]
    below = jnp.floor(place)
    return [(below, below + 1 - place), (below + 1, place - below)]


def grid_sample(x: Array, grid: Array, *, mode: str, padding: str, align_corners: bool) -> Array:
    dtype, (batch, *sides, channels) = x.dtype, x.shape
    working = jnp.result_type(x, grid, jnp.float32)
    rows, points = x.astype(working).reshape(batch, math.prod(sides), channels), grid.astype(working)
    by_axis = [_grid_taps(points[..., -1 - i], n, mode, padding, align_corners) for i, n in enumerate(sides)]

    def term(taps: tuple[Taps, ...]) -> Array:
        flat: Any = 0
        inside, weight = jnp.bool_(True), jnp.ones((), working)
        for (place, share), length in zip(taps, sides, strict=True):
            flat = flat * length + jnp.clip(jnp.nan_to_num(place), 0, length - 1).astype(jnp.int32)
            inside, weight = inside & (place >= 0) & (place < length), weight * share
        picked = jax.vmap(lambda image, index: image[index])(rows, flat)
        return jnp.where(inside[..., None], picked, 0) * weight[..., None]

    return reduce(jnp.add, map(term, itertools.product(*by_axis))).astype(dtype)
