"""How the files beside this one were written: `python make.py FOLDER`, with release 0.1.0 installed.

They stand for what users have stored, so they are never written again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import vbtensor as vb
from vbtensor import layers, scibasic, training
from vbtensor.layers import models


def values(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32) * 0.7).reshape(shape)


def cases():
    """Each model with its inputs."""
    images, rows, sequences = values(2, 8, 8, 2), values(3, 4), values(2, 3, 4)
    ring = vb.SparseCsr.from_coo([0, 1, 2, 3], [1, 2, 3, 0], [0.5, 1.5, 0.5, 1.5], (4, 4))
    attention, tied = layers.MultiheadAttention(4, 2, 0.1), layers.Linear(4, 4)
    return {
        "images": (
            layers.Sequential(
                layers.Conv2D(2, 4, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2), layers.BatchNorm(4),
                layers.ConvTranspose2D(4, 4, 2, 2), layers.GroupNorm(2, 4), layers.LeakyReLU(0.2),
                layers.AvgPool2D(2), layers.GlobalAvgPool2D(), layers.Flatten(), layers.Dropout(0.3),
            ),
            [images],
        ),
        "rows": (
            layers.Sequential(
                tied, layers.ELU(0.5), layers.LayerNorm(4), layers.GELU(True), layers.RMSNorm(4),
                layers.Swish(), tied, layers.Sigmoid(), layers.Identity(), layers.Tanh(), vb.softmax,
            ),
            [rows],
        ),
        "float64": (layers.Linear(4, 2).to(vb.float64), [rows]),
        "bfloat16": (layers.BatchNorm(4).to(vb.bfloat16), [rows.astype(vb.bfloat16)]),
        "Conv1D": (layers.Conv1D(4, 2, 2), [sequences]),
        "Embedding": (layers.Embedding(5, 2, padding_idx=0), [np.int32([0, 3])]),
        "MultiheadAttention": (attention, [sequences]),
        "KVCache": (attention, [sequences, *[None] * 3, True, None, True, True, attention.make_cache(2, 8)]),
        "LSTM": (layers.LSTM(4, 2, 2, bidirectional=True), [sequences]),
        "GRU": (layers.GRU(4, 2), [sequences]),
        "LSTMCell": (layers.LSTMCell(4, 2), [rows]),
        "GRUCell": (layers.GRUCell(4, 2), [rows]),
        "GraphConv": (layers.GraphConv(4, 2), [rows, layers.normalized_adjacency([[0, 1]], 3)]),
        "LIF": (layers.LIF(0.8, 0.5, recurrent=ring), [sequences]),
        "GPT": (models.GPT(5, 4, 1, 2, 4), [np.int32([[1, 4, 2]])]),
        "ResNet": (models.ResNet(10, 2, 2, width=1, small_images=True), [images]),
        "compiled": (vb.jit(layers.Linear(4, 2)), [rows]),
    }  # fmt: skip


def run():
    """A model, its optimizer and its loader."""
    model = layers.Sequential(layers.Linear(4, 3), layers.BatchNorm(3), layers.Dropout(), layers.Linear(3, 2))
    loader = training.DataLoader((values(24, 4), np.arange(24, dtype=np.int32) % 2), 4, shuffle=True)
    return {"model": model, "optimizer": training.AdamW(model.parameters(), 0.05), "loader": loader}


def train(model, optimizer, loader, steps):
    losses = []
    for _, (x, y) in zip(range(steps), loader, strict=False):
        loss = layers.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def outputs(model, inputs):
    with vb.no_grad():
        result = model(*inputs)
    parts = result if isinstance(result, tuple) else (result,)
    return [y.numpy() for part in parts for y in (part if isinstance(part, tuple) else (part,))]


def main(folder):
    vb.manual_seed(0)
    stored = {}
    for name, (model, inputs) in cases().items():
        if isinstance(model, vb.Module):
            if name in ("images", "ResNet"):
                model(*inputs)  # so that the running statistics have moved
            model.eval()
        stored[name] = pickle.dumps((model, inputs)), outputs(model, inputs)
    Path(folder, "models.pickle").write_bytes(pickle.dumps(stored))
    tensors = [
        vb.tensor([1.5, -2.0], requires_grad=True), vb.Parameter([3.0]), vb.tensor([[1, 2]])[0],
        vb.tensor([0.1], vb.float64), vb.tensor([0.5], vb.bfloat16), vb.tensor([True]),
        scibasic.Tensor([0.1]), scibasic.TensorF([0.5]),
    ]  # fmt: skip
    Path(folder, "tensors.pickle").write_bytes(pickle.dumps(tensors))

    objects = run()
    loader = iter(objects["loader"])
    train(objects["model"], objects["optimizer"], loader, 2)
    training.save(path := Path(folder, "run.safetensors"), **objects)
    later = train(objects["model"], objects["optimizer"], loader, 4)
    training.load(path, **objects)
    training.save(path, **objects, later=later)


if __name__ == "__main__":
    main(sys.argv[1])
