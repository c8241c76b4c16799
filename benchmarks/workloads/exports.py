"""Our ONNX files against PyTorch's export of the same weights, both in ONNX Runtime."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import vbtensor as vb
from benchmarks import Case, workload, zoo
from vbtensor.layers.models import Bert

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def _served(write, arrays):
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    given = {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, given)[0]


def _ours(make, arrays, axes):
    return _served(
        partial(vb.export_onnx, make(), arrays, dynamic=dict.fromkeys(range(len(arrays)), axes)), arrays
    )


def _theirs(make, arrays, axes, dynamo):
    import torch

    names, example = (
        [f"input_{i}" for i in range(len(arrays))],
        tuple(torch.tensor(x.repeat(2, 0)) for x in arrays),
    )
    sizes = (
        {"dynamic_shapes": [axes] * len(arrays)} if dynamo else {"dynamic_axes": dict.fromkeys(names, axes)}
    )
    return _served(
        partial(
            torch.onnx.export,
            make().eval(),
            example,
            input_names=names,
            dynamo=dynamo,
            verbose=False,
            **sizes,
        ),
        arrays,
    )


def _case(label, ours, theirs, arrays, axes):
    contenders = {
        "vbtensor": partial(_ours, ours, arrays, axes),
        "PyTorch's export (dynamo)": partial(_theirs, theirs, arrays, axes, True),
        "PyTorch's export (TorchScript)": partial(_theirs, theirs, arrays, axes, False),
    }
    return Case(contenders, {"PyTorch's export": 0.91}, checked_calls=1, label=label)


def _their_minilm():
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False)

        def forward(self, ids, mask):
            return self.bert(ids, mask).last_hidden_state

    return Encoder()


@workload
def onnx_files():
    """An exported model in ONNX Runtime, with a batch and a length that may vary."""
    rng, entry = np.random.default_rng(0), zoo.SERVED["resnet_50"]
    images = (rng.standard_normal((4, 3, 224, 224), "float32"),)
    yield _case(
        "ResNet-50, batch 4",
        lambda: zoo.built(entry, True)[0],
        lambda: zoo.built(entry, False)[0],
        images,
        {0: "batch"},
    )
    texts = rng.integers(1000, 30000, (8, 128)), 1 * (np.arange(128) < rng.integers(64, 129, (8, 1)))
    yield _case(
        "MiniLM, 8 x 128 tokens",
        partial(Bert.from_pretrained, MINILM),
        _their_minilm,
        texts,
        {0: "batch", 1: "length"},
    )
