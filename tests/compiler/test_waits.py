"""On a GPU a loop waits for the device only when the user reads a value."""

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.compiler.program import Program

CONCRETE = type(vb.ones(1).array)
X, Y = np.ones((40, 2), np.float32), np.zeros(40, np.int64)


@pytest.fixture
def waits(monkeypatch):
    """One entry for each time that the host needs a result while programs may still be running."""
    found, busy = [], []

    def counted(function):
        def read(array, *args, **kwargs):
            if busy and any(type(x) is CONCRETE for x in (array if type(array) is list else [array])):
                found.append(busy.clear())
            return function(array, *args, **kwargs)

        return read

    replay = Program.replay
    monkeypatch.setattr(Program, "replay", lambda *args: (replay(*args), busy.append(1))[0])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(CONCRETE, "is_ready", lambda _: not busy)
    for owner, name in (np, "asarray"), (np, "array"), (jax, "device_get"), (CONCRETE, "block_until_ready"):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    jax.clear_caches()
    yield found
    monkeypatch.undo()
    jax.clear_caches()


def classifier(device=None):
    model = layers.Sequential(layers.Linear(2, 3), layers.Dropout(0.1)).to(device)
    optimizer = training.AdamW(model.parameters())

    @vb.jit
    def step(x, y):
        loss = layers.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return model, optimizer, step


SOURCES = {
    "loader": lambda: training.DataLoader((X, Y), 2, shuffle=True),
    "tensors": lambda: [(vb.tensor(X[:2]), vb.tensor(Y[:2]))] * 20,
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_fit_and_evaluate_wait_once_in_20_steps(waits, source):
    model, optimizer, _ = classifier()
    options = {"metrics": {"accuracy": training.accuracy}}
    training.fit(model, optimizer, layers.cross_entropy, source(), 3, progress=True, **options)
    assert len(waits) == 3
    training.evaluate(model, layers.cross_entropy, source(), **options)
    assert len(waits) == 4


@pytest.mark.parametrize("device", [None, jax.devices()[0]], ids=["free", "placed"])
def test_what_a_loop_does_between_steps_does_not_wait(waits, device):
    model, optimizer, step = classifier(device)
    average, total = vb.zeros(2, 3), vb.zeros(())
    follow = vb.jit(vb.no_grad(lambda: average.add_(model[0].weight)))
    for i in range(40):
        optimizer.lr = 1 / (i + 1)
        total += step(vb.dropout(vb.randn(2, 2)), Y[:2]).detach()
        follow()
        model.zero_grad()
    assert not waits
    assert np.isfinite(total.item()) and len(waits) == 1


def test_nothing_that_follows_a_bad_label_changes_a_tensor(waits):
    model, _, step = classifier()
    compiled, eager = vb.zeros(()), vb.zeros(())
    count, before = vb.jit(lambda: compiled.add_(1)), model[0].weight.tolist()
    count()
    for labels in [0, 7], [0, 1]:
        step(X[:2], np.array(labels))
        count(), eager.add_(1)
    assert not waits
    with pytest.raises(IndexError, match="label 7"):
        eager.item()
    assert (compiled.item(), eager.item(), model[0].weight.tolist()) == (1, 0, before)


def test_an_array_that_is_closed_over_is_uploaded_once():
    table, x = np.arange(2000.0), vb.ones(2000)
    weighted = vb.jit(lambda x: (x * table).sum())
    weighted(x)
    with jax.transfer_guard_host_to_device("disallow_explicit"):
        total = weighted(x)
    table[0] = 1
    assert (total.item(), weighted(x).item()) == (1999000, 1999001)


@pytest.mark.parametrize("free", [2**30, 2**20])
def test_state_is_not_donated_to_a_step_that_the_device_has_no_room_for(waits, monkeypatch, free):
    account = {"bytes_in_use": 2**30, "bytes_limit": 2**30 + free}
    monkeypatch.setattr(jax.Device, "memory_stats", lambda _: account)
    w = vb.zeros(2)
    step = vb.jit(lambda: (w.add_(1), vb.ones(2**23)))
    step()
    before = w._value
    step()
    assert before.is_deleted() == (free == 2**30) == (not waits) and w.tolist() == [2, 2]
