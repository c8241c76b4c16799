"""Convolution and its two adjoints in C++ (`native/conv.cc` and `native/winograd.cc`).

Each function gives None for a layer that it leaves to XLA.
"""

import math
from functools import partial

import jax

from . import conv_cpu, conv_xla, native
from .conv_patches import FEW_CHANNELS
from .conv_xla import Geometry, Shape, span

_CHUNK = 256  # pixels, as in the kernel


def forward(x: jax.Array, filters: jax.Array, *, geometry: Geometry) -> jax.Array | None:
    shape = _output_shape(x.shape, filters.shape, geometry)
    return _run("conv2d", x, filters, shape, (x.shape, filters.shape, shape, geometry))


def backward_input(
    grad: jax.Array, filters: jax.Array, *, shape: Shape, geometry: Geometry
) -> jax.Array | None:
    if shape[3] < FEW_CHANNELS and geometry.stride != (1, 1):  # patches fill the vectors, and this would not
        return None
    return _run("conv2d_backward_input", grad, filters, shape, (shape, filters.shape, grad.shape, geometry))


def backward_filter(grad: jax.Array, x: jax.Array, *, shape: Shape, geometry: Geometry) -> jax.Array | None:
    return _run("conv2d_backward_filter", grad, x, shape, (x.shape, shape, grad.shape, geometry))


def choose(x_shape: Shape, filter_shape: Shape, y_shape: Shape, geometry: Geometry) -> str | None:
    """The source file whose kernels beat XLA's forms, if any."""
    rows, columns, inputs, outputs = filter_shape
    n, height, width, _ = y_shape
    if (rows, columns) == (3, 3) and geometry.stride == geometry.dilation == (1, 1):
        tiles = -(-height // 4) * -(-width // 4)
        # The tiles must be half full, and many enough to repay transforming filters that stay in the cache.
        if (
            8 * tiles <= height * width
            and n * tiles >= 16
            and min(inputs, outputs) >= 16
            and inputs * outputs <= 128**2
        ):
            return "winograd"
    # On wide layers Winograd wins, or one large matmul.
    wide = 64 if conv_cpu.plan(x_shape, filter_shape, y_shape, geometry)[0] == "winograd" else 128
    # A chunk is copied with all the cells that a stride or a dilation skips.
    chunk = min(height, max(_CHUNK // width, 1)), min(width, _CHUNK)
    copied = (
        span(chunk[i], geometry.stride[i]) + span(filter_shape[i], geometry.dilation[i]) - 1 for i in (0, 1)
    )
    scattered = math.prod(copied) > 8 * math.prod(chunk) * rows * columns
    # The input gradient of a filter that covers most of the image would be mostly products with padding.
    shrinks = math.prod(x_shape[1:3]) > 4 * height * width * math.prod(geometry.stride)
    return "conv" if min(inputs, outputs) < wide and not scattered and not shrinks else None


def _output_shape(x_shape: Shape, filter_shape: Shape, geometry: Geometry) -> Shape:
    operands = (jax.ShapeDtypeStruct(shape, "float32") for shape in (x_shape, filter_shape))
    return tuple(jax.eval_shape(partial(conv_xla.forward, geometry=geometry), *operands).shape)


def _run(
    kernel: str, a: jax.Array, b: jax.Array, shape: Shape, layer: tuple[Shape, Shape, Shape, Geometry]
) -> jax.Array | None:
    x_shape, filter_shape, y_shape, geometry = layer
    sized = all(isinstance(n, int) and n > 0 for n in (*x_shape, *filter_shape, *y_shape))
    fits = sized and geometry.groups == 1 and _output_shape(x_shape, filter_shape, geometry) == y_shape
    if not (fits and (source := choose(*layer)) and native.has(source, a, b)):
        return None
    kernel = kernel if source == "conv" else f"{source}_{kernel}"
    options = *geometry.stride, *(before for before, _ in geometry.padding), *geometry.dilation
    result: jax.Array = native.call(
        source, kernel, jax.ShapeDtypeStruct(shape, a.dtype), a, b, options=options
    )
    return result
