"""The C++ norms against the plain forms in float64."""

from functools import partial

import jax
import numpy as np
import pytest

from vbtensor.kernels import norm
from vbtensor.kernels.endings import Ending


@pytest.fixture
def dtype():
    return "float32"


def batch(x, weight, bias, *skip, eps=1e-5, **options):
    own, *running = norm.batch_statistics(x, 0 * weight, 0 * weight, eps=eps, momentum=1)
    run = norm._batch_norm_add if skip else norm.batch_norm_training
    return run(x, own, weight, bias, *skip, **options), running


def apart(kernel, **defaults):
    return lambda *arrays, **options: (kernel(*arrays, **{"eps": 1e-5, **defaults, **options}), [])


def rms_norm(x, weight, bias, **options):
    return norm.rms_norm(x, weight, **options) + bias


NORMS = {
    "batch": (batch, "moments normalise normalise_backward"),
    "group": (apart(norm.group_norm, groups=3), "moments normalise normalise_backward"),
    "layer": (apart(norm.layer_norm, rank=1), "layer_norm layer_norm_backward"),
    "rms": (apart(rms_norm, rank=1), "layer_norm layer_norm_backward"),
}


def both_passes(run, *arrays, **options):
    y, pull_back, running = jax.vjp(partial(run, **options), *arrays[:-1], has_aux=True)
    return y, *pull_back(arrays[-1]), *running


@pytest.fixture
def compare(natively, plainly, assert_close):
    def check(name, *arrays, count=None, **options):
        run, kernels = partial(both_passes, NORMS[name][0], **options), NORMS[name][1]
        assert_close(natively(kernels, run, *arrays)[:count], plainly(run, *arrays)[:count])

    return check


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("shape", [(3, 41, 37, 21), (1, 7, 1203), (2, 999, 48)])
def test_values_and_gradients_agree(name, shape, normal, compare):
    x, weight, bias, grad = normal(shape, shape[-1:], shape[-1:], shape)
    compare(name, 3 * x + 2, weight, bias, grad)


@pytest.mark.parametrize("ending", [Ending(1), Ending(2, (0, 1)), Ending(4)], ids=lambda ending: ending.kind)
@pytest.mark.parametrize(("name", "adds"), [("batch", False), ("batch", True), ("group", False)])
def test_with_an_activation_and_a_skip(name, adds, ending, normal, compare):
    shape = 5, 23, 29, 3
    compare(name, *normal(shape, (3,), (3,), *[shape] * (1 + adds)), ending=ending)


@pytest.mark.parametrize("name", NORMS)
def test_values_of_any_size_and_bad_ones(name, normal, compare):
    x, weight, bias, grad = normal((4, 101, 27), (27,), (27,), (4, 101, 27))
    spoilt = x.copy()
    spoilt[0, 0, 0], spoilt[1, 50, 13], spoilt[2, -1, -1] = np.inf, np.nan, -np.inf
    for values in (x * 1e-30, x * 1e30, x + 1e6):
        compare(name, values.astype("float32"), weight, bias, grad, count=4, eps=0)
    compare(name, np.sign(x) * np.float32(3e38), weight, bias, grad, count=1, eps=0)
    compare(name, spoilt, weight, bias, grad, count=2, eps=0)


@pytest.mark.parametrize("name", ["batch", "group", "layer"])
@pytest.mark.parametrize("value", [0.1, 3e38])
def test_equal_values_give_exactly_the_bias(name, value, normal, natively):
    x, (weight, bias) = np.full((4, 101, 27), value, "float32"), normal((27,), (27,))
    y = natively(NORMS[name][1].split()[0], NORMS[name][0], x, weight, bias)[0]
    assert (y == bias).all()
