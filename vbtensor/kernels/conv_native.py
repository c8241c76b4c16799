"""Convolution and its two adjoints in C++ (`native/conv.cc`). Each gives None for a layer that it leaves."""

import jax

from . import conv_cpu, conv_xla, native
from .conv_patches import FEW_CHANNELS
from .conv_xla import Geometry, Shape


def forward(x: jax.Array, filters: jax.Array, *, geometry: Geometry) -> jax.Array | None:
    shape = jax.eval_shape(lambda *operands: conv_xla.forward(*operands, geometry=geometry), x, filters).shape
    return _run("conv2d", x, filters, shape, geometry, (x.shape, filters.shape, shape))


def backward_input(
    grad: jax.Array, filters: jax.Array, *, shape: Shape, geometry: Geometry
) -> jax.Array | None:
    if shape[3] < FEW_CHANNELS and geometry.stride != (1, 1):  # patches fill the vectors, and this would not
        return None
    return _run("conv2d_backward_input", grad, filters, shape, geometry, (shape, filters.shape, grad.shape))


def backward_filter(grad: jax.Array, x: jax.Array, *, shape: Shape, geometry: Geometry) -> jax.Array | None:
    return _run("conv2d_backward_filter", grad, x, shape, geometry, (x.shape, shape, grad.shape))


def _run(
    kernel: str,
    a: jax.Array,
    b: jax.Array,
    shape: Shape,
    geometry: Geometry,
    layer: tuple[Shape, Shape, Shape],
) -> jax.Array | None:
    if not (0 not in shape and native.has("conv", a, b) and conv_cpu.suits_native(*layer, geometry)):
        return None
    options = *geometry.stride, *(before for before, _ in geometry.padding), *geometry.dilation
    result: jax.Array = native.call(
        "conv", kernel, jax.ShapeDtypeStruct(shape, a.dtype), a, b, options=options
    )
    return result
