"""Whole models, at other sizes than they were exported at."""

from collections import Counter

import numpy as np
import pytest

import vbtensor as vb
from benchmarks import zoo
from vbtensor import layers
from vbtensor.layers.models import GPT, Bert, Llama, ResNet, ViT

RNG = np.random.default_rng(0)
TEXT = {0: "batch", 1: "length"}
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 4}
download = pytest.mark.download


def normal(*shapes):
    return [(RNG.standard_normal(shape, "float32"),) for shape in shapes]


def texts(*shapes, masked=False):
    ids = [RNG.integers(2, 50, shape) for shape in shapes]
    return [
        (x, 1 * (np.arange(x.shape[1]) < RNG.integers(1, x.shape[1] + 1, (len(x), 1)))) if masked else (x,)
        for x in ids
    ]


def kinds(graph):
    return Counter(node.op_type for node in graph.node)


def test_a_cnn_is_the_nodes_that_one_expects(exported):
    model = layers.Sequential(
        layers.Conv2D(1, 32, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2),
        layers.Conv2D(32, 64, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2),
        layers.Flatten(), layers.Linear(3136, 128), layers.ReLU(), layers.Dropout(), layers.Linear(128, 10),
    )  # fmt: skip
    graph = exported(model, *normal((1, 28, 28, 1), (5, 28, 28, 1)))
    assert " ".join(node.op_type for node in graph.node) == (
        "Reshape Conv Relu MaxPool Conv Relu MaxPool Transpose Reshape MatMul Add Relu MatMul Add"
    )
    assert {each.name for each in graph.initializer} > model.state_dict().keys()
    assert [each.dim_param or each.dim_value for each in graph.output[0].type.tensor_type.shape.dim] == [
        "batch",
        10,
    ]


class UNet(vb.Module):
    def __init__(self):
        super().__init__()
        self.first, self.down = layers.Conv2D(3, 8, 3, padding=1), layers.Conv2D(8, 16, 3, 2, 1)
        self.norm, self.up, self.last = (
            layers.GroupNorm(4, 16),
            layers.ConvTranspose2D(16, 8, 2, 2),
            layers.Conv2D(32, 2, 1),
        )

    def forward(self, x):
        skip = vb.relu(self.first(x))
        low = vb.swish(self.norm(self.down(skip)))
        low = low * vb.sigmoid(low.mean((1, 2), keepdims=True))
        return vb.softmax(
            self.last(
                vb.concat([skip, self.up(low), vb.interpolate(low, scale_factor=2, mode="bilinear")], -1)
            )
        )


def test_a_unet_of_any_size_has_no_transpose_between_its_convolutions(exported):
    graph = exported(
        UNet(), *normal((2, 8, 8, 3), (1, 6, 30, 3)), dynamic={0: {0: "batch", 1: "height", 2: "width"}}
    )
    assert kinds(graph)["Transpose"] == 2 and kinds(graph)["Softmax"] == 1


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer_is_one_node_each_way(kind, exported):
    class Reader(vb.Module):
        def __init__(self):
            super().__init__()
            self.layer = getattr(layers, kind)(3, 5, 2, bidirectional=True)

        def forward(self, x, lengths):
            return self.layer(x, lengths=lengths)

    (a,), (b,) = normal((2, 4, 3), (3, 9, 3))
    graph = exported(
        Reader(), (a, np.array([1, 4])), (b, np.array([9, 2, 5])), dynamic={0: TEXT, 1: {0: "batch"}}
    )
    assert kinds(graph)[kind] == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: Llama("mistral", vocab_size=50, num_key_value_heads=2, sliding_window=20, **SIZES),
        lambda: layers.add_lora(GPT(50, 32, 1, 2, 8), 2),
        lambda: Bert("roberta", 3, vocab_size=50, max_position_embeddings=34, **SIZES),
        pytest.param(lambda: Llama.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"), marks=download),
        pytest.param(lambda: Bert.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), marks=download),
    ],
    ids=["Mistral", "GPT", "RoBERTa", "SmolLM2", "MiniLM"],
)
def test_a_text_model_takes_any_batch_and_length(make, exported):
    model = make()
    masked = isinstance(model, Bert)
    graph = exported(
        model, *texts((1, 8), (3, 29), masked=masked), dynamic=dict.fromkeys(range(1 + masked), TEXT)
    )
    assert kinds(graph)["Softmax"] == len(model.blocks)
    assert isinstance(model, Llama) or kinds(graph)["LayerNormalization"] == 2 * len(model.blocks) + 1
    assert {each.name for each in graph.initializer} > model.state_dict().keys()


@pytest.mark.parametrize(
    ("make", "side"),
    [
        (lambda: ResNet(10, 3, width=4), 32),
        (lambda: ViT(image_size=8, patch_size=4, **SIZES), 8),
        pytest.param(lambda: ResNet.from_pretrained("timm/resnet50.a1_in1k"), 224, marks=download),
        pytest.param(lambda: ViT.from_pretrained("google/vit-base-patch16-224"), 224, marks=download),
    ],
    ids=["ResNet-10", "tiny ViT", "ResNet-50", "ViT"],
)
def test_an_image_model_takes_any_batch(make, side, exported):
    model = make()
    graph = exported(model, *normal((1, side, side, 3), (3, side, side, 3)))
    assert isinstance(model, ViT) or kinds(graph)["Transpose"] == 1


@pytest.mark.sweep
@pytest.mark.parametrize("name", zoo.TRAINED)
def test_the_zoo(name, exported):
    entry, dynamic = zoo.TRAINED[name], None
    model, _ = zoo.built(entry, True)
    example, other = (model.example(RNG, batch)[:-1] for batch in (1, 3))
    if name.startswith("gat"):
        dynamic, (example, other) = (
            {0: {0: "nodes"}, 1: {1: "edges"}},
            (model.example(RNG, n)[:-1] for n in (9, 40)),
        )
    elif entry.maker.split(".")[1] in ("GRU", "Seq2Seq", "WaveNet", "Llama", "Bert"):
        dynamic, other = dict.fromkeys(range(len(example)), TEXT), [x[:, :19] for x in other]
    graph = exported(model, example, other, dynamic=dynamic)
    assert {each.name for each in graph.initializer} >= dict(model.named_parameters()).keys()
    if entry.has_images and "convnext" not in name:
        assert "Transpose" not in kinds(graph)
