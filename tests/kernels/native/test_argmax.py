"""The C++ argmax and argmin against NumPy's."""

from functools import partial

import numpy as np
import pytest

from vbtensor.kernels import reductions


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize(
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
def test_the_first_wins_a_tie_and_nan_wins_over_numbers(name, shape, axis, normal, natively):
    (x,) = normal(shape)
    ties = np.round(x)  # with zeros of both signs
    odd = np.select([x > 2.5, x > 2, x < -2], [np.nan, np.inf, -np.inf], ties)
    cases = x, ties, odd, 0 * ties, np.full_like(x, np.inf), np.full_like(x, -np.inf)
    run = partial(getattr(reductions, name), axis=axis, keepdims=axis == 0)
    for case, found in zip(cases, natively("argmax", lambda *cases: [*map(run, cases)], *cases), strict=True):
        expected = getattr(np, name)(case, axis, keepdims=axis == 0).astype("int32")
        np.testing.assert_array_equal(found, expected, strict=True)
