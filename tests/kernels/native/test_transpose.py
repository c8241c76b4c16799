"""The C++ transposition against NumPy's."""

import jax
import numpy as np
import pytest

from vbtensor.kernels.shapes import flatten_by_channel


@pytest.mark.parametrize("shape", [(16, 4, 8, 32), (7, 9, 13, 21), (1, 8201, 2), (3, 2, 2801)])
def test_rows_run_channel_by_channel(shape, normal, natively):
    x, slope = normal(shape, (shape[0], np.prod(shape[1:])))
    x.flat[:2] = np.nan, np.inf
    wanted = np.moveaxis(x, -1, 1)
    np.testing.assert_array_equal(natively("transpose", flatten_by_channel, x), wanted.reshape(len(x), -1))
    (back,) = natively("transpose", lambda x, slope: jax.vjp(flatten_by_channel, x)[1](slope), x, slope)
    np.testing.assert_array_equal(back, np.moveaxis(slope.reshape(wanted.shape), 1, -1))
