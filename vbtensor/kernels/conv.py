"""2-D convolution and its explicit backward ops.

Images are NHWC and filters (KH, KW, C / groups, OutC); the operands of one call share a dtype. The forward
op and its two adjoints are the three partial derivatives of `sum(conv2d(x, filters) * grad_output)`, so the
derivatives of each are the other two, to any order.
"""

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from . import conv_cpu, conv_native, conv_xla
from .conv_xla import Geometry, Shape
from .primitive import define, define_adjoints, partitioned

__all__ = [
    "Geometry",
    "add_bias",
    "conv2d",
    "conv2d_backward_bias",
    "conv2d_backward_filter",
    "conv2d_backward_input",
]


def conv2d(x: jax.Array, filters: jax.Array, geometry: Geometry) -> jax.Array:
    """Cross-correlate `x` with `filters`, reading zeros outside the image."""
    if partitioned(x, filters):
        return conv_xla.forward(x, filters, geometry=geometry)
    y: jax.Array = _forward.bind(x, filters, geometry=geometry)
    return y


def conv2d_backward_input(
    grad_output: jax.Array, filters: jax.Array, input_shape: Shape, geometry: Geometry
) -> jax.Array:
    """The gradient of `conv2d` for its images."""
    if partitioned(grad_output, filters):
        return conv_xla.backward_input(grad_output, filters, shape=input_shape, geometry=geometry)
    grad: jax.Array = _backward_input.bind(grad_output, filters, shape=tuple(input_shape), geometry=geometry)
    return grad


def conv2d_backward_filter(
    grad_output: jax.Array, x: jax.Array, filter_shape: Shape, geometry: Geometry
) -> jax.Array:
    """The gradient of `conv2d` for its filters, summed over the batch."""
    if partitioned(grad_output, x):
        return conv_xla.backward_filter(grad_output, x, shape=filter_shape, geometry=geometry)
    grad: jax.Array = _backward_filter.bind(grad_output, x, shape=tuple(filter_shape), geometry=geometry)
    return grad


def conv2d_backward_bias(grad_output: jax.Array) -> jax.Array:
    """The gradient of `add_bias` for its bias: the sum over everything but the channels."""
    grad: jax.Array = _backward_bias.bind(grad_output)
    return grad


def add_bias(y: jax.Array, bias: jax.Array) -> jax.Array:
    """Add one number per channel (the last axis) to `y`."""
    spread: jax.Array = _spread_bias.bind(bias, shape=y.shape)
    return y + spread


def _sum_channels(grad: jax.Array) -> jax.Array:
    wide = jnp.promote_types(grad.dtype, jnp.float32)
    return grad.sum(tuple(range(grad.ndim - 1)), dtype=wide).astype(grad.dtype)


_forward = define("conv2d", conv_xla.forward, conv_cpu.forward, native=conv_native.forward)
_backward_input = define(
    "conv2d_backward_input",
    conv_xla.backward_input,
    conv_cpu.backward_input,
    native=conv_native.backward_input,
)
_backward_filter = define(
    "conv2d_backward_filter",
    conv_xla.backward_filter,
    conv_cpu.backward_filter,
    native=conv_native.backward_filter,
)
_spread_bias = define("spread_bias", jnp.broadcast_to, jnp.broadcast_to)
_backward_bias = define("conv2d_backward_bias", _sum_channels, _sum_channels)

define_adjoints(
    _forward,
    lambda grad, filters, x_shape, geometry: conv2d_backward_input(grad, filters, x_shape, geometry),
    lambda grad, x, filter_shape, geometry: conv2d_backward_filter(grad, x, filter_shape, geometry),
)
define_adjoints(
    _backward_input,
    lambda x, filters, _, shape, geometry: conv2d(x, filters, geometry),
    lambda x, grad, filter_shape, shape, geometry: conv2d_backward_filter(grad, x, filter_shape, geometry),
)
define_adjoints(
    _backward_filter,
    lambda filters, x, _, shape, geometry: conv2d(x, filters, geometry),
    lambda filters, grad, x_shape, shape, geometry: conv2d_backward_input(grad, filters, x_shape, geometry),
)
ad.deflinear2(_spread_bias, lambda grad, bias, shape: [conv2d_backward_bias(grad)])
ad.deflinear2(_backward_bias, lambda bias, grad: [_spread_bias.bind(bias, shape=grad.aval.shape)])
