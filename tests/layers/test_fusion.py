"""`Sequential` pools before the bias and the ReLU, and nobody can tell."""

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers


def block(bias=True):
    vb.manual_seed(0)
    return layers.Sequential(
        layers.Conv2D(2, 5, 3, 1, 1, bias=bias), layers.ReLU(), layers.MaxPool2D(3, 2, 1)
    )


def images():
    x = np.random.default_rng(0).normal(size=(3, 7, 8, 2)).astype("float32")
    x[0] = 0  # every window is a tie
    return vb.tensor(x, requires_grad=True)


def one_by_one(model, x):
    for layer in model:
        x = layer(x)
    return x


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("wrap", [lambda f: f, vb.jit], ids=["eager", "compiled"])
def test_values_and_gradients_equal_those_of_the_layers_in_order(bias, wrap):
    model, x, cotangent = block(bias), images(), vb.randn(3, 4, 4, 5)

    def results(run):
        y = run(x)
        return y.detach(), *vb.grad(y, [x, *model.parameters()], cotangent)

    for fused, plain in zip(
        wrap(lambda: results(model))(), results(lambda x: one_by_one(model, x)), strict=True
    ):
        np.testing.assert_allclose(fused.numpy(), plain.numpy(), rtol=1e-5, atol=1e-6)


def test_relu_runs_on_the_pooled_values(monkeypatch):
    seen, relu = [], vb.relu
    monkeypatch.setattr(vb, "relu", lambda x: seen.append(x.shape) or relu(x))
    block()(images())
    assert seen == [(3, 4, 4, 5)]


def test_a_replaced_forward_sees_the_unpooled_values():
    model, seen = block(), []
    model[1].forward = lambda x: seen.append(x.shape) or vb.relu(x)
    model(images())
    assert seen == [(3, 7, 8, 5)]


def test_summary_shows_the_layers_as_written():
    assert str(block().summary(images().detach())).count("7, 8, 5") == 2


def test_autocast_gives_the_same_dtype_and_values():
    model, x = block(), images()
    with vb.autocast(vb.bfloat16):
        fused, plain = model(x), one_by_one(model, x)
    assert fused.dtype == plain.dtype == vb.bfloat16
    np.testing.assert_array_equal(fused.astype(vb.float32).numpy(), plain.astype(vb.float32).numpy())
