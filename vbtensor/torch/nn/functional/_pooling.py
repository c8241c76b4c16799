"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import vbtensor as vb

from ....core.dispatch import apply
from ....kernels.pool.plain import largest
from ..._core.calls import public
from ..._core.host import Array
from ..._core.state import wrap
from ._layout import Sizes, each, spatial

if TYPE_CHECKING:
    from ..._tensor import Tensor

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d",
    "lp_pool2d", "lp_pool3d", "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d",
    "max_unpool3d",
]  # fmt: skip


def _largest(x: Tensor, taps: Sequence[Array]) -> tuple[Tensor, Tensor]:
    """The maxima and their places in a plane. `taps[axis][window]` are a window's cells on an axis."""
    rank, places = len(taps), np.zeros((), np.int64)
    for axis, cells in enumerate(taps):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = cells.shape
        places = places * x.shape[axis - rank] + cells.reshape(shape)
    sides = *x.shape[:-rank], *places.shape[:rank]
    windows = places.reshape(math.prod(places.shape[:rank]), -1)
    values, chosen = apply(largest, x._native().flatten(-rank), windows)
    return wrap(values.reshape(sides)), wrap(chosen.reshape(sides))


def _taps(side: int, size: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> Array:
    """A cell in the padding is replaced by one beside it in the same window, which changes no maximum."""
    count = (side + 2 * padding - dilation * (size - 1) - 1 + (stride - 1) * ceil_mode) // stride + 1
    count -= ceil_mode and (count - 1) * stride >= side + padding
    cells = np.arange(count)[:, None] * stride - padding + np.arange(size) * dilation
    inside = (cells >= 0) & (cells < side)
    if count < 1 or not inside.any(1).all():
        raise NotImplementedError(
            "vbtensor.torch does not implement a pooling window that holds only padding."
        )
    return cells.clip(
        np.where(inside, cells, side).min(1)[:, None], np.where(inside, cells, 0).max(1)[:, None]
    )


def _max_pool(rank: int, function: Callable[..., vb.Tensor]) -> Callable[..., Any]:
    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        *window, dilations = (each(x, rank) for x in (kernel_size, stride or kernel_size, padding, dilation))
        if not return_indices and max(dilations) == 1:
            return spatial(lambda x: function(x, *window, ceil_mode=ceil_mode), input, rank)
        found = _largest(input, list(map(_taps, input.shape[-rank:], *window, dilations, [ceil_mode] * rank)))
        return found if return_indices else found[0]

    pool.__name__ = function.__name__
    return public(pool)


def _avg_pool(rank: int, function: Callable[..., vb.Tensor]) -> Callable[..., Tensor]:
    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        size, step, margin = (each(x, rank) for x in (kernel_size, stride or kernel_size, padding))

        def run(x: vb.Tensor) -> vb.Tensor:
            means = function(x, size, step, margin, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
            if divisor_override is None:
                return means
            ends = zip(means.shape[1:-1], x.shape[1:-1], size, step, margin, strict=True)
            edges = [(p, max((count - 1) * s + k - n - p, 0)) for count, n, k, s, p in ends]
            return function(vb.pad(x, [(0, 0), *edges, (0, 0)]), size, step) * (
                math.prod(size) / divisor_override
            )

        return spatial(run, input, rank)

    pool.__name__ = function.__name__
    return public(pool)


def _adaptive(rank: int, function: Callable[..., vb.Tensor]) -> Callable[..., Any]:
    def pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        sides = input.shape[-rank:]
        counts = [side if n is None else n for n, side in zip(each(output_size, rank), sides, strict=True)]
        if not return_indices:
            return spatial(lambda x: function(x, counts), input, rank)
        taps = []
        for side, count in zip(sides, counts, strict=True):
            starts, ends = np.arange(count) * side // count, -(-np.arange(1, count + 1) * side // count)
            taps.append(np.minimum(starts[:, None] + np.arange(max(ends - starts)), ends[:, None] - 1))
        return _largest(input, taps)

    pool.__name__ = function.__name__
    return public(pool)


def _lp_pool(rank: int, average: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            return sign * (max_pool1d, max_pool2d, max_pool3d)[rank - 1](  # type: ignore[no-any-return]
                sign * input.abs(), kernel_size, stride, 0, 1, ceil_mode
            )
        means = average(input**norm_type, kernel_size, stride, 0, ceil_mode)
        return (means.sign() * means.abs().relu() * math.prod(each(kernel_size, rank))) ** (1 / norm_type)

    return public(pool)


def _unpool(rank: int) -> Callable[..., Tensor]:
    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Any = None,
    ) -> Tensor:
        window = zip(
            input.shape[-rank:],
            *(each(x, rank) for x in (kernel_size, stride or kernel_size, padding)),
            strict=True,
        )
        sides = (
            [(n - 1) * s + k - 2 * p for n, k, s, p in window] if output_size is None else output_size[-rank:]
        )
        planes = input.new_zeros(*input.shape[:-rank], math.prod(sides))
        return planes.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, sides)

    return public(unpool)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3), (vb.max_pool1d, vb.max_pool2d, vb.max_pool3d))  # type: ignore[arg-type]
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3), (vb.avg_pool1d, vb.avg_pool2d, vb.avg_pool3d))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3), (avg_pool1d, avg_pool2d, avg_pool3d))
max_unpool1d, max_unpool2d, max_unpool3d = map(_unpool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_max_pool1d = (
    _adaptive(1, vb.adaptive_avg_pool1d),
    _adaptive(1, vb.adaptive_max_pool1d),
)
adaptive_avg_pool2d, adaptive_max_pool2d = (
    _adaptive(2, vb.adaptive_avg_pool2d),
    _adaptive(2, vb.adaptive_max_pool2d),
)
adaptive_avg_pool3d, adaptive_max_pool3d = (
    _adaptive(3, vb.adaptive_avg_pool3d),
    _adaptive(3, vb.adaptive_max_pool3d),
)
