"""Whole models through the tuned kernels, against PyTorch."""

import numpy as np
import pytest

import vbtensor as vb
from benchmarks import zoo

SMALL = [
    zoo.Entry("images.resnet", (32, (1, 1), 32, 16, True), 8),
    zoo.Entry("images.convnext", (32, (1, 1), 40), 8),
    zoo.Entry("transformers.Bert", (32, 1, 64, 4, 20000), 8),
    zoo.Entry("others.GRU", (20, 2, 64), 8),
]


@pytest.mark.torch
@pytest.mark.parametrize("entry", SMALL, ids=lambda entry: entry.maker)
def test_the_output_and_every_gradient_equal_pytorchs(entry):
    import torch

    def passes(library, wrap):
        model, (*arrays, _) = zoo.built(entry, library is not torch, dropout=False)

        def run(*inputs):
            (output := model(*inputs)).sin().sum().backward()
            return output.detach()

        output = wrap(run)(*map(library.tensor, arrays))
        return output.numpy(), np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])

    import vbtensor.torch as dialect

    for ours, theirs in zip(passes(dialect, vb.jit), passes(torch, lambda run: run), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())
