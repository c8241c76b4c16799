"""The C++ max-pool against the form that a GPU gets."""

from functools import partial

import jax
import numpy as np
import pytest

from vbtensor.kernels import pool
from vbtensor.kernels.pool import Window


@pytest.mark.parametrize(
    ("window", "channels"),
    [
        (Window((2, 2), (2, 2)), 32),
        (Window((3, 3), (2, 2), ((1, 1), (1, 1))), 19),
        (Window((3, 2), (1, 3), ((2, 0), (1, 1))), 16),
        (Window((1, 2), (3, 4)), 37),
        (Window((11, 11), (2, 3), ((3, 5), (0, 2))), 17),
        (Window((13, 13), (1, 1), ((6, 6), (6, 6))), 19),
        (Window((5, 6), (2, 1), ((1, 0), (0, 2))), 1),
        (Window((13, 14), (13, 14)), 3),
    ],
)
def test_maxima_winners_and_gradients_agree_among_ties_nan_and_infinity(
    window, channels, dtype, normal, natively, assert_close
):
    def everything(x, cotangent):
        y, pull_back = jax.vjp(partial(pool.max_pool2d, window=window), x)
        return y, pool.max_pool2d_indices(x, window), *pull_back(cotangent)

    values, shares = [-np.inf, 0, 1, np.inf, np.nan], [0.7, 0.14, 0.14, 0.01, 0.01]
    x = np.random.default_rng(0).choice(values, (9, 13, 14, channels), p=shares).astype(dtype)
    x[0], x[1] = -np.inf, normal(x.shape[1:])[0]
    (cotangent,) = normal(jax.eval_shape(partial(pool.max_pool2d, window=window), x).shape)
    *found, gradient = natively("max_pool2d max_pool2d_backward", everything, x, cotangent)
    *wanted, expected = (a[0] for a in jax.jit(jax.vmap(everything))(x[None], cotangent[None]))
    for actual, plain in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(actual, plain, strict=True)
    assert_close(gradient, np.asarray(expected))


def test_a_step_searches_the_windows_once():
    step = jax.jit(jax.value_and_grad(lambda x: pool.max_pool2d(x, Window((2, 2), (2, 2))).sum()))
    assert (
        step.lower(np.ones((1, 4, 4, 16), "f")).compile().as_text().count('"vbtensor_max_pool2d_float32"')
        == 1
    )
