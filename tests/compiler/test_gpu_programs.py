"""What a GPU would run, read from a whole training step lowered for CUDA."""

import re

import jax
import pytest

import vbtensor as vb
from vbtensor import layers, training


def cnn():
    return layers.Sequential(
        layers.Conv2D(3, 32, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2),
        layers.Conv2D(32, 64, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2),
        layers.Flatten(), layers.Linear(4096, 10),
    )  # fmt: skip


@pytest.mark.parametrize("make", [cnn, lambda: layers.models.ResNet(10, 10, width=32, small_images=True)])
def test_each_convolution_is_xlas_own_and_no_cpu_loop_remains(make):
    model = make()
    optimizer = training.AdamW(model.parameters())

    @vb.jit
    def step(x, y):
        layers.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()

    step(vb.zeros(8, 32, 32, 3), vb.zeros(8, dtype=vb.int32))
    cuda, cpu = step.as_text("cuda"), step.as_text("cpu")
    assert "stablehlo.while" not in cuda and "custom_call" not in cuda
    # The only matrix products are the last layer's three, and the convolutions are all there.
    shapes = {m.weight.shape for m in model.modules() if isinstance(m, layers.Conv2D)}
    assert (
        cuda.count("stablehlo.dot_general")
        == 3
        < cpu.count("stablehlo.dot_general") + cpu.count("conv2d_float32")
    )
    assert cuda.count("stablehlo.convolution") >= 3 * len(shapes) - 1


@pytest.mark.parametrize("layer", [layers.Conv2D, layers.ConvTranspose2D])
def test_a_precision_chosen_inside_the_step_holds_for_both_passes(layer):
    model = layers.Sequential(layer(2, 2, 3), layer(2, 2, 3), layers.Linear(2, 2))

    @vb.jit
    def step(x):
        with jax.default_matmul_precision("highest"):
            loss = model(x).square().sum()
        loss.backward(create_graph=layer is layers.Conv2D)

    with jax.default_matmul_precision(None):
        step(vb.ones(1, 5, 5, 2))
        products = re.findall(r"stablehlo\.(?:convolution|dot_general).*", step.as_text("cuda"))
    assert products and all("HIGHEST" in line for line in products)
