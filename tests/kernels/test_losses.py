"""The tuned cross-entropy against the obvious formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vbtensor.kernels import losses

LABELS = np.array([[4, -100, 0], [2, 2, -100]], np.int32)


def tuned(logits, labels=LABELS, weight=None, smoothing=None, reduction="none"):
    weight = None if weight is None else jnp.asarray(weight)
    return losses.cross_entropy(logits, labels, weight, smoothing, ignore_index=-100, reduction=reduction)


def obvious(logits, weight=None, smoothing=None):
    share = smoothing or 0
    targets = (1 - share) * jax.nn.one_hot(LABELS, 5, dtype=logits.dtype) + share / 5
    terms = targets * jax.nn.log_softmax(logits) * (1 if weight is None else weight)
    return jnp.where(LABELS == -100, 0, -terms.sum(-1))


@jax.jit(static_argnums=0)
def derivatives(function, x, cotangent, direction):
    """The value, a forward derivative, a gradient, and a Hessian-vector product in reverse mode."""
    gradient = jax.grad(lambda x: jnp.vdot(function(x), cotangent))
    curvature = jax.grad(lambda x: jnp.vdot(gradient(x), direction))
    return *jax.jvp(function, (x,), (direction,)), gradient(x), curvature(x)


@pytest.mark.parametrize("options", [{}, {"weight": np.array([1, 2, 0, 0.5, 3]), "smoothing": 0.1}])
def test_it_equals_the_obvious_form_to_second_order_whatever_ignored_rows_hold(options):
    rng = np.random.default_rng(0)
    (clean, direction), cotangent = rng.normal(size=(2, 2, 3, 5)), rng.normal(size=(2, 3))
    dirty = clean.copy()
    dirty[0, 1], dirty[1, 2] = np.nan, [np.inf, -np.inf, 0, 1e300, 1]
    with jax.enable_x64(True):
        actual = derivatives(lambda x: tuned(x, **options), dirty, cotangent, direction)
        expected = derivatives(lambda x: obvious(x, **options), clean, cotangent, direction)
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, e, rtol=1e-12, atol=1e-14, equal_nan=False)


@pytest.mark.parametrize(
    ("row", "loss", "gradient"),
    [
        ([1e9 / 7, 1e9 / 7], np.log(2), [-0.5, 0.5]),
        ([0, -np.inf], 0, [0, 0]),
        ([-np.inf, 0], np.inf, [-1, 1]),
        ([-np.inf, -np.inf], np.inf, [-1, 0]),
    ],
)
def test_huge_and_masked_logits_survive_fusion_with_their_producer(row, loss, gradient):
    def scaled(x):
        return tuned(x * 1.1, np.array([0], np.int32), reduction="sum")

    value, slope = jax.jit(jax.value_and_grad(scaled))(np.array([row], np.float32))
    np.testing.assert_allclose(value, loss, rtol=1e-6)
    np.testing.assert_allclose(slope[0], 1.1 * np.array(gradient), rtol=1e-6)


def test_a_nan_in_a_long_row_and_a_label_out_of_range_give_nan():
    logits = np.zeros((4, 8192), np.float32)
    logits[0, 5000] = np.nan
    result = jax.jit(tuned)(logits, np.array([0, 8192, -1, 7], np.int32))
    np.testing.assert_allclose(result, [np.nan, np.nan, np.nan, np.log(8192)], rtol=1e-6)


def test_an_empty_batch_has_a_loss_of_zero():
    mean = jax.jit(jax.value_and_grad(lambda x: tuned(x, np.zeros(0, np.int32), reduction="mean")))
    value, gradient = mean(np.zeros((0, 3), np.float32))
    assert (value, gradient.shape) == (0, (0, 3))


def test_the_gradient_needs_no_scratch_copy_of_the_logits():
    logits, labels = np.zeros((64, 4096), np.float32), np.zeros(64, np.int32)
    step = jax.jit(jax.value_and_grad(lambda x, y: tuned(x, y, reduction="mean")))
    assert step.lower(logits, labels).compile().memory_analysis().temp_size_in_bytes < logits.nbytes / 4
