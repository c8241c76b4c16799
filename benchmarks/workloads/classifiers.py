"""Whole training steps of CNNs and MLPs: forward, cross-entropy, backward and AdamW."""

import importlib
from functools import partial

from benchmarks import Case, Figure, median_seconds, workload
from benchmarks.classifier.network import Network

# A module is imported only when its contender is set up, so that a missing peer is skipped.
FORMS = {
    "vbtensor": ("in_vbtensor", "compiled"),
    "PyTorch (default)": ("in_torch", "default"),
    "PyTorch (tuned)": ("in_torch", "tuned"),
    "torch.compile": ("in_torch", "compiled"),
    "plain JAX": ("in_jax", "plain"),
    "Flax NNX (default)": ("in_flax", "default"),
    "Flax NNX (tuned)": ("in_flax", "tuned"),
    "Equinox (default)": ("in_equinox", "default"),
    "Equinox (tuned)": ("in_equinox", "tuned"),
}
PYTORCH = ("PyTorch (default)", "PyTorch (tuned)")


def set_up(network, module, function):
    return getattr(importlib.import_module(f"benchmarks.classifier.{module}"), function)(network)


def contenders(network, *peers):
    return {name: partial(set_up, network, *FORMS[name]) for name in ("vbtensor", *peers)}


def fashion_cnn(batch=128, dtype="float32"):
    return Network.random((batch, 28, 28, 1), channels=(32, 64), widths=(128, 10), dtype=dtype)


def mnist_mlp():
    return Network.random((64, 784), widths=(256, 128, 10))


@workload
def cnn():
    """The README's CNN, batch 128."""
    network = fashion_cnn()
    peers = (*PYTORCH, "torch.compile", "plain JAX", "Flax NNX (tuned)", "Equinox (tuned)")
    targets = {"PyTorch": 2.0, "plain JAX": 3, "Flax NNX": 3, "Equinox": 3}
    yield Case(contenders(network, *peers), targets, network.flops)


@workload
def cnn64():
    """The same CNN in float64."""
    network = fashion_cnn(dtype="float64")
    entrants = contenders(network, *PYTORCH) | {"plain JAX": partial(set_up, network, "in_jax", "plain64")}
    yield Case(entrants, {"PyTorch": 1.5}, network.flops, dtype="float64", tolerance=1e-10)


@workload
def cnn_odd():
    """A CNN with 5 x 5 filters, 3-19-37 channels, 32 x 32 images, batch 50."""
    network = Network.random((50, 32, 32, 3), channels=(19, 37), kernel=5, widths=(100, 10))
    yield Case(contenders(network, *PYTORCH, "plain JAX"), {"PyTorch": 1.4}, network.flops)


@workload
def cnn_forward():
    """The README's CNN written as a `forward`."""
    steps = (set_up(fashion_cnn(), "in_vbtensor", form) for form in ("compiled", "as_forward"))
    seconds = median_seconds(*steps, rounds=15)
    yield Figure("Time over the `Sequential`'s", seconds[1] / seconds[0], "times", 1.05)


@workload
def cnn_memory():
    """The CNN step's memory, and its growth with the batch."""
    small, large = (set_up(fashion_cnn(batch), *FORMS["vbtensor"]) for batch in (128, 1280))
    seconds = median_seconds(small, large, rounds=3)
    plain = set_up(fashion_cnn(), *FORMS["plain JAX"])
    yield Figure("Peak memory over plain JAX's", small.peak_bytes() / plain.peak_bytes(), "times", 1)
    yield Figure("Peak memory at ten times the batch", large.peak_bytes() / small.peak_bytes(), "times", 11)
    yield Figure("Time at ten times the batch", seconds[1] / seconds[0], "times", 11)


@workload
def mlp():
    """A 784-256-128-10 MLP, batch 64."""
    network = mnist_mlp()
    yield Case(contenders(network, *FORMS), {"PyTorch": 1.3}, network.flops)


@workload
def mlp_eager():
    """The same MLP without `vb.jit`."""
    network = mnist_mlp()
    entrants = contenders(network, *PYTORCH) | {"vbtensor": partial(set_up, network, "in_vbtensor", "eager")}
    yield Case(entrants, {"PyTorch": 1.0}, network.flops)


@workload
def tiny():
    """9 layers of width 32, batch 32: all overhead."""
    network = Network.random((32, 32), widths=(32,) * 9)
    peers = [name for name in FORMS if name != "torch.compile"]
    yield Case(contenders(network, *peers), {"PyTorch": 4, "plain JAX": 0.8}, network.flops)


@workload
def deep():
    """100 layers of width 32, batch 32: the cost of the guards."""
    network = Network.random((32, 32), widths=(32,) * 100)
    yield Case(contenders(network, "plain JAX"), {"plain JAX": 0.8}, network.flops)
