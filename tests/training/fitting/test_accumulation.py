"""Dict batches, a model that returns its loss, and steps made of several batches."""

from functools import partial

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.layers.models import Bert, Llama

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(7, 3)).astype(np.float32), np.array([0, -100, 2, 1, -100, -100, 1])
SIZES = {
    "vocab_size": 20,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


class Net(vb.Module):
    def __init__(self):
        super().__init__()
        vb.manual_seed(0)
        self.used, self.unused = layers.Linear(3, 3), layers.Linear(1, 1)

    def forward(self, x):
        return self.used(x)


def trained(model, loss, data, epochs=2, **options):
    optimizer = training.SGD(model.parameters(), 0.3, momentum=0.5, weight_decay=0.1)
    history = training.fit(model, optimizer, loss, data, epochs, **options)
    return np.concatenate([history["loss"], *(p.numpy().ravel() for p in model.parameters())])


@pytest.mark.parametrize(
    "loss",
    [
        layers.cross_entropy,
        lambda y, labels: 0.5 * layers.cross_entropy(y, labels, reduction="sum"),
        lambda y, _: (y * y).mean(),
    ],
)
def test_several_batches_give_the_step_of_one(loss):
    run = partial(trained, loss=loss, max_grad_norm=0.9)
    expected = run(Net(), data=training.DataLoader((X, Y), 6))
    found = run(Net(), data=training.DataLoader({"labels": Y, "x": X}, 2), accumulate=3)
    np.testing.assert_allclose(found, expected, atol=2e-6)


def test_a_run_resumes_between_steps_and_not_with_another_count(tmp_path):
    data, path = partial(training.DataLoader, (X, Y), 2, True, seed=0), tmp_path / "run"
    run = partial(trained, loss=layers.cross_entropy, accumulate=2)
    run(Net(), data=data(), epochs=1, checkpoint=path)
    with pytest.raises(ValueError, match="accumulate was 2"):
        run(Net(), data=data(), checkpoint=path, accumulate=3)
    np.testing.assert_array_equal(run(Net(), data=data(), checkpoint=path), run(Net(), data=data()))


def test_a_batch_that_diverges_changes_nothing():
    model, batches = Net(), [(X[:2], Y[:2]), (X[:2] * np.nan, Y[:2])]
    with pytest.raises(FloatingPointError, match="batch 2"):
        trained(model, layers.cross_entropy, batches, accumulate=2)
    assert model.used.weight.tolist() == Net().used.weight.tolist()


def test_padding_and_accumulating_leave_a_language_models_step_as_it_is():
    samples = [
        {"tokens": ids[:-1], "labels": ids[1:]} for n in (3, 9, 4, 8) for ids in [RNG.integers(20, size=n)]
    ]

    def run(size, **options):
        vb.manual_seed(0)
        loader = training.PaddedLoader(samples, size, {"tokens": 0, "labels": -100}, True, lengths=2)
        return trained(Llama(**SIZES), None, loader, **options)

    np.testing.assert_allclose(run(2, accumulate=2), run(4), atol=1e-5)


def test_padding_leaves_a_prediction_as_it_is():
    model = Bert(num_classes=2, **SIZES).eval()
    layers.init.normal_(model.classifier.weight, std=100)
    samples = [{"ids": RNG.integers(1, 20, size=n), "mask": [1] * n, "label": 0} for n in (3, 5, 3)]
    found = training.predict(model, training.PaddedLoader(samples, 2, {"ids": 0, "mask": 0}, lengths=1))
    np.testing.assert_allclose(
        found.numpy(), [model(each["ids"][None]).numpy()[0] for each in samples], atol=1e-4
    )


def test_a_dict_without_a_target_and_metrics_without_a_prediction_are_refused():
    with pytest.raises(TypeError, match=r"keys \['x', 'y'\]. One must be the target"):
        trained(Net(), layers.cross_entropy, [{"x": X, "y": Y}])
    with pytest.raises(TypeError, match="no prediction"):
        trained(Net(), None, [(X,)], metrics={"accuracy": training.accuracy})
