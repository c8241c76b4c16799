"""Single convolutions and pools, forward and backward, beside the plain `lax` formula."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import vbtensor as vb
from benchmarks import Case, workload

# batch, height and width, channels, output channels, filter size, stride, dilation, groups
CONVOLUTIONS = [
    (64, 28, 1, 16, 5, 1, 1, 1),
    (32, 32, 3, 32, 3, 1, 1, 1),
    (2, 128, 3, 64, 7, 2, 1, 1),
    (64, 16, 12, 12, 3, 1, 1, 1),
    (32, 13, 27, 45, 5, 1, 1, 1),
    (1, 96, 32, 32, 3, 1, 1, 1),
    (16, 28, 64, 64, 3, 1, 1, 1),
    (16, 7, 256, 256, 3, 1, 1, 1),
    (16, 2, 512, 512, 3, 1, 1, 1),
    (16, 28, 32, 64, 3, 2, 1, 1),
    (16, 14, 256, 64, 1, 1, 1, 1),
    (8, 28, 32, 32, 3, 1, 2, 1),
    (4, 28, 96, 96, 3, 1, 1, 96),
    (8, 14, 64, 64, 3, 1, 1, 4),
]
# kind, batch, height and width, channels, window, stride, padding
POOLS = [
    ("max", 64, 28, 32, 2, 2, 0),
    ("max", 8, 56, 64, 3, 2, 1),
    ("max", 32, 27, 3, 3, 1, 1),
    ("max", 16, 14, 64, 7, 7, 0),
    ("avg", 64, 28, 32, 2, 2, 0),
    ("avg", 16, 17, 64, 3, 1, 1),
]


@workload
def conv_sweep():
    """14 convolutions and 6 pools, each forward and backward."""
    for shape in CONVOLUTIONS:
        yield convolution(*shape)
    for shape in POOLS:
        yield pooling(*shape)


def convolution(batch, side, inputs, outputs, size, stride, dilation, groups):
    padding = dilation * (size // 2)

    def ours(x, filters):
        return vb.conv2d(x, filters, None, stride, padding, dilation, groups)

    def plain(x, filters):
        layout, margins = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
        return lax.conv_general_dilated(
            x, filters, (stride, stride), margins, None, (dilation, dilation), layout, groups
        )

    options = {"stride": stride, "dilation": dilation, "groups": groups}
    label = f"conv {size}x{size}, {batch}x{side}x{side}x{inputs} to {outputs}"
    label += "".join(f", {name} {value}" for name, value in options.items() if value > 1)
    return case(label, ours, plain, (batch, side, side, inputs), (size, size, inputs // groups, outputs))


def pooling(kind, batch, side, channels, size, stride, padding):
    def ours(x):
        return (vb.max_pool2d if kind == "max" else vb.avg_pool2d)(x, size, stride, padding)

    def plain(x):
        window = (1, size, size, 1), (1, stride, stride, 1), ((0, 0), *[(padding, padding)] * 2, (0, 0))
        if kind == "max":
            return lax.reduce_window(x, -jnp.inf, lax.max, *window)
        return lax.reduce_window(x, 0.0, lax.add, *window) / size**2

    label = f"{kind} pool {size}x{size}, {batch}x{side}x{side}x{channels}, stride {stride}"
    return case(label, ours, plain, (batch, side, side, channels))


def case(label, ours, plain, *shapes):
    """A race for the output and every operand's gradient, from a random cotangent."""
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape, "float32") for shape in shapes]
    cotangent = rng.standard_normal(jax.eval_shape(plain, *operands).shape, "float32")

    def in_vbtensor():
        leaves, grad_output = [vb.tensor(a, requires_grad=True) for a in operands], vb.tensor(cotangent)

        @vb.jit
        def run(grad_output):
            y = ours(*leaves)
            return y.detach(), *vb.grad(y, leaves, grad_output)

        return lambda: run(grad_output)

    def in_jax():
        arrays = jax.device_put((cotangent, *operands))

        @jax.jit
        def run(grad_output, *leaves):
            y, pull_back = jax.vjp(plain, *leaves)
            return y, *pull_back(grad_output)

        return lambda: run(*arrays)

    return Case(
        {"vbtensor": in_vbtensor, "plain JAX": in_jax}, {"plain JAX": 0.95}, checked_calls=1, label=label
    )
