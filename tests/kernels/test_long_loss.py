"""A cross-entropy that never holds all its logits."""

import numpy as np
import pytest

import vbtensor as vb
from vbtensor.kernels import long_loss


@pytest.mark.parametrize(("reduction", "transposed"), [("mean", True), ("sum", False), ("none", True)])
def test_in_parts_it_gives_what_the_whole_does(reduction, transposed, monkeypatch):
    monkeypatch.setattr(long_loss, "_LEAST_ROWS", 4)
    monkeypatch.setattr(long_loss, "_MOST_LOGITS", 1)
    vb.manual_seed(0)
    x, weight, bias = leaves = [vb.randn(shape, requires_grad=True) for shape in ((2, 7, 5), (5, 11), (11,))]
    labels = np.arange(14).reshape(2, 7) % 11
    expected = vb.cross_entropy(x @ weight + bias, labels, ignore_index=3, reduction=reduction)
    found = vb.linear_cross_entropy(
        x, weight.T if transposed else weight, labels, bias, 3, reduction, transposed
    )
    for a, b in zip(*([y, *vb.grad((y * y).sum(), leaves)] for y in (found, expected)), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-5 * abs(b.numpy()).max())


def test_its_memory_does_not_grow_with_the_logits():
    x, weight = vb.zeros(2048, 8, requires_grad=True), vb.zeros(8, 2**15)
    step = vb.jit(lambda labels: vb.grad(vb.linear_cross_entropy(x, weight, labels), [x]))
    step(np.zeros(2048, np.int32))
    assert step.report().peak_bytes < 2048 * 2**15 * 4 / 2


def test_nothing_counted_gives_0_and_bad_input_is_named():
    x, weight = vb.ones(2, 3), vb.ones(3, 4)
    assert vb.linear_cross_entropy(x, weight, [-100, -100]).item() == 0
    with pytest.raises(IndexError, match="label 4 is out of range"):
        vb.linear_cross_entropy(x, weight, [0, 4])
    with pytest.raises(ValueError, match=r"\(classes, in\)"):
        vb.linear_cross_entropy(x, weight, [0, 1], transposed=True)


def test_a_bfloat16_weight_gives_the_loss_and_gradients_of_float32():
    vb.manual_seed(0)
    halves = [vb.randn(shape).astype(vb.bfloat16) for shape in ((40, 64), (1100, 64))]
    results = []
    for dtype in vb.bfloat16, vb.float32:
        leaves = [vb.tensor(x, dtype, requires_grad=True) for x in halves]
        loss = vb.linear_cross_entropy(*leaves, np.arange(40), transposed=True)
        results.append([y.float().numpy() for y in (loss, *vb.grad(loss, leaves))])
    for found, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2**-7, atol=1e-6)
