"""Plain formulas for the ops. `xp` is NumPy, for values, or `jax.numpy`, for `jax.grad` to differentiate."""

import math

import jax.scipy.special
import numpy as np


def erf(xp, x):
    return np.vectorize(math.erf)(x) if xp is np else jax.scipy.special.erf(x)


def sigmoid(xp, x):
    return 1 / (1 + xp.exp(-x))


def log_softmax(xp, x, axis=-1):
    return x - xp.log(xp.exp(x).sum(axis, keepdims=True))


def layer_norm(xp, x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def attention(xp, q, k, v, mask):
    weights = xp.exp(xp.einsum("bhqd,bhkd->bhqk", q, k) / math.sqrt(q.shape[-1])) * mask
    return weights / weights.sum(-1, keepdims=True) @ v


def taps(length, size, stride=1, padding=0, dilation=1):
    """(size, outputs, length), with 1 where a window's tap reads a cell."""
    span = dilation * (size - 1) + 1
    if padding == "same":
        outputs = math.ceil(length / stride)
        before = max((outputs - 1) * stride + span - length, 0) // 2
    else:
        outputs, before = (length + 2 * padding - span) // stride + 1, padding
    cells = dilation * np.arange(size)[:, None] + stride * np.arange(outputs) - before
    return (cells[..., None] == np.arange(length)).astype(float)


def ungrouped(xp, filters, groups):
    """Grouped filters as the block-diagonal filters of an ordinary convolution."""
    blocks = np.kron(np.eye(groups), np.ones((filters.shape[2], filters.shape[3] // groups)))
    return xp.tile(filters, (1, 1, groups, 1)) * blocks


def conv(xp, x, filters, rows, columns):
    return xp.einsum("aiy,bjx,nyxc,abco->nijo", rows, columns, x, filters, optimize=True)


def conv_input(xp, gradient, filters, rows, columns):
    return xp.einsum("aiy,bjx,nijo,abco->nyxc", rows, columns, gradient, filters, optimize=True)


def conv_filter(xp, gradient, x, rows, columns):
    return xp.einsum("aiy,bjx,nijo,nyxc->abco", rows, columns, gradient, x, optimize=True)


def windows(xp, x, rows, columns, padding):
    """(batch, height, width, channel, cell of the window), with `padding` in the cells outside x."""
    cells = xp.einsum("aiy,bjx,nyxc->nijcab", rows, columns, x, optimize=True)
    inside = np.einsum("aiy,bjx->ijab", rows, columns)[:, :, None] > 0
    return xp.where(inside, cells, padding).reshape(*cells.shape[:4], len(rows) * len(columns))


def _neighbours(xp, field):
    return sum(xp.roll(field, step, axis) for step in (1, -1) for axis in range(3))


def _interior(mask):
    return np.pad(mask[1:-1, 1:-1, 1:-1], 1)


def laplacian(xp, field, mask):
    return _interior(mask) * (_neighbours(xp, field * mask) - _neighbours(np, 1.0 * mask) * field)


def jacobi(xp, rhs, field, mask, alpha, beta, iterations):
    field = field * mask
    for _ in range(iterations):
        field = xp.where(_interior(mask), (alpha * _neighbours(xp, field) + rhs) / beta, field)
    return field


def advect(xp, field, velocity, dt, mask):
    hats = []
    for cell, speed, length in zip(np.indices(field.shape), velocity, field.shape, strict=True):
        source = xp.clip(cell - dt * speed, 0.5, length - 1.5)
        hats.append(xp.maximum(1 - xp.abs(source[..., None] - np.arange(length)), 0))
    return mask * xp.einsum("ijka,ijkb,ijkc,abc->ijk", *hats, field)
