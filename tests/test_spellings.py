import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training


@pytest.mark.parametrize(
    ("package", "name", "advice"),
    [(vb, "cat", "vb.concat"), (layers, "Conv2d", "Conv2D, on NHWC"), (training, "TensorDataset", "a tuple")],
)
def test_a_pytorch_name_says_what_to_write(package, name, advice):
    with pytest.raises(AttributeError, match=f"no attribute '{name}'. Write .*{advice}"):
        getattr(package, name)


def test_another_missing_name_keeps_pythons_message():
    with pytest.raises(AttributeError, match=r"^module 'vbtensor' has no attribute 'nothing'$"):
        _ = vb.nothing


def test_the_length_of_a_loaders_dataset_counts_samples():
    x, y = np.zeros((5, 3)), np.arange(5)
    for dataset in x, (x, y), {"x": x, "y": y}, list(y):
        assert len(training.DataLoader(dataset, batch_size=2).dataset) == 5
    assert training.DataLoader((x, y)).dataset[3][1] == 3


def test_sequential_takes_functions_in_place_of_softmax_and_unflatten():
    model = layers.Sequential(lambda x: x.reshape(-1, 1, 2), vb.softmax)
    assert model(vb.zeros(1, 2)).tolist() == [[[0.5, 0.5]]]
