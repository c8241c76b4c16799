import numpy as np
import pytest

from vbtensor.training import PaddedLoader

LENGTHS = np.random.default_rng(0).integers(1, 90, 103).tolist()
SAMPLES = [{"ids": [i + 1] * n, "mask": np.ones(n, bool), "label": i} for i, n in enumerate(LENGTHS)]
PAD = {"ids": 0, "mask": False}


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_sample_comes_once_and_whole_in_a_few_shapes(shuffle):
    loader = PaddedLoader(SAMPLES, 8, PAD, shuffle, seed=0)
    epochs = [[{key: x.numpy() for key, x in batch.items()} for batch in loader] for _ in range(3)]
    assert len({batch["ids"].shape for epoch in epochs for batch in epoch}) <= 4
    orders = [np.concatenate([batch["label"] for batch in epoch]).tolist() for epoch in epochs]
    assert sorted(orders[0]) == list(range(103)) and (orders[0] != orders[1]) == shuffle
    for batch in epochs[0]:
        mask = np.arange(batch["ids"].shape[1]) < np.take(LENGTHS, batch["label"])[:, None]
        np.testing.assert_array_equal(batch["mask"], mask)
        np.testing.assert_array_equal(batch["ids"], mask * (batch["label"][:, None] + 1))
    assert not shuffle or sum(batch["ids"].size for batch in epochs[0]) < 1.4 * sum(LENGTHS)


def test_the_lengths_are_those_that_pad_least():
    samples = [([1.5] * n, 0) for n in [3] * 8 + [4] * 2 + [50] * 2]
    loader = PaddedLoader(samples, 2, {0: -1}, True, lengths=2)
    assert loader.padded_lengths == [4, 50] and str(next(iter(loader))[0].dtype) == "float32"


def test_it_resumes_inside_an_epoch():
    first, second = (PaddedLoader(SAMPLES, 8, PAD, True) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert [batch["label"].tolist() for batch in second] == [batch["label"].tolist() for batch in batches]


def test_bad_fields_are_named():
    with pytest.raises(ValueError, match=r"sample 0 .*\['label'\]"):
        PaddedLoader(SAMPLES, 8, {"label": 0})
    with pytest.raises(ValueError, match="'ids' is uint8, which cannot hold -100"):
        list(PaddedLoader([{"ids": np.ones(2, "uint8")}], 1, {"ids": -100}))
