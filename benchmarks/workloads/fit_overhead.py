"""What `fit` and its `DataLoader` add to the compiled steps."""

import numpy as np

import vbtensor as vb
from benchmarks import Figure, median_seconds, workload
from vbtensor import layers, training


def cnn():
    return layers.Sequential(
        layers.Conv2D(1, 32, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2),
        layers.Conv2D(32, 64, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2),
        layers.Flatten(), layers.Linear(3136, 128), layers.ReLU(), layers.Linear(128, 10),
    )  # fmt: skip


def mlp():
    return layers.Sequential(
        layers.Linear(784, 256), layers.ReLU(), layers.Linear(256, 128), layers.ReLU(), layers.Linear(128, 10)
    )


def epochs(make_model, shape, steps):
    """An epoch of `fit` from shuffled NumPy arrays, and of a bare step on batches already on the device."""
    rng, samples = np.random.default_rng(0), steps * shape[0]
    data = rng.random((samples, *shape[1:]), np.float32), rng.integers(10, size=samples, dtype=np.int32)

    def start():
        vb.manual_seed(0)
        model = make_model()
        return model, training.AdamW(model.parameters()), training.DataLoader(data, shape[0], True, seed=0)

    (fit_model, fit_optimizer, loader), (model, optimizer, same_loader) = start(), start()
    batches = [(vb.tensor(x.numpy()), vb.tensor(y.numpy())) for x, y in same_loader]

    def with_fit():
        metrics = {"accuracy": training.accuracy}
        history = training.fit(
            fit_model, fit_optimizer, layers.cross_entropy, loader, metrics=metrics, progress=False
        )
        return history["loss"][0]

    @vb.jit
    def step(x, y):
        loss = layers.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def bare():
        losses = [step(x, y) for x, y in batches]
        losses[-1].item()  # waits for them all
        return losses

    np.testing.assert_allclose(with_fit(), np.mean([loss.item() for loss in bare()]), rtol=1e-3)
    return with_fit, bare


@workload
def fit_overhead():
    """An epoch of `fit`, with shuffling and an accuracy metric, over its bare compiled steps."""
    for name, make_model, shape, steps, limit in [
        ("cnn", cnn, (128, 28, 28, 1), 12, 1.05),
        ("mlp", mlp, (64, 784), 250, 1.3),
    ]:
        with_fit, bare = median_seconds(*epochs(make_model, shape, steps), rounds=7)
        yield Figure(f"{name}, {steps} steps", with_fit / bare, "times", limit)
