"""The shortcut that `Sequential` takes through a convolution, a ReLU and a max-pool.

Adding a bias and ReLU both keep the order of a channel's values. So they can follow the pool, where there are
fewer values, and the result is the same.
"""

from collections.abc import Sequence
from typing import Any

import jax

import vbtensor as vb
from vbtensor.core.context import context
from vbtensor.core.dispatch import apply
from vbtensor.kernels.conv import add_bias
from vbtensor.ops.arguments import cast

from .activations import ReLU
from .conv import Conv2D
from .pool import MaxPool2D


def run_in_turn(layers: Sequence[Any], x: Any) -> Any:
    """What calling each layer on the result of the one before gives."""
    index = 0
    while index < len(layers):
        if type(layers[index]) is Conv2D and _is_block(layers[index : index + 3]):
            x, index = _block(x, *layers[index : index + 3]), index + 3
        else:
            x, index = layers[index](x), index + 1
    return x


def _is_block(layers: Sequence[Any]) -> bool:
    """Not if someone is watching: `summary`, a subclass, or a `forward` that was replaced on the layer."""
    return (
        context.observer is None
        and [type(layer) for layer in layers] == [Conv2D, ReLU, MaxPool2D]
        and all(getattr(layer.forward, "__func__", None) is type(layer).forward for layer in layers)
        and (layers[0].bias is None or layers[0].bias.shape == layers[0].weight.shape[3:])
    )


def _block(x: vb.TensorLike, conv: Conv2D, relu: ReLU, pool: MaxPool2D) -> Any:
    with jax.named_scope("Conv2D"):
        y = vb.conv2d(x, conv.weight, None, conv.stride, conv.padding, conv.dilation, conv.groups)
    y = pool(y)
    return relu(y if conv.bias is None else apply(add_bias, y, cast(conv.bias, y.dtype)))
