"""Convolution and its two adjoints as XLA's own op, which cuDNN runs on a GPU."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

Shape = tuple[int, ...]


class Geometry(NamedTuple):
    """How a filter moves over an image. Pairs are (rows, columns), and each padding is (before, after)."""

    stride: tuple[int, int] = (1, 1)
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    precision: str | None = None  # JAX's setting at the call; by the time of lowering it may have changed


def span(count: int, step: int) -> int:
    """The cells from the first to the last of `count` taps that lie `step` apart."""
    return (count - 1) * step + 1


def forward(x: jax.Array, filters: jax.Array, *, geometry: Geometry) -> jax.Array:
    """Cross-correlate NHWC images with (KH, KW, C / groups, OutC) filters."""
    stride, padding, dilation, groups, precision = geometry
    layout = ("NHWC", "HWIO", "NHWC")
    with jax.default_matmul_precision(precision):
        return lax.conv_general_dilated(x, filters, stride, padding, None, dilation, layout, groups)


def backward_input(grad: jax.Array, filters: jax.Array, *, shape: Shape, geometry: Geometry) -> jax.Array:
    """Correlate the gradient, spread out by the stride, with the flipped filters."""
    stride, padding, dilation, groups, precision = geometry
    rows, columns, inputs, outputs = filters.shape
    by_group = filters.reshape(rows, columns, inputs, groups, outputs // groups).swapaxes(2, 3)
    flipped = jnp.flip(by_group.reshape(rows, columns, groups * inputs, outputs // groups), (0, 1))
    margins = [
        (span(taps, gap) - 1 - before, size + before - span(windows, step))
        for size, windows, taps, step, gap, (before, _) in zip(
            shape[1:3], grad.shape[1:3], (rows, columns), stride, dilation, padding, strict=True
        )
    ]
    layout = ("NHWC", "HWOI", "NHWC")
    with jax.default_matmul_precision(precision):
        return lax.conv_general_dilated(grad, flipped, (1, 1), margins, stride, dilation, layout, groups)


def backward_filter(grad: jax.Array, x: jax.Array, *, shape: Shape, geometry: Geometry) -> jax.Array:
    """Correlate the images with the gradient, the batch playing the part of the channels."""
    stride, padding, dilation, groups, precision = geometry
    margins = [
        (before, span(taps, gap) + span(windows, step) - 1 - size - before)
        for size, windows, taps, step, gap, (before, _) in zip(
            x.shape[1:3], grad.shape[1:3], shape[:2], stride, dilation, padding, strict=True
        )
    ]
    layout = ("CHWN", "IHWO", "HWNC")
    with jax.default_matmul_precision(precision):
        return lax.conv_general_dilated(x, grad, dilation, margins, None, stride, layout, 1, groups)
