"""2-D convolution and its explicit backward ops. `table.py` has their forms.

Images are NHWC and filters (KH, KW, C / groups, OutC); the operands of one call share a dtype. The forward
op and its two adjoints are the three partial derivatives of `sum(conv2d(x, filters) * grad_output)`, so the
derivatives of each are the other two, to any order.
"""

from jax import Array

from ..endings import NO_ENDING
from ..windows import Geometry, Shape
from . import table
from .finishing import apart, finished
from .layer import Layer
from .table import add_bias

__all__ = ["Geometry", "add_bias"]


def conv2d(x: Array, filters: Array, bias: Array | None, geometry: Geometry) -> Array:
    """Cross-correlate `x` with `filters`, reading zeros outside the image."""
    layer = Layer(x.shape, filters.shape, geometry)
    if bias is None:
        return apart(x, filters, layer=layer)
    y: Array = finished(x, filters, bias, (), None, NO_ENDING, layer=layer, eps=0)
    return y


def conv2d_backward_input(
    grad_output: Array, filters: Array, input_shape: Shape, geometry: Geometry
) -> Array:
    """The gradient of `conv2d` for its images."""
    grad: Array = table.backward_input(
        grad_output, filters, layer=Layer(input_shape, filters.shape, geometry)
    )
    return grad


def conv2d_backward_filter(grad_output: Array, x: Array, filter_shape: Shape, geometry: Geometry) -> Array:
    """The gradient of `conv2d` for its filters, summed over the batch."""
    grad: Array = table.backward_filter(grad_output, x, layer=Layer(x.shape, filter_shape, geometry))
    return grad


def conv2d_backward_bias(grad_output: Array) -> Array:
    """The gradient of `conv2d` for its bias: the sum over everything but the channels."""
    grad: Array = table.backward_bias(grad_output, shape=grad_output.shape)
    return grad


def conv_transpose2d(
    x: Array, filters: Array, bias: Array | None, *, shape: Shape, geometry: Geometry
) -> Array:
    height, width, channels, outputs = filters.shape
    grouped = filters.reshape(height, width, channels, geometry.groups, outputs // geometry.groups)
    adjoint = grouped.transpose(0, 1, 4, 3, 2).reshape(height, width, outputs // geometry.groups, x.shape[3])
    return add_bias(conv2d_backward_input(x, adjoint, shape, geometry), bias)
