"""Nothing overflows or vanishes on the way to a result that fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

VALUES = np.array([[-1.0, 0.75, 0.5, 1.0], [0.25, 1.0, 0.875, 0.5], [0.5, 0.5, -1.0, 0.125]])
COTANGENT = np.array([[0.5, -1, 2, 4], [1, 8, -0.25, 1], [2, 1, 1, -4]])
SCALES = {
    "float32": [2.0**127, 2.0**65, 2.0**-82, 2.0**-120],
    "float64": [2.0**1023, 2.0**600, 2.0**-600],
    "bfloat16": [2.0**65, 2.0**-82],
    "float16": [2.0**15],
}
TOLERANCE = {"float32": 3e-6, "float64": 1e-13, "bfloat16": 1e-2, "float16": 2e-3}


@pytest.fixture(params=SCALES)
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


def with_gradient(mode, function):
    @mode
    def run(x, cotangent):
        x = x.detach().requires_grad_()
        y = function(x)
        return y.detach(), vb.grad(y, [x], cotangent.reshape(-1)[: y.size].reshape(y.shape))[0]

    def on_host(x, dtype):
        tensors = (vb.tensor(a.astype(jnp.dtype(dtype))) for a in (x, COTANGENT))
        return [result.numpy().astype(float) for result in run(*tensors)]

    return on_host


def reference(formula, x):
    with jax.enable_x64(True):
        y, pull_back = jax.vjp(formula, x)
        return np.asarray(y), np.asarray(pull_back(COTANGENT.ravel()[: y.size].reshape(y.shape))[0])


def assert_close(actual, wanted, dtype):
    """Unless the result itself is out of the dtype's range."""
    info, size = jnp.finfo(dtype), np.abs(wanted).max()
    if 64 * float(info.tiny) < size < float(info.max):
        np.testing.assert_allclose(actual / size, wanted / size, rtol=0, atol=TOLERANCE[dtype])


def standardised(x, axis, eps=0):
    return (x - x.mean(axis, keepdims=True)) / jnp.sqrt(x.var(axis, keepdims=True) + eps)


def norms(eps, dtype):
    def layer(module):
        return module.to(jnp.dtype(dtype))

    group = layer(layers.GroupNorm(1, 4, eps=eps))
    return {
        "layer": (layer(layers.LayerNorm(4, eps=eps)), lambda x, eps=0: standardised(x, 1, eps)),
        "batch": (layer(layers.BatchNorm(4, eps=eps)), lambda x, eps=0: standardised(x, 0, eps)),
        "group": (lambda x: group(x[None])[0], lambda x, eps=0: standardised(x, None, eps)),
        "rms": (
            layer(layers.RMSNorm(4, eps=eps)),
            lambda x, eps=0: x / jnp.sqrt((x**2).mean(1, keepdims=True) + eps),
        ),
    }


# name: (the op, its formula, the power of the scale by which it grows)
REDUCTIONS = {
    "mean": (lambda x: x.mean(1), lambda x: x.mean(1), 1),
    "sum": (lambda x: x[::2].sum(1), lambda x: x[::2].sum(1), 1),
    "var": (lambda x: x.var(0, ddof=1), lambda x: x.var(0, ddof=1), 2),
    "std": (lambda x: x.std(), jnp.std, 1),
    "norm": (lambda x: x.norm(2, 0), lambda x: jnp.linalg.norm(x, 2, 0), 1),
    "norm 3": (lambda x: x.norm(3, 1), lambda x: jnp.linalg.norm(x, 3, 1), 1),
    "avg_pool2d": (
        lambda x: vb.avg_pool2d(x.reshape(3, 2, 2, 1), 2).reshape(3),
        lambda x: x.mean(1),
        1,
    ),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.sweep
def test_reductions_and_their_gradients_follow_the_scale(name, dtype, mode):
    op, formula, degree = REDUCTIONS[name]
    run, (y, grad) = with_gradient(mode, op), reference(formula, VALUES)
    for scale in SCALES[dtype]:
        factor = scale ** (degree - 1)
        for actual, wanted in zip(
            run(VALUES * scale, dtype), (y * scale * factor, grad * factor), strict=True
        ):
            assert_close(actual, wanted, dtype)


@pytest.mark.parametrize("name", ["layer", "batch", "group", "rms"])
@pytest.mark.sweep
def test_a_norm_without_eps_ignores_the_scale(name, dtype, mode):
    op, formula = norms(0, dtype)[name]
    run, (y, grad) = with_gradient(mode, op), reference(formula, VALUES)
    for scale in SCALES[dtype]:
        for actual, wanted in zip(run(VALUES * scale, dtype), (y, grad / scale), strict=True):
            assert_close(actual, wanted, dtype)


@pytest.mark.parametrize("name", ["layer", "batch", "group", "rms"])
def test_eps_counts_at_every_scale(name, mode):
    op, formula = norms(1e-5, "float32")[name]
    run = with_gradient(mode, op)
    for x in (VALUES * 3e19, VALUES * 3e-3, VALUES * 3e-25, np.full((3, 4), 3 * 2.0**63)):
        for actual, wanted in zip(run(x, "float32"), reference(lambda x: formula(x, 1e-5), x), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=3e-6 * np.abs(wanted).max())


def test_equal_values_are_normalised_to_zero_however_large(mode):
    assert not mode(layers.LayerNorm(777))(vb.full((2, 777), 3.3e19)).numpy().any()


def test_running_statistics_that_fit_are_finite(mode):
    layer = layers.BatchNorm(1, momentum=1)
    mode(layer)(vb.tensor(np.resize(np.float32([4e17, 2e17]), (100_000, 1))))
    np.testing.assert_allclose([layer.running_mean.item(), layer.running_var.item()], [3e17, 1e34], rtol=1e-4)


@pytest.mark.parametrize(
    ("op", "x", "value", "gradient"),
    [
        (vb.var, [1e17, -1e17] * 50_000, 1e34, [2e12, -2e12] * 50_000),
        (vb.var, [1e20] + [0] * 999, 9.99e36, [1.998e17] + [-2e14] * 999),
        (vb.var, [3e38, 3e38], 0, [0, 0]),
        (vb.std, [-3e19, 3e19], 3e19, [-0.5, 0.5]),
        (vb.norm, [3e-20, 4e-20], 5e-20, [0.6, 0.8]),
        (vb.mean, [3e38, 3e38], 3e38, [0.5, 0.5]),
        (vb.mean, [3e38] * 5000, 3e38, [2e-4] * 5000),
        (vb.mean, [2e-38, 2e-38], 2e-38, [0.5, 0.5]),
        (vb.sum, [3e38, 3e38, 3e38, -3e38, -3e38], 3e38, [1] * 5),
        (lambda x: x.cumsum(0)[2], [3e38, 3e38, -3e38], 3e38, [1] * 3),
        (vb.prod, [1e30, 1e30, 1e-30, 2e-30], 2, [2e-30, 2e-30, 2e30, 1e30]),
        (vb.prod, [1e-30, 1e-30, -1e30, 1e30], -1, [-1e30, -1e30, 1e-30, -1e-30]),
        (vb.prod, [4.0] * 2500 + [0.25] * 2500, 1, [0.25] * 2500 + [4] * 2500),
        (vb.prod, [1e30, 1e30], np.inf, [1e30, 1e30]),
        (vb.prod, [1e-30, 1e-30], 0, [1e-30, 1e-30]),
        (vb.logsumexp, [3e38, -3e38, 3e38], 3e38, [0.5, 0, 0.5]),
        (lambda x: vb.softplus(x, 1e20), [1e30, -1e30], [1e30, 0], [1, 0]),
        (vb.swish, [3e38, -3e38], [3e38, 0], [1, 0]),
        (vb.gelu, [3e38, -3e38], [3e38, 0], [1, 0]),
        (lambda x: vb.gelu(x, approximate="tanh"), [3e38, -3e38], [3e38, 0], [1, 0]),
    ],
)
def test_results_near_the_ends_of_float32(op, x, value, gradient, mode):
    @mode
    def run(x):
        x = x.detach().requires_grad_()
        y = op(x)
        return y.detach(), vb.grad(y, [x], vb.full(y.shape, 8.0))[0] / 8

    y, grad = run(vb.tensor(np.float32(x)))
    np.testing.assert_allclose(y.numpy(), value, rtol=1e-5)
    np.testing.assert_allclose(grad.numpy(), gradient, rtol=1e-5)
