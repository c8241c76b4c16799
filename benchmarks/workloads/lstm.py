"""A training step of a recurrent language model: forward, cross-entropy, backward and AdamW."""

from functools import partial

import numpy as np

import vbtensor as vb
from benchmarks import Case, vbtensor_step, workload
from vbtensor import layers, training

BATCH, LENGTH, FEATURES, HIDDEN, LAYERS, CLASSES = 32, 64, 128, 256, 2, 65


def problem():
    """The first weights, as PyTorch names and lays them out, then the sequences and their labels."""
    rng = np.random.default_rng(0)
    shapes = {"head.weight": (CLASSES, HIDDEN), "head.bias": (CLASSES,)}
    for i in range(LAYERS):
        shapes[f"lstm.weight_ih_l{i}"] = (4 * HIDDEN, HIDDEN if i else FEATURES)
        shapes[f"lstm.weight_hh_l{i}"] = (4 * HIDDEN, HIDDEN)
        shapes[f"lstm.bias_ih_l{i}"] = shapes[f"lstm.bias_hh_l{i}"] = (4 * HIDDEN,)
    weights = {
        name: (rng.uniform(-1, 1, shape) / HIDDEN**0.5).astype(np.float32) for name, shape in shapes.items()
    }
    x = rng.normal(size=(BATCH, LENGTH, FEATURES)).astype(np.float32)
    return weights, x, rng.integers(CLASSES, size=(BATCH, LENGTH), dtype=np.int32)


def ours(weights, x, labels):
    model = vb.Module()
    model.lstm, model.head = layers.LSTM(FEATURES, HIDDEN, LAYERS), layers.Linear(HIDDEN, CLASSES)
    layers.load_torch_state(model, weights)
    optimizer = training.AdamW(model.parameters())

    @vb.jit
    def step(x, labels):
        loss = layers.cross_entropy(model.head(model.lstm(x)[0]), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return vbtensor_step(step, vb.tensor(x), vb.tensor(labels))


def pytorch(weights, x, labels, tuned=False):
    """Tuned is time first, with fused AdamW."""
    import torch

    lstm = torch.nn.LSTM(FEATURES, HIDDEN, LAYERS, batch_first=not tuned)
    model = torch.nn.ModuleDict({"lstm": lstm, "head": torch.nn.Linear(HIDDEN, CLASSES)})
    model.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
    optimizer = torch.optim.AdamW(model.parameters(), fused=tuned or None)
    x, labels = (torch.tensor(a.swapaxes(0, 1).copy() if tuned else a) for a in (x, labels.astype(np.int64)))

    def step():
        loss = torch.nn.functional.cross_entropy(model.head(lstm(x)[0]).flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


@workload
def lstm():
    """A 2-layer LSTM of width 256 on 64 steps, batch 32."""
    given = problem()
    contenders = {
        "vbtensor": partial(ours, *given),
        "PyTorch (default)": partial(pytorch, *given),
        "PyTorch (tuned)": partial(pytorch, *given, tuned=True),
    }
    products = sum(w.size for w in given[0].values() if w.ndim == 2)
    yield Case(contenders, {"PyTorch": 1.4}, 2 * BATCH * LENGTH * (3 * products - 4 * HIDDEN * FEATURES))
