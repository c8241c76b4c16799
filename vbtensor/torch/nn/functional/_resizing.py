"""Padding, resampling and patches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ..._core.calls import converted, native, number, public, sizes_of
from ..._core.missing import unsupported
from ..._core.state import wrap
from ._layout import Sizes, channels_last, each, spatial

if TYPE_CHECKING:
    from ..._tensor import Tensor

__all__ = [
    "affine_grid", "channel_shuffle", "fold", "grid_sample", "interpolate", "pad", "pixel_shuffle",
    "pixel_unshuffle", "unfold", "upsample", "upsample_bilinear", "upsample_nearest",
]  # fmt: skip


@public
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    amounts, x = sizes_of([pad]), input._held()
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad: {list(amounts)} must be pairs, for at most {input.ndim} dimensions.")
    pairs = [(0, 0)] * (input.ndim - len(amounts) // 2) + list(
        zip(amounts[-2::-2], amounts[::-2], strict=True)
    )
    pairs = [pairs[axis] for axis in input._order or range(input.ndim)]
    if mode in ("reflect", "circular") and any(
        max(pair) + (mode == "reflect") > n for pair, n in zip(pairs, x.shape, strict=True) if n
    ):
        raise RuntimeError(
            f"pad: {mode} padding of {list(amounts)} is too wide for the shape {list(input.shape)}."
        )
    cut = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)
    if (has_cuts := min(amounts, default=0) < 0) and mode == "circular":
        x, has_cuts = x[cut], False
    widths = [(max(before, 0), max(after, 0)) for before, after in pairs]
    y = vb.pad(x, widths or 0, mode, number(value or 0))
    return wrap(y[cut] if has_cuts else y, input._order)


@public
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    rank = input.ndim - 2
    if {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(
        mode, rank
    ) != rank or mode == "lanczos":
        raise unsupported(f"interpolate with mode={mode!r} on {input.ndim} dimensions")
    if align_corners and antialias:
        raise unsupported("interpolate with both align_corners and antialias")
    if recompute_scale_factor:
        size = [
            math.floor(n * factor)
            for n, factor in zip(input.shape[2:], each(scale_factor, rank), strict=True)
        ]
        scale_factor = None
    sizes = None if size is None else sizes_of([each(size, rank)])

    def run(x: vb.Tensor) -> vb.Tensor:
        y = vb.interpolate(x, sizes, scale_factor, mode, align_corners, antialias)
        return y if y.dtype == x.dtype else converted(y.round().clip(0, 255), x.dtype)

    return spatial(run, input, rank)


def upsample(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", True)


@public
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    return spatial(
        lambda x: vb.grid_sample(x, grid._native(), mode, padding_mode, bool(align_corners)),
        input,
        input.ndim - 2,
    )


@public
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    return wrap(vb.affine_grid(theta._native(), tuple(size[2:]), bool(align_corners)))


def _on_images(function: Any, x: Tensor, factor: int) -> Tensor:
    if x.ndim <= 4:
        return spatial(lambda held: function(held, factor), x, 2)
    return _on_images(function, x.flatten(0, -4), factor).unflatten(0, x.shape[:-3])


@public
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    return _on_images(vb.pixel_shuffle, input, upscale_factor)


@public
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    return _on_images(vb.pixel_unshuffle, input, downscale_factor)


@public
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    x = input._in(order := channels_last(input.ndim))
    return wrap(x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups).mT.reshape(x.shape), order)


@public
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    if input.ndim == 3:
        return unfold(input[None], kernel_size, dilation, padding, stride)[0]
    patches = vb.unfold(
        input._in(channels_last(4)), *(each(x, 2) for x in (kernel_size, dilation, padding, stride))
    )
    (batch, count, width), channels = patches.shape, input.shape[1]
    return wrap(
        patches.reshape(batch, count, width // channels, channels)
        .transpose(0, 3, 2, 1)
        .reshape(batch, width, count)
    )


@public
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    if input.ndim == 2:
        return fold(input[None], output_size, kernel_size, dilation, padding, stride)[0]
    (batch, width, count), taps = input.shape, math.prod(each(kernel_size, 2))
    patches = (
        native(input)
        .reshape(batch, width // taps, taps, count)
        .transpose(0, 3, 2, 1)
        .reshape(batch, count, width)
    )
    settings = (each(x, 2) for x in (output_size, kernel_size, dilation, padding, stride))
    return wrap(vb.fold(patches, *settings), channels_last(4))
