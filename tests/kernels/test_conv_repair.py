"""One bad value reaches only the results that read it, in every form of convolution."""

from functools import cache

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor.kernels import conv
from vbtensor.kernels.conv import Geometry
from vbtensor.kernels.conv.layer import Layer

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")

# name: (images, filters, padding). The forms are those of XLA; with a compiler the native ones run too.
LAYERS = {
    "winograd 2": ((37, 6, 2, 100), (3, 3, 100, 110), ((1, 1), (1, 1))),
    "winograd 4": ((7, 16, 14, 33), (3, 3, 33, 41), ((2, 0), (1, 3))),
    "winograd 5": ((9, 14, 15, 33), (3, 3, 33, 41), ((1, 1), (1, 1))),
    "winograd 4, wide": ((5, 16, 15, 133), (3, 3, 133, 141), ((1, 1), (1, 1))),
    "winograd 4 of 5": ((7, 15, 16, 19), (5, 5, 19, 37), ((2, 2), (2, 2))),
    "blocks 4": ((5, 20, 23, 3), (3, 6, 3, 19), ((1, 0), (2, 1))),
}


def operands(name):
    """Half of the images' and the gradient's values are 0, as after a ReLU."""
    x_shape, filter_shape, padding = LAYERS[name]
    image = [x_shape[i + 1] + sum(padding[i]) - filter_shape[i] + 1 for i in (0, 1)]
    rng = np.random.default_rng(0)
    shapes = x_shape, filter_shape, (x_shape[0], *image, filter_shape[3])
    x, filters, grad = (rng.standard_normal(shape, "float32") for shape in shapes)
    return [np.maximum(x, 0), filters, grad * (rng.random(grad.shape) < 0.5)]


@cache
def three_ops(name, either_form):
    geometry = Geometry(padding=LAYERS[name][2])
    return jax.jit(
        lambda x, filters, grad: (
            conv.conv2d(x, filters, None, geometry),
            conv.conv2d_backward_input(grad, filters, x.shape, geometry),
            conv.conv2d_backward_filter(grad, x, filters.shape, geometry),
        )
    )


def by_definition(name, x, filters, grad, *, padding_counts):
    """In float64. Whether NaN times padding is NaN differs among XLA's own forms, so it is a choice here."""
    (top, bottom), (left, right) = LAYERS[name][2]
    rows, columns = filters.shape[:2]
    x, filters, grad = (a.astype("float64") for a in (x, filters, grad))
    margins = (0, 0), (top, bottom), (left, right), (0, 0)
    padded, inside = np.pad(x, margins), np.pad(np.ones((1, *x.shape[1:3], 1), bool), margins)
    y, dx, dw = np.zeros(grad.shape), np.zeros(padded.shape), np.zeros(filters.shape)
    for i, j in np.ndindex(rows, columns):
        cells = slice(None), slice(i, i + y.shape[1]), slice(j, j + y.shape[2])
        counted = inside[cells] | padding_counts
        y += np.where(counted, padded[cells] @ filters[i, j], 0)
        dx[cells] += grad @ filters[i, j].T
        dw[i, j] = np.tensordot(padded[cells], np.where(counted, grad, 0), ((0, 1, 2), (0, 1, 2)))
    if padding_counts:
        dx += (0 * filters).sum((0, 1, 3))
    return y, dx[:, top : top + x.shape[1], left : left + x.shape[2]], dw


def assert_as_plain(name, either_form, arrays):
    """Each result is held to the size of its own terms, which an outlier raises only if it is among them."""
    expected, padded = (by_definition(name, *arrays, padding_counts=choice) for choice in (False, True))
    terms = by_definition(name, *map(np.abs, arrays), padding_counts=False)
    results = map(np.asarray, three_ops(name, either_form)(*arrays))
    for actual, wanted, other, size in zip(results, expected, padded, terms, strict=True):
        finite = np.isfinite(wanted)
        bound = 1e-5 * np.maximum(size, np.median(size[finite]))
        right = np.where(finite, np.abs(actual - wanted) <= bound, actual == wanted)
        assert (right | (np.isnan(actual) & np.isnan(other))).all()


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_takes_the_form_that_it_is_here_for(name):
    layer = Layer(*LAYERS[name][:2], Geometry(padding=LAYERS[name][2]))
    assert name.startswith("{} {}".format(*layer.plan))
    assert layer.suits_cpp_winograd() == (name in ("winograd 4", "winograd 5", "winograd 4, wide"))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e8, -1e5])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.sweep
@pytest.mark.usefixtures("fast_code")
def test_one_bad_value_in_any_operand_stays_where_the_plain_form_keeps_it(name, value, either_form):
    for operand in range(3):
        for place in [(1, 1, 1, 2), (-1, -1, -1, -1)]:
            arrays = operands(name)
            arrays[operand][place] = value
            assert_as_plain(name, either_form, arrays)


@pytest.mark.parametrize("name", ["winograd 4", "winograd 4, wide"])
def test_several_images_are_repaired(name, either_form):
    x, filters, grad = operands(name)
    x[0, 3, 3, 0], x[-3, 9, 9, -1], x[-1, 0, 0, 1], grad[2:4, 5, 5] = np.nan, 1e8, np.inf, 1e8
    assert_as_plain(name, either_form, [x, filters, grad])


def test_windows_of_zeros_give_zeros(either_form):
    x, filters, grad = operands("winograd 5")
    x[:, 2:11, 3:9] = grad[:, 2:11, 3:9] = 0
    y, dx, _ = three_ops("winograd 5", either_form)(x, filters, grad)
    assert not y[:, 3:10, 4:8].any() and not dx[:, 3:10, 4:8].any()


def test_an_outlier_under_a_weight_of_zero_changes_nothing(either_form):
    x, filters, grad = operands("winograd 5")
    x[3, 6, 6, 0], filters[:, :, 0] = 1e8, 0
    filters[1, 1, 0, 0] = 1
    assert_as_plain("winograd 5", either_form, [x, filters, grad])


def test_the_transforms_do_not_overflow_where_the_result_fits(either_form):
    x, filters, grad = operands("winograd 5")
    assert_as_plain("winograd 5", either_form, [x * 5e37, filters * 1e-3, grad * 1e-4])


def test_one_nan_pixel_makes_nine(either_form, mode):
    x = np.ones((8, 16, 16, 32), "float32")
    x[0, 5, 5, 0] = np.nan
    y = mode(lambda x: vb.conv2d(x, vb.ones(3, 3, 32, 32), padding=1))(vb.tensor(x)).numpy()
    assert np.isnan(y).any(3).sum() == 9
