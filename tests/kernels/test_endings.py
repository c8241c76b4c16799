"""A product or a norm with an activation after it runs as one op, and gives what the two would."""

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

FIRST = {
    "linear": lambda: layers.Linear(64, 64),
    "batch_norm_training": lambda: layers.BatchNorm(64),
    "group_norm": lambda: layers.GroupNorm(4, 64),
}
ACTIVATIONS = {
    "relu": vb.relu,
    "hardtanh": vb.relu6,
    "leaky_relu": lambda x: vb.leaky_relu(x, 0.3),
    "gelu": lambda x: vb.gelu(x, "tanh"),
}


def fused_ops(forward, *leaves):
    """The names of a compiled step's ops, having compared it with the ops one by one."""

    def step():
        y = forward()
        return y, *vb.grad(vb.sin(y).sum(), leaves)

    with vb.op_by_op():
        expected = step()
    for found, wanted in zip((compiled := vb.jit(step))(), expected, strict=True):
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5 * abs(wanted.numpy()).max())
    return [op.name for op in compiled.ops()]


@pytest.fixture
def x():
    vb.manual_seed(0)
    return vb.randn(4, 70, 64, requires_grad=True)


@pytest.mark.parametrize(("first", "activation"), list(zip([*FIRST, "linear"], ACTIVATIONS, strict=True)))
def test_the_two_are_fused(first, activation, x):
    layer = FIRST[first]()
    assert f"{first}_{activation}" in fused_ops(
        lambda: ACTIVATIONS[activation](layer(x)), x, *layer.parameters()
    )


@pytest.mark.parametrize("shape", [(4, 70, 64), (64,), (2, 4, 70, 64)])
def test_a_skip_of_any_shape_joins_a_batch_norm(shape, x):
    layer, skip = layers.BatchNorm(64), vb.randn(shape, requires_grad=True)
    assert "batch_norm_add_relu" in fused_ops(lambda: vb.relu(layer(x) + skip), x, skip, layer.weight)


@pytest.mark.parametrize("shape", [(), (64,)])
def test_a_learned_slope_gets_its_gradient(shape, x):
    layer, slope = layers.Linear(64, 64), vb.rand(shape, requires_grad=True)
    assert "linear_leaky_relu" in fused_ops(lambda: vb.leaky_relu(layer(x), slope), x, slope)


def test_a_hook_between_them_still_runs_after_its_tensor_is_gone(x):
    layer = layers.Linear(64, 64)

    def forward():
        y = layer(x)
        y.register_hook(lambda grad: 3 * grad)
        return vb.relu(y)

    assert "relu" in fused_ops(forward, x)


@pytest.mark.parametrize("size", [1, 3])
def test_a_norm_with_running_statistics_joins_a_convolution(size, x):
    conv, norm = layers.Conv2D(64, 64, size), layers.BatchNorm(64, momentum=1)
    norm(3 * vb.randn(9, 64) + vb.randn(64))
    norm.eval()
    leaves = x, *conv.parameters(), *norm.parameters()
    names = fused_ops(lambda: vb.relu6(norm(conv(x.reshape(4, 7, 10, 64)))), *leaves)
    assert "conv2d_batch_norm_hardtanh" in names


@pytest.mark.parametrize("shape", [(4, 7, 10, 64), (64,)])
@pytest.mark.parametrize("training", [True, False])
def test_a_skip_joins_from_either_side(shape, training, x):
    conv, norm = layers.Conv2D(64, 64, 1), layers.BatchNorm(64).train(training)
    skip = vb.randn(shape, requires_grad=True)
    names = fused_ops(lambda: vb.relu(skip + norm(conv(x.reshape(4, 7, 10, 64)))), x, skip, conv.weight)
    assert ("batch_norm_add_relu" if training else "conv2d_batch_norm_add_relu") in names


def test_a_second_operand_that_is_cut_off_from_the_gradient_stays_so(x):
    layer = layers.BatchNorm(64)
    fused_ops(lambda: vb.relu(x + layer(2 * x).detach()), x)


def test_an_activation_joins_a_convolution(x):
    conv = layers.Conv2D(64, 64, 3)
    assert "conv2d_relu" in fused_ops(lambda: vb.relu(conv(x.reshape(4, 7, 10, 64))), x, *conv.parameters())


@pytest.mark.parametrize("shape", [(4, 140, 64), (64,), ()])
def test_a_gate_joins_values_of_any_shape(shape):
    x, values = (vb.randn(each, requires_grad=True) for each in ((4, 140, 64), shape))
    assert "swish_multiply" in fused_ops(lambda: vb.swish(x) * values, x, values)
    assert "swish_multiply" in fused_ops(lambda: values * vb.swish(x), x, values)
