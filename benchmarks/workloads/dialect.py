"""The peers' PyTorch code run on `vbtensor.torch`, beside the same models in the native interface."""

from pathlib import Path

import numpy as np

import vbtensor as vb
import vbtensor.torch as torch
from benchmarks import Figure, median_seconds, workload
from benchmarks.workloads import gpt, resnet
from benchmarks.workloads.classifiers import fashion_cnn, set_up
from benchmarks.zoo.sources import in_dialect

FOLDER = Path(__file__).parents[1]


@workload
def dialect():
    """A step written for PyTorch, as time on `vbtensor.torch` over that in the native interface."""
    makers = {
        "cnn": (
            lambda wrap: set_up(fashion_cnn(), "in_vbtensor", "compiled" if wrap is vb.jit else "eager"),
            lambda: in_dialect(FOLDER / "classifier/in_torch.py")["default"](fashion_cnn()),
        ),
        "resnet18": (
            lambda wrap: resnet.ours(*resnet.problem(), wrap),
            lambda: in_dialect(FOLDER / "models/resnet_torch.py")["training_step"](
                *resnet.problem(), **resnet.SETTINGS
            ),
        ),
        "gpt": (
            lambda wrap: gpt.ours(wrap=wrap),
            lambda: in_dialect(FOLDER / "models/gpt_torch.py")["training_step"](*gpt.peer_arguments()),
        ),
    }
    for name, (native, written) in makers.items():
        for way, ours, theirs in ("plain", _as_it_is, _as_it_is), ("compiled", vb.jit, torch.compile):
            steps = native(ours), theirs(written())
            for _ in range(3):
                np.testing.assert_allclose(steps[1]().item(), steps[0]().item(), rtol=2e-2, atol=1e-3)
            seconds = median_seconds(*(lambda step=step: step().item() for step in steps), rounds=15)
            yield Figure(f"{name}, {way}", seconds[1] / seconds[0], "times", 1.05)


def _as_it_is(step):
    return step
