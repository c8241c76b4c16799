"""The stencils in NumPy, for `TensorComputeBase`. `fluid` is a bool array in the field's shape."""

import itertools
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def neighbour_sum(x: Array, fluid: Array) -> Array:
    """The sum over each cell's fluid neighbours."""
    padded = np.pad(np.where(fluid, x, 0), 1)
    shifted = (np.roll(padded, step, axis) for axis in range(3) for step in (-1, 1))
    return sum(shifted, np.zeros_like(padded))[1:-1, 1:-1, 1:-1]


def _interior(fluid: Array) -> Array:
    inside = np.zeros_like(fluid)
    inside[1:-1, 1:-1, 1:-1] = fluid[1:-1, 1:-1, 1:-1]
    return inside


def laplacian7(src: Array, fluid: Array, count: Array) -> Array:
    return np.where(_interior(fluid), neighbour_sum(src, fluid) - count * src, 0.0)


def jacobi_stencil7(
    rhs: Array, fluid: Array, count: Array, alpha: float, beta: float, iterations: int, initial: Array
) -> Array:
    divisor = beta if beta > 0 else np.where(count == 0, 1, count)
    x, swept = np.where(fluid, initial, 0.0), _interior(fluid)
    for _ in range(iterations):
        x = np.where(swept, (alpha * neighbour_sum(x, fluid) + rhs) / divisor, x)
    return x


def advect_trilinear(src: Array, velocities: list[Array], dt: float, fluid: Array) -> Array:
    brackets = []
    for cell, velocity, n in zip(np.indices(src.shape), velocities, src.shape, strict=True):
        position = np.minimum(np.maximum(cell - dt * velocity, 0.5), n - 1.5)
        below = np.floor(np.nan_to_num(position)).astype(int)  # a NaN stays in the weights
        weight = position - below
        brackets.append([(below.clip(0, n - 1), 1 - weight), ((below + 1).clip(0, n - 1), weight)])
    total = np.zeros(src.shape)
    for (i, a), (j, b), (k, c) in itertools.product(*brackets):
        total += a * b * c * src[i, j, k]
    return np.where(fluid, total, 0.0)
