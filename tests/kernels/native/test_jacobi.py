"""The C++ Jacobi sweeps against the plain loop in float64."""

from functools import partial

import jax
import numpy as np
import pytest

from vbtensor.core.context import Mode
from vbtensor.kernels import native, stencil


@pytest.mark.parametrize(
    ("shape", "sweeps", "beta"),
    [
        ((3, 3, 3), 1, 0),
        ((37, 29, 31), 19, 0),
        ((70, 3, 5), 9, 7),
        ((5, 203, 131), 8, 0),
        ((67, 41, 1030), 5, 6.5),
        ((4, 11, 2048), 2, 0),
    ],
)
def test_bands_and_slabs_give_the_whole_sweeps(shape, sweeps, beta, dtype, normal, natively, assert_close):
    start, rhs = normal(shape, shape)
    cells = np.pad(np.random.default_rng(1).choice([0, 5, 6, 255], np.subtract(shape, 2)), 1).astype("uint8")
    rhs[cells == 0], rhs[1, 1, 1], rhs[-2, -2, -2] = np.nan, np.inf, np.nan
    operands = start, rhs, cells, *np.array([0.75, beta], dtype)
    assert native.has("jacobi", operands)
    found = natively("jacobi", partial(stencil._in_cpp, iterations=sweeps), *operands)
    expected = start.astype("float64")
    for _ in range(sweeps):
        total = sum(np.roll(expected, shift, axis) for shift in (-1, 1) for axis in range(3))
        expected = np.where(cells != 0, (0.75 * total + rhs) / (beta or np.maximum(cells, 1)), expected)
    assert_close(found, expected)


def test_a_large_grid_takes_it_both_ways(normal, natively, assert_close):
    rhs, start = normal((33, 34, 35), (33, 34, 35))
    mask = np.random.default_rng(1).random(rhs.shape) > 0.2

    def both_passes(rhs, start):
        y, pull_back = jax.vjp(
            lambda b, x: stencil.jacobi_stencil7(b, mask, None, 1, 0, x, iterations=7), rhs, start
        )
        return y, *pull_back(start)

    found = natively("jacobi", both_passes, rhs, start)
    with Mode(plain_forms=True):
        assert_close(
            found, jax.tree.map(np.asarray, jax.jit(lambda *arrays: both_passes(*arrays))(rhs, start))
        )
