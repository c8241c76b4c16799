import copy

import numpy as np
import pytest

import vbtensor.torch as torch
from vbtensor.torch import nn
from vbtensor.torch.nn.utils import parametrizations, parametrize

from .optim_table import assert_same, carried

NORMS = {
    "weight hook": lambda utils, layer: utils.weight_norm(layer),
    "whole weight hook": lambda utils, layer: utils.weight_norm(layer, dim=None),
    "spectral hook": lambda utils, layer: utils.spectral_norm(layer, n_power_iterations=2),
    "weight": lambda utils, layer: utils.parametrizations.weight_norm(layer, dim=1),
    "spectral": lambda utils, layer: utils.parametrizations.spectral_norm(layer),
}


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("norm", NORMS)
def test_a_normed_layer_trains_and_saves_as_pytorchs_does(norm):
    import torch as real

    def run(torch, saved):
        layer = NORMS[norm](torch.nn.utils, torch.nn.ConvTranspose1d(2, 3, 2).double())
        saved = saved or copy.deepcopy(layer.state_dict())
        layer.load_state_dict(carried(saved, torch))
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            layer(torch.tensor(np.arange(8.0).reshape(1, 2, 4))).sin().sum().backward()
            optimizer.step()
        found = [list(layer.state_dict()), carried(dict(layer.state_dict()), torch)]
        utils = torch.nn.utils
        remove = utils.remove_weight_norm if "weight" in norm else utils.remove_spectral_norm
        (remove if "hook" in norm else utils.parametrize.remove_parametrizations)(layer, "weight")
        return saved, [*found, type(layer).__name__, list(layer.state_dict()), dict(layer.named_parameters())]

    saved, expected = run(real, None)
    assert_same(run(torch, saved)[1], expected, 1e-10, 1e-12)


@pytest.mark.torch
def test_function_transforms_give_what_pytorchs_do():
    import torch as real

    def run(torch):
        F, layer = torch.func, torch.nn.Linear(3, 2)
        x = torch.tensor(np.linspace(-1, 1, 6).reshape(2, 3))
        params = {"weight": x.cos(), "bias": x[0, :2].clone()}

        def loss(params, row):
            return F.functional_call(layer, params, row).tanh().sum()

        results = [
            F.vmap(F.grad(loss), in_dims=(None, 0))(params, x),
            F.grad_and_value(loss, (0, 1))(params, x[0]),
            F.hessian(lambda row: loss(params, row))(x[0]),
            F.jacrev(lambda a, b: (a * b, a.sum()), (0, 1))(x[0], x[1]),
            F.grad(F.grad(torch.sin))(x[0, 0]),
        ]
        return (
            results,
            results[-1].requires_grad,
            F.grad(torch.sin)(x[0, 0].clone().requires_grad_()).requires_grad,
        )

    assert_same(run(torch), run(real), 1e-10, 1e-12)


def linear(weight):
    layer = nn.Linear(len(weight[0]), len(weight), bias=False)
    layer.weight.data.copy_(torch.tensor(weight))
    return layer


def test_weight_norm_splits_a_weight_and_its_new_form_loads_the_old():
    old = nn.utils.weight_norm(linear([[3.0, 4.0]]))
    assert {key: x.tolist() for key, x in old.state_dict().items()} == {
        "weight_g": [[5]],
        "weight_v": [[3, 4]],
    }
    new = parametrizations.weight_norm(linear([[1.0, 1.0]]))
    new.load_state_dict(old.state_dict())
    assert new.weight.tolist() == [[3, 4]]


def test_spectral_norm_divides_by_the_largest_singular_value():
    layer = parametrizations.spectral_norm(linear([[4.0, 0.0], [0.0, 1.0]]))
    np.testing.assert_allclose(layer.weight.tolist(), [[1, 0], [0, 0.25]], atol=1e-6)


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x

    def right_inverse(self, y):
        return y / 2


def test_a_parametrization_can_be_assigned_cached_copied_and_removed():
    layer = linear([[2.0, 4.0]])
    original = layer.weight
    parametrize.register_parametrization(layer, "weight", Doubled())
    assert original.tolist() == [[1, 2]] and list(layer.state_dict()) == ["parametrizations.weight.original"]
    layer.weight = torch.tensor([[6.0, 8.0]])
    with parametrize.cached():
        assert layer.weight is layer.weight
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is nn.Linear and layer.weight is original
    assert layer.weight.tolist() == twin.weight.tolist() == [[6, 8]]


def test_functional_call_follows_ties_and_puts_the_weights_back():
    model = nn.Sequential(linear([[2.0]]), linear([[2.0]]))
    model[1].weight = model[0].weight
    x, given = torch.ones(1), {"0.weight": torch.tensor([[3.0]])}
    assert torch.func.functional_call(model, given, x).item() == 9
    assert torch.func.functional_call(model, given, x, tie_weights=False).item() == 6
    assert model(x).item() == 4
