"""The C++ argmax, argmin and argsort against NumPy's."""

from functools import partial

import numpy as np
import pytest

from vbtensor.kernels import reductions

EACH_AXIS = pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((41, 1003), 1),
        ((41, 1003), 0),
        ((9, 101, 37), -2),
        ((16411, 2), 1),
        ((40001, 1), 1),
        ((9, 101, 37), None),
    ],
)


def hard_cases(x):
    ties = np.round(x)  # with zeros of both signs
    odd = np.select([x > 2.5, x > 2, x < -2], [np.nan, np.inf, -np.inf], ties)
    return x, ties, odd, 0 * ties, np.full_like(x, np.inf), np.full_like(x, -np.inf)


@EACH_AXIS
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_wins_a_tie_and_nan_wins_over_numbers(name, shape, axis, normal, natively):
    cases = hard_cases(*normal(shape))
    run = partial(getattr(reductions, name), axis=axis, keepdims=axis == 0)
    for case, found in zip(cases, natively("argmax", lambda *cases: [*map(run, cases)], *cases), strict=True):
        expected = getattr(np, name)(case, axis, keepdims=axis == 0).astype("int32")
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((41, 1003), 1), ((9, 101, 37), -2), ((40001,), 0)])
def test_a_sort_is_stable_and_takes_nan_for_the_largest(shape, axis, descending, normal, natively):
    cases = hard_cases(*normal(shape))
    cases += (-cases[2],)
    run = partial(reductions.argsort, axis=axis, descending=descending)
    for case, found in zip(
        cases, natively("argsort", lambda *cases: [*map(run, cases)], *cases), strict=True
    ):
        ranks = np.unique(case, return_inverse=True)[1].reshape(shape)
        np.testing.assert_array_equal(found, np.argsort(-ranks if descending else ranks, axis, "stable"))
