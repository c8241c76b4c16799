import pytest

from benchmarks import Case, measure
from benchmarks.classifier.network import Network
from benchmarks.workloads.classifiers import PYTORCH, contenders, fashion_cnn


@pytest.mark.parametrize("peers", [("plain JAX",), pytest.param(PYTORCH, marks=pytest.mark.torch)])
def test_the_contenders_train_alike(peers):
    network = Network.random((4, 8, 8, 3), channels=(5,), widths=(6, 3))
    race = measure.race(Case(contenders(network, *peers)), rounds=1)
    assert list(race.timings) == ["vbtensor", *peers]
    assert race.timings["vbtensor"].peak_bytes > network.x.nbytes


def test_flops_count_three_products_a_layer_but_two_for_the_first():
    first, others = 28 * 28 * 9 * 32, 14 * 14 * 9 * 32 * 64 + 3136 * 128 + 128 * 10
    assert fashion_cnn().flops == 2 * 128 * (2 * first + 3 * others)
