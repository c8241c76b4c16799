import math

import numpy as np
import pytest
from scipy import stats

import vbtensor as vb
from vbtensor import layers
from vbtensor.layers import init

SHAPE, FAN_IN, FAN_OUT = (3, 3, 20, 50), 180, 450


def within(bound):
    return stats.uniform(-bound, 2 * bound)


CASES = [
    ("uniform_", {"a": -1, "b": 3}, stats.uniform(-1, 4)),
    ("normal_", {"mean": 1, "std": 2}, stats.norm(1, 2)),
    ("xavier_uniform_", {"gain": 2}, within(2 * math.sqrt(6 / (FAN_IN + FAN_OUT)))),
    ("xavier_normal_", {}, stats.norm(0, math.sqrt(2 / (FAN_IN + FAN_OUT)))),
    ("kaiming_uniform_", {"a": math.sqrt(5)}, within(FAN_IN**-0.5)),
    ("kaiming_normal_", {}, stats.norm(0, math.sqrt(2 / FAN_IN))),
    ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}, stats.norm(0, 5 / 3 / FAN_OUT**0.5)),
]


@pytest.fixture(autouse=True)
def seeded():
    with vb.rng(0):
        yield


@pytest.mark.parametrize(("name", "options", "distribution"), CASES)
def test_an_initialiser_fills_a_parameter_from_its_distribution(name, options, distribution):
    weight = vb.Parameter(vb.zeros(SHAPE))
    assert getattr(init, name)(weight, **options) is weight
    assert (weight.is_leaf, weight.requires_grad, weight.dtype) == (True, True, vb.float32)
    assert stats.kstest(weight.numpy().ravel(), distribution.cdf).pvalue > 1e-3


@pytest.mark.torch
@pytest.mark.parametrize(("name", "options", "distribution"), CASES)
def test_those_distributions_are_pytorchs(name, options, distribution):
    import torch

    torch.manual_seed(0)
    weight = getattr(torch.nn.init, name)(torch.empty(50, 20, 3, 3), **options)
    assert stats.kstest(weight.numpy().ravel(), distribution.cdf).pvalue > 1e-3


def test_an_initialiser_works_compiled():
    weight = vb.Parameter(vb.zeros(SHAPE))
    vb.jit(lambda std: init.normal_(weight, 1, std).detach())(2.0)
    assert stats.kstest(weight.numpy().ravel(), stats.norm(1, 2).cdf).pvalue > 1e-3


def test_layers_start_as_pytorchs_do_and_a_seed_repeats_them():
    vb.manual_seed(3)
    linear, conv = layers.Linear(FAN_IN, 500), layers.Conv2D(40, 500, 3, groups=2)
    for parameter in (*linear.parameters(), *conv.parameters()):
        assert stats.kstest(parameter.numpy().ravel(), within(FAN_IN**-0.5).cdf).pvalue > 1e-3
    assert linear.bias.tolist() != conv.bias.tolist()
    vb.manual_seed(3)
    assert layers.Linear(FAN_IN, 500).bias.tolist() == linear.bias.tolist()


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (2, 2, 3, 4)])
def test_orthogonal_gives_orthonormal_rows_or_columns(shape):
    matrix = init.orthogonal_(vb.zeros(shape, dtype=vb.float64), gain=2).numpy().reshape(-1, shape[-1])
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-12)


def test_constants():
    x = vb.zeros(2, dtype=vb.float64)
    assert [init.constant_(x, 0.1).tolist(), init.ones_(x).tolist()] == [[0.1, 0.1], [1, 1]]
    assert init.zeros_(x).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: init.xavier_normal_(x), ValueError, "at least 2 axes"),
        (lambda x: init.orthogonal_(x), ValueError, "at least 2 axes"),
        (lambda x: init.uniform_(x, 1, 0), ValueError, "in order"),
        (lambda x: init.normal_(x, std=-1), ValueError, "negative"),
        (lambda x: init.kaiming_normal_(x, mode="in"), ValueError, "fan_in"),
        (lambda x: init.calculate_gain("gelu"), ValueError, "one of"),
        (lambda x: init.normal_(x.int()), TypeError, "float tensor"),
        (lambda x: init.zeros_(x[[0]]), RuntimeError, "would not reach"),
    ],
)
def test_a_bad_request_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(vb.ones(3))
