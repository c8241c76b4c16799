"""The C++ Euclidean distances against their definition in float64."""

import jax
import numpy as np
import pytest

from vbtensor.kernels.statistics import cdist


def both_passes(a, b, grad):
    y, pull_back = jax.vjp(lambda a, b: cdist(a, b, order=2), a, b)
    return y, *pull_back(grad)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("scale", [1, 1e30, 1e-25])
@pytest.mark.parametrize(("batch", "rows", "others", "width"), [((2, 3), 67, 37, 35), ((), 301, 129, 3)])
def test_near_equal_huge_and_bad_points_keep_their_distances(batch, rows, others, width, scale, natively):
    rng = np.random.default_rng(0)
    shapes = (*batch, rows, width), (*batch, others, width), (*batch, rows, others)
    a, b, grad = (rng.standard_normal(shape, "float32") for shape in shapes)
    a, b = a * np.float32(scale), b * np.float32(scale)
    b[..., 0, :], b[..., 1, :] = a[..., 5, :], np.nextafter(a[..., 6, :], np.float32(np.inf))
    if batch:
        a[1, 1, 9, 0] = np.nan
    offsets = np.float64(a)[..., None, :] - b[..., None, :, :]
    lengths = np.sqrt((offsets**2).sum(-1))
    pulls = offsets * (grad / np.where(lengths == 0, np.inf, lengths))[..., None]
    y, d_a, d_b = natively("distances distances_backward", both_passes, a, b, grad)
    np.testing.assert_allclose(y, lengths, rtol=2e-7)
    np.testing.assert_allclose(d_a, pulls.sum(-2), atol=1e-5)
    np.testing.assert_allclose(d_b, -pulls.sum(-3), atol=1e-5)


def test_batches_broadcast(natively):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, "float32") for shape in ((3, 1, 70, 9), (2, 50, 9), (3, 2, 70, 50))]
    expected = jax.vmap(both_passes)(*(each[None] for each in arrays))
    for found, wanted in zip(natively("distances", both_passes, *arrays), expected, strict=True):
        np.testing.assert_allclose(found, wanted[0], atol=2e-5)
