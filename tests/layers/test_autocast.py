import re

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training

rng = np.random.default_rng(0)


class Tagger(vb.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = layers.LSTM(3, 8), layers.Linear(8, 4)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


def cnn():
    convolutions = layers.Conv2D(2, 4, 3), layers.BatchNorm(4), layers.ReLU(), layers.ConvTranspose2D(4, 4, 2)
    return layers.Sequential(*convolutions, layers.GroupNorm(2, 4), layers.Flatten(), layers.Linear(36, 4))


tokens = rng.integers(4, size=(4, 6))
MODELS = {
    "gpt": (lambda: layers.models.GPT(4, 6, 1, 2, 8), tokens, tokens),
    "cnn": (cnn, rng.normal(size=(4, 4, 4, 2)), np.arange(4)),
    "lstm": (Tagger, rng.normal(size=(4, 6, 3)), tokens),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_with_bfloat16_products_and_float32_all_round(name):
    vb.manual_seed(0)
    make, x, labels = MODELS[name]
    model = make()
    optimizer = training.SGD(model.parameters(), 0.3)
    exact = vb.jit(lambda: layers.cross_entropy(model(x), labels))().item()

    @vb.jit
    def step():
        with vb.autocast():
            loss = layers.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    losses = [step() for _ in range(40)]
    assert {t.dtype for t in [losses[0], *model.state_dict().values()]} == {np.dtype(np.float32)}
    assert 0 < abs(losses[0].item() - exact) < 0.02
    assert losses[-1].item() < 0.97 * exact
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).* : \((.*)\) ->", step.as_text("cuda"))
    assert len(products) >= 6 and all(operands.count("bf16") == 2 for operands in products), products


def test_norms_give_float32_and_float64_is_left_alone():
    with vb.autocast():
        half = layers.Linear(2, 4)(vb.ones(3, 2))
        norms = layers.LayerNorm(4), layers.RMSNorm(4, elementwise_affine=False), layers.GroupNorm(2, 4)
        assert half.dtype == vb.bfloat16
        assert [norm(half).dtype for norm in norms] == [vb.float32] * 3
        assert layers.Linear(2, 4).to(vb.float64)(vb.ones(3, 2)).dtype == vb.float64


def test_it_selects_the_program_of_a_compiled_function():
    layer = vb.jit(layers.Linear(2, 2))
    with vb.autocast(vb.float16):
        assert layer(vb.ones(2)).dtype == vb.float16
    assert layer(vb.ones(2)).dtype == vb.float32


def test_a_bias_gradient_is_summed_in_float32(mode):
    layer = layers.Linear(1, 1)
    mode(vb.autocast()(lambda: layer(vb.ones(2048, 1)).sum().backward()))()
    assert (layer.bias.grad.item(), layer.bias.grad.dtype) == (2048, vb.float32)
