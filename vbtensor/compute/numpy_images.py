"""Convolution and pooling in NumPy, one filter tap at a time, for `TensorComputeBase`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def _taps(size: Sequence[int], output: Sequence[int], stride: int) -> Iterator[tuple[int, int, Any]]:
    """Each tap (i, j), and the index of the padded cells that it covers."""
    for i, j in itertools.product(range(size[0]), range(size[1])):
        yield i, j, np.s_[:, i : i + output[1] * stride : stride, j : j + output[2] * stride : stride]


def _padded(x: Array, padding: int, fill: int = 0) -> Array:
    return np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)], constant_values=fill)


def conv2d(x: Array, filters: Array, output: Sequence[int], stride: int, padding: int) -> Array:
    x, y = _padded(x, padding), np.zeros(output)
    for i, j, cells in _taps(filters.shape, output, stride):
        y += x[cells] @ filters[i, j]
    return y


def conv2d_backward_input(
    gradient: Array, filters: Array, shape: Sequence[int], stride: int, padding: int
) -> Array:
    dx = _padded(np.zeros(shape), padding)
    for i, j, cells in _taps(filters.shape, gradient.shape, stride):
        dx[cells] += gradient @ filters[i, j].T
    return dx[:, padding : padding + shape[1], padding : padding + shape[2]]


def conv2d_backward_filter(
    gradient: Array, x: Array, shape: Sequence[int], stride: int, padding: int
) -> Array:
    x, dw = _padded(x, padding), np.zeros(shape)
    for i, j, cells in _taps(shape, gradient.shape, stride):
        dw[i, j] = np.tensordot(x[cells], gradient, ((0, 1, 2), (0, 1, 2)))
    return dw


def max_pool2d_indices(x: Array, output: Sequence[int], size: int, stride: int, padding: int) -> Array:
    """The flat index of each window's winner. An index of -1 stands for padding, and for no winner yet."""
    values, places = _padded(x, padding), _padded(np.arange(x.size).reshape(x.shape), padding, -1)
    best, winner = np.zeros(output, x.dtype), np.full(output, -1)
    for _, _, cells in _taps((size, size), output, stride):
        value, place = values[cells], places[cells]
        wins = (place >= 0) & ((winner < 0) | (value > best) | (np.isnan(value) & ~np.isnan(best)))
        best, winner = np.where(wins, value, best), np.where(wins, place, winner)
    return winner


def max_pool2d_backward(gradient: Array, indices: Array, shape: Sequence[int]) -> Array:
    dx = np.zeros(math.prod(shape), gradient.dtype)
    np.add.at(dx, indices.ravel(), gradient.ravel())
    return dx.reshape(shape)
