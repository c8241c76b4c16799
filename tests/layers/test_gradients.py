"""Every layer's gradients, for its input and each parameter, against finite differences in float64."""

import inspect

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers
from vbtensor.layers import models

_random = np.random.default_rng(0)
ROWS, STEPS, IMAGES = (_random.standard_normal(shape) for shape in ((3, 4), (2, 3, 4), (2, 4, 5, 4)))
VOLUMES = _random.standard_normal((1, 3, 2, 3, 4))
ACTIVATIONS = """ReLU6 SELU CELU Mish Hardtanh Hardsigmoid Hardswish Softplus Softsign LogSigmoid Tanhshrink
Softshrink Hardshrink RReLU Softmax LogSoftmax Softmin GLU"""
IDS = np.array([[1, 4, 1], [0, 2, 3]])
PATH = layers.normalized_adjacency([[0, 1], [1, 2]], 3, np.ones(2))

# name: (the constructor's arguments, the arguments of a call)
CASES = {
    "Linear": ((4, 2), [STEPS]),
    "Sequential": ((layers.Linear(4, 2), layers.Tanh()), [ROWS]),
    **{name: ((), [ROWS]) for name in ("Identity", "Dropout", "ReLU", "GELU", "Swish", "Sigmoid", "Tanh")},
    **{name: ((0.3,), [ROWS]) for name in ("LeakyReLU", "ELU")},
    **{name: ((), [IMAGES]) for name in ("Flatten", "GlobalAvgPool2D")},
    **{name: ((3, 2, 1), [IMAGES]) for name in ("MaxPool2D", "AvgPool2D")},
    "Conv1D": ((4, 2, 2, 1, 1, 2, 2), [STEPS]),
    "Conv2D": ((4, 6, (3, 2), 2, 1, 1, 2), [IMAGES]),
    "ConvTranspose2D": ((4, 2, 3, 2, 1, 1, 2), [IMAGES]),
    "BatchNorm": ((4,), [IMAGES]),
    "BatchNorm/eval": ((4,), [IMAGES]),
    "LayerNorm": (((3, 4),), [STEPS]),
    "RMSNorm": (((3, 4), 0.1), [STEPS]),
    "GroupNorm": ((2, 4), [IMAGES]),
    "Embedding": ((5, 2), [IDS]),
    "MultiheadAttention": ((4, 2, 0.2), [STEPS]),
    **{name: ((4, 2), [ROWS]) for name in ("LSTMCell", "GRUCell")},
    **{name: ((4, 2, 1, True, True, 0, True), [STEPS, None, np.array([3, 2])]) for name in ("LSTM", "GRU")},
    "GraphConv": ((4, 2), [ROWS, PATH]),
    **{name: ((), [ROWS]) for name in ACTIVATIONS.split()},
    "PReLU": ((4,), [STEPS]),
    "Threshold": ((0.1, 2.0), [ROWS]),
    "ChannelDropout": ((), [IMAGES]),
    "InstanceNorm": ((4,), [IMAGES]),
    "Conv3D": ((4, 2, 2, 1, 1, 1, 2, True, "reflect"), [VOLUMES]),
    "ConvTranspose1D": ((4, 2, 2, 2), [STEPS]),
    "ConvTranspose3D": ((4, 2, 2, 2), [VOLUMES]),
    **{
        f"{kind}Pool{rank}D": ((2,), [x]) for kind in ("Max", "Avg") for rank, x in ((1, STEPS), (3, VOLUMES))
    },
    **{
        f"Adaptive{kind}Pool{x.ndim - 2}D": ((2,), [x])
        for kind in ("Max", "Avg")
        for x in (STEPS, IMAGES, VOLUMES)
    },
    "Upsample": ((None, 1.5, "bilinear"), [IMAGES]),
    **{name: ((2,), [IMAGES[:, :, 1:]]) for name in ("PixelShuffle", "PixelUnshuffle", "Unfold", "Pad")},
    "Fold": (((2, 4), 2), [STEPS]),
    "Rotary": ((100.0, False, 2), [STEPS]),
    "RNNCell": ((4, 2), [ROWS]),
    "RNN": ((4, 2, 1, "relu"), [STEPS]),
    "TransformerEncoderLayer": ((4, 2, 3), [STEPS]),
    "TransformerDecoderLayer": ((4, 2, 3), [STEPS, STEPS]),
    "TransformerEncoder": (
        (layers.TransformerEncoderLayer(4, 2, 3, num_kv_heads=1, rotary=True), 1),
        [STEPS],
    ),
    "TransformerDecoder": ((layers.TransformerDecoderLayer(4, 2, 3, norm_first=True), 1), [STEPS, STEPS]),
    "Transformer": ((4, 2, 1, 1, 3), [STEPS, STEPS]),
    "GPT": ((5, 4, 1, 2, 4), [IDS]),
    "ResNet": ((10, 2, 4, 2, True), [IMAGES]),
}
QUICK = list(CASES)[: list(CASES).index("GraphConv") + 1]
ELSEWHERE = {
    "LIF",  # its gradient is a surrogate, which test_spiking.py works out by hand
    *("Llama", "Bert", "ViT"),  # models/test_published.py compares them with those of `transformers`
    "KVCache",  # it refuses gradients
    "Module",
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.sweep] * (n not in QUICK)) for n in CASES]
)
def test_gradients_match_finite_differences(name):
    kind, _, mode = name.partition("/")
    settings, arguments = CASES[name]
    vb.manual_seed(0)
    layer = getattr(layers if hasattr(layers, kind) else models, kind)(*settings)
    layer.to(vb.float64).train(mode != "eval")
    # Away from the ones and zeros that they start at, which would hide a missing factor.
    weights = {key: p.numpy() + 0.3 * _random.standard_normal(p.shape) for key, p in layer.named_parameters()}
    x = vb.tensor(arguments[0], requires_grad=arguments[0].dtype == float)

    def run(x, *values):
        modules = dict(layer.named_modules())
        for key, value in zip(weights, values, strict=True):
            owner, _, attribute = key.rpartition(".")
            vars(modules[owner])[attribute] = value
        result = layer(x, *arguments[1:])
        return jax.tree.leaves(result, is_leaf=lambda y: isinstance(y, vb.Tensor))

    leaves = [vb.tensor(value, requires_grad=True) for value in weights.values()]
    assert vb.gradcheck(run, [x, *leaves])
    if leaves:  # this raises for one that the layer did not use, whose check would have been empty
        vb.grad(sum(y.sum() for y in run(x, *leaves)), leaves)


def test_every_layer_has_a_case():
    public = [(name, getattr(package, name)) for package in (layers, models) for name in package.__all__]
    kinds = {name for name, value in public if inspect.isclass(value) and issubclass(value, vb.Module)}
    assert kinds == {name.partition("/")[0] for name in CASES} | ELSEWHERE
