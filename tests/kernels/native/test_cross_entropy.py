"""The C++ cross-entropy against the plain form, which `vmap` selects, and against NumPy."""

import jax
import numpy as np
import pytest
import scipy.special

from vbtensor.kernels.losses import cross_entropy

KERNELS = "cross_entropy cross_entropy_backward"


def both_passes(logits, labels, cotangent):
    def losses(logits):
        return cross_entropy(logits, labels, None, None, ignore_index=-100, reduction="none")

    y, pull_back = jax.vjp(losses, logits)
    return y, *pull_back(cotangent)


@pytest.mark.parametrize("classes", [1024, 50_257])
def test_losses_and_gradients_follow_the_formula(classes, normal, natively, assert_close):
    logits, cotangent = normal((2, 3, classes), (2, 3))
    labels = np.array([[0, classes - 1, 7], [1000, 7, 513]], "int32")
    logs, chosen = (
        scipy.special.log_softmax(3 * logits.astype("float64"), -1),
        labels[..., None] == np.arange(classes),
    )
    expected = -(logs * chosen).sum(-1), (np.exp(logs) - chosen) * cotangent[..., None]
    assert_close(natively(KERNELS, both_passes, 3 * logits, labels, cotangent), expected)


def test_ignored_masked_huge_and_invalid_rows_are_as_in_the_plain_form(normal, natively):
    logits, cotangent = normal((10, 1027), (10,))
    labels = np.array([-100, 1, 2, 3, 4, 5, 6, 1027, -1, 2**31 - 1], "int32")
    logits[0], logits[1], logits[2, 3:], logits[3, 3], logits[4] = np.nan, -np.inf, -np.inf, -np.inf, 1e30
    logits[5, 1026], logits[6, 0] = np.nan, np.inf
    results = natively(KERNELS, both_passes, logits, labels, cotangent)
    expected = jax.jit(jax.vmap(both_passes))(logits[None], labels[None], cotangent[None])
    for actual, plain in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, plain[0], rtol=2e-6)
    np.testing.assert_allclose(
        np.asarray(results[0])[[0, 1, 3, 4, 5, 7]], [0, np.inf, np.inf, np.log(1027), np.nan, np.nan], 1e-6
    )
    assert not results[1][0].any()


def test_few_classes_and_a_gpu_stay_with_xla():
    few, many = (
        jax.jit(both_passes).trace(np.zeros((2, classes), "f"), np.zeros(2, "i"), np.ones(2, "f"))
        for classes in (1023, 1024)
    )
    assert "custom_call" not in few.lower().as_text() + many.lower(lowering_platforms=("cuda",)).as_text()
