"""Which form of a convolution a CPU runs. docs/kernels.md gives these rules as a table."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from . import conv_patches, conv_winograd, conv_xla
from .conv_xla import Geometry, Shape

Form = Callable[[jax.Array, jax.Array], jax.Array]

_FEWEST_PRODUCTS = 2**20  # a smaller layer would never win back a tuned form's compile time
_MOST_TAPS = 49  # a tuned form has code for every tap
_SCRATCH_BYTES = 40 * 2**20  # a batch whose patches or tiles take more is worked through in chunks
_CACHE_BYTES = 4 * 2**20
_TILES = {(3, 3): (2, 4, 5), (5, 5): (2, 4)}  # by filter size; larger tiles would round too much


def forward(x: jax.Array, filters: jax.Array, *, geometry: Geometry) -> jax.Array:
    y = jax.eval_shape(partial(conv_xla.forward, geometry=geometry), x, filters)
    family, tile, scratch = plan(x.shape, filters.shape, y.shape, geometry)
    rows, columns, inputs, _ = filters.shape
    if family == "winograd":
        form = partial(conv_winograd.forward, tile=tile)
    elif family == "depthwise" or (family == "blocks" and inputs == 1 and rows * columns <= 25):
        form, scratch = partial(conv_patches.depthwise_forward), 0
    elif family == "blocks":
        form = partial(conv_patches.blocked_forward, block=tile)
    elif family == "patches" and _prefers_matmul(x.shape, filters.shape):
        form = partial(conv_patches.forward)
    else:
        form, scratch = partial(conv_xla.forward), 0
    return _map_chunks(partial(form, geometry=geometry), x, filters, scratch)


def backward_input(grad: jax.Array, filters: jax.Array, *, shape: Shape, geometry: Geometry) -> jax.Array:
    family, tile, scratch = plan(shape, filters.shape, grad.shape, geometry)
    if family == "winograd":
        form = partial(conv_winograd.backward_input, tile=tile)
    elif family == "depthwise":
        form = partial(conv_patches.depthwise_backward_input)
    elif family == "patches" and (geometry.stride != (1, 1) or _prefers_matmul(shape, filters.shape)):
        form = partial(conv_patches.backward_input)
    else:
        form, scratch = partial(conv_xla.backward_input), 0
    return _map_chunks(partial(form, shape=shape, geometry=geometry), grad, filters, scratch)


def backward_filter(grad: jax.Array, x: jax.Array, *, shape: Shape, geometry: Geometry) -> jax.Array:
    family, tile, scratch = plan(x.shape, shape, grad.shape, geometry)
    budget = _SCRATCH_BYTES
    if family == "winograd":
        form = partial(conv_winograd.backward_filter, tile=tile)
    elif family == "depthwise":
        form = partial(conv_patches.depthwise_backward_filter)
    elif family == "blocks" and tile == 4 and shape[2] > 1:
        form = partial(conv_patches.blocked_backward_filter, block=tile)
    elif family in ("patches", "grouped", "blocks"):
        form = partial(conv_patches.backward_filter)
        if shape[2] >= conv_patches.FEW_CHANNELS and math.prod(shape) <= 2**17:
            budget = _CACHE_BYTES  # a small result is cheap to add up, and the patches stay in the cache
    else:
        form = partial(conv_xla.backward_filter)
    return _sum_chunks(partial(form, shape=shape, geometry=geometry), grad, x, scratch, budget)


def plan(x_shape: Shape, filter_shape: Shape, y_shape: Shape, geometry: Geometry) -> tuple[str, int, int]:
    """A layer's family of forms, its tile or block size, and the values of scratch that one image needs."""
    rows, columns, inputs, outputs = filter_shape
    n, height, width, _ = y_shape
    least = n * height * width * math.prod(filter_shape)
    if least < _FEWEST_PRODUCTS or rows * columns > _MOST_TAPS:
        return "xla", 0, 0
    if geometry.groups == x_shape[3] == outputs:
        return "depthwise", 0, 0
    best = "patches" if geometry.groups == 1 else "grouped", 0, height * width * rows * columns * x_shape[3]
    if geometry.groups == 1 and geometry.stride == geometry.dilation == (1, 1):
        if inputs < conv_patches.FEW_CHANNELS and columns > 1 and width >= 8:
            return "blocks", 4 if outputs < 32 else 2, best[2]
        for tile in _TILES.get((rows, columns), ()):
            cells, tiles = (tile + rows - 1) ** 2, -(-height // tile) * -(-width // tile)
            # Counted in a matmul's products, a transformed value costs about 24 and a transformed weight 64.
            cost = cells * (n * tiles * (inputs * outputs + 24 * (inputs + outputs)) + 64 * inputs * outputs)
            if cost < least:
                least, best = cost, ("winograd", tile, cells * tiles * (inputs + outputs))
    return best


def _prefers_matmul(x_shape: Shape, filter_shape: Shape) -> bool:
    """XLA's form keeps up on thin layers. It is far slower on an image no larger than the filter."""
    rows, columns, inputs, _ = filter_shape
    return rows * columns == 1 or inputs >= 128 or x_shape[1] * x_shape[2] <= rows * columns


def _widen(a: jax.Array) -> jax.Array:
    return a.astype(jnp.promote_types(a.dtype, jnp.float32))


def _chunks(images: jax.Array, scratch: int, budget: int) -> tuple[int, int]:
    """How many chunks, of how many images. The last overlaps the one before if they do not divide."""
    count = -(-len(images) // max(1, budget // max(1, scratch * max(4, images.dtype.itemsize))))
    return count, -(-len(images) // count)


def _map_chunks(form: Form, images: jax.Array, filters: jax.Array, scratch: int) -> jax.Array:
    count, size = _chunks(images, scratch, _SCRATCH_BYTES)

    def apply(chunk: jax.Array) -> jax.Array:
        return form(_widen(chunk), _widen(filters)).astype(images.dtype)

    def write(index: jax.Array, result: jax.Array) -> jax.Array:
        start = jnp.minimum(index * size, len(images) - size)
        return lax.dynamic_update_slice_in_dim(
            result, apply(lax.dynamic_slice_in_dim(images, start, size)), start, 0
        )

    if count == 1:
        return apply(images)
    shape = (len(images), *jax.eval_shape(apply, images[:size]).shape[1:])
    result: jax.Array = lax.fori_loop(0, count, write, jnp.zeros(shape, images.dtype))
    return result


def _sum_chunks(form: Form, grad: jax.Array, x: jax.Array, scratch: int, budget: int) -> jax.Array:
    count, size = _chunks(x, scratch, budget)

    def part(index: jax.Array) -> jax.Array:
        start = jnp.minimum(index * size, len(x) - size)
        chunks = [_widen(lax.dynamic_slice_in_dim(images, start, size)) for images in (grad, x)]
        if len(x) % size:
            new = start + jnp.arange(size) >= index * size
            chunks = [jnp.where(new[:, None, None, None], chunk, 0) for chunk in chunks]
        return form(*chunks)

    if count == 1:
        return form(_widen(grad), _widen(x)).astype(x.dtype)
    zeros = jnp.zeros_like(jax.eval_shape(part, 0))
    total: jax.Array = lax.fori_loop(0, count, lambda index, total: total + part(index), zeros)
    return total.astype(x.dtype)
