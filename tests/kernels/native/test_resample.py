"""The C++ resizing and its adjoint against XLA's gathers."""

import jax
import numpy as np
import pytest

from vbtensor.core.context import Mode
from vbtensor.kernels.resample import Resizing, resize


@pytest.mark.parametrize(
    ("channels", "axes"),
    [
        (37, (Resizing(23, 46, "nearest", 0.5), Resizing(19, 40, "nearest-exact", 19 / 40))),
        (3, (Resizing(61, 90, "linear", 60 / 89, True), Resizing(47, 47, "cubic", 1))),
        (21, (Resizing(67, 11, "cubic", 67 / 11, antialias=True), Resizing(53, 20, "area"))),
    ],
)
def test_both_passes_agree_and_keep_bad_values_apart(channels, axes, normal, natively, plainly, assert_close):
    def both_passes(x, grad):
        y, pull_back = jax.vjp(lambda x: resize(x, axes=axes), x)
        return y, *pull_back(grad)

    x, grad = normal(*((5, *sides, channels) for sides in zip(*(axis[:2] for axis in axes), strict=True)))
    x[1, 0, 5, 2], x[2, -1, -1, 0], grad[3, 4, 0, 1] = np.nan, np.inf, np.nan
    results = natively("resize", both_passes, x, grad)
    assert_close(results, plainly(lambda *arrays: Mode(plain_forms=True)(both_passes)(*arrays), x, grad))
