"""The C++ convolution against the definition in NumPy."""

import re
from functools import partial

import jax
import numpy as np
import pytest

from vbtensor.kernels import conv
from vbtensor.kernels.conv import Geometry, table
from vbtensor.kernels.conv.layer import Layer
from vbtensor.kernels.tuned import always

KERNELS = "conv2d conv2d_backward_input conv2d_backward_filter"
SAME = ((1, 1), (1, 1))
LAYERS = {
    "one cell": ((1, 1, 1, 1), (1, 1, 1, 1), Geometry()),
    "several images a chunk": ((23, 5, 6, 3), (3, 3, 3, 19), Geometry(padding=SAME)),
    "several bands an image": ((3, 37, 29, 9), (3, 2, 9, 37), Geometry(padding=((2, 0), (1, 3)))),
    "a long row": ((2, 1, 1301, 8), (1, 5, 8, 16), Geometry((1, 2), ((0, 0), (4, 1)), (1, 3))),
    "channels spaced out": ((3, 9, 8, 64), (3, 3, 64, 128), Geometry((2, 1), SAME)),
    "filters in blocks": ((2, 6, 6, 70), (7, 7, 70, 100), Geometry(padding=((3, 3), (3, 3)))),
    "cells that no tap reads": ((2, 11, 12, 8), (2, 2, 8, 5), Geometry((3, 4))),
    "a stride beyond the image": ((2, 2, 3, 8), (2, 2, 8, 5), Geometry((5, 7), SAME)),
    "only padding": ((2, 3, 3, 9), (2, 2, 9, 4), Geometry((1, 1), ((5, 4), (0, 7)), (2, 1))),
    "large filters": ((3, 7, 6, 101), (3, 2, 101, 117), Geometry((2, 1), SAME)),
    "large, with cells that no tap reads": ((2, 7, 7, 190), (1, 2, 190, 177), Geometry((3, 3))),
    "groups": ((3, 9, 7, 27), (3, 2, 9, 39), Geometry((1, 2), SAME, groups=3)),
    "large groups": ((2, 5, 5, 190), (3, 3, 95, 170), Geometry(padding=SAME, groups=2)),
    "one tap, read in place": ((3, 9, 11, 37), (1, 1, 37, 21), Geometry((2, 3), ((-1, 0), (0, -1)))),
    "one tap, padded": ((3, 9, 11, 37), (1, 1, 37, 21), Geometry((2, 1), ((1, 0), (0, 2)))),
    "thin and long": ((3, 91, 89, 9), (1, 1, 9, 21), Geometry()),
    "cropped": ((2, 9, 9, 9), (2, 3, 9, 4), Geometry((2, 1), ((-1, -2), (-3, 1)))),
}


def by_patches(form):
    return "conv2d_backward_patches" in getattr(form.run, "args", ())


@pytest.fixture
def any_layer(monkeypatch):
    """The kernels must be right even where they are not the fastest."""
    others = [form for form in table.backward_input.forms if not by_patches(form)]
    monkeypatch.setattr(table.backward_input, "forms", others)
    monkeypatch.setattr(Layer, "_is_scattered", lambda _: False)
    monkeypatch.setattr(Layer, "_is_dense", lambda _: False)  # or Winograd would come first


def random_layer(seed):
    rng = np.random.default_rng(seed)

    def draw(low, high, count=2):
        return tuple(rng.integers(low, high, count).tolist())

    size, stride, dilation, padding = draw(1, 6), draw(1, 4), draw(1, 3), (draw(0, 4), draw(0, 4))
    image = [(size[i] - 1) * dilation[i] + more for i, more in enumerate(draw(1, 25))]
    (batch,), channels = draw(1, 6, 1), draw(8, 60)
    return (batch, *image, channels[0]), (*size, *channels), Geometry(stride, padding, dilation)


def by_definition(x, filters, geometry, cotangent_of):
    x, filters = x.astype("float64"), filters.astype("float64")
    stride, padding, dilation, groups, _ = geometry
    spans = [(filters.shape[i] - 1) * dilation[i] + 1 for i in (0, 1)]
    counts = [(x.shape[i + 1] + sum(padding[i]) - spans[i]) // stride[i] + 1 for i in (0, 1)]
    y, dx, dw = np.zeros((len(x), *counts, filters.shape[3])), np.zeros(x.shape), np.zeros(filters.shape)
    (cotangent,) = cotangent_of(y.shape)
    for tap in np.ndindex(filters.shape[:2]):
        cells = [np.arange(counts[i]) * stride[i] + tap[i] * dilation[i] - padding[i][0] for i in (0, 1)]
        inside = [(cells[i] >= 0) & (cells[i] < x.shape[i + 1]) for i in (0, 1)]
        read, written = (
            (slice(None), *np.ix_(*map(np.extract, inside, cells))),
            (slice(None), *np.ix_(*inside)),
        )
        for xs, ws, gs, ys, dxs, dws in zip(
            *(np.split(a, groups, 3) for a in (x, filters, cotangent, y, dx, dw)), strict=True
        ):
            ys[written] += xs[read] @ ws[tap]
            dxs[read] += gs[written] @ ws[tap].T
            dws[tap] = np.tensordot(xs[read], gs[written], ((0, 1, 2), (0, 1, 2)))
    return cotangent, (y, dx, dw)


def all_three(geometry):
    return lambda x, filters, cotangent: (
        conv.conv2d(x, filters, None, geometry),
        conv.conv2d_backward_input(cotangent, filters, x.shape, geometry),
        conv.conv2d_backward_filter(cotangent, x, filters.shape, geometry),
    )


@pytest.mark.parametrize("name", [*LAYERS, *range(15)])
def test_the_three_kernels_follow_the_definition(name, any_layer, normal, natively, assert_close):
    *shapes, geometry = LAYERS.get(name) or random_layer(name)
    x, filters = normal(*shapes)
    cotangent, expected = by_definition(x, filters, geometry, normal)
    assert_close(natively(KERNELS, all_three(geometry), x, filters, cotangent), expected)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("seed", "groups", "inputs", "outputs"),
    [
        (0, 67, 1, 1),
        (1, 64, 1, 1),
        (2, 23, 1, 3),
        (3, 32, 4, 4),
        (4, 13, 3, 5),
        (5, 9, 7, 2),
        (6, 5, 2, 32),
        (7, 11, 19, 1),
        (0, 3, 1, 1),
    ],
)
def test_narrow_groups_follow_the_definition_and_keep_bad_values_apart(
    seed, groups, inputs, outputs, any_layer, normal, natively, assert_close
):
    (_, *image, _), (*size, _, _), geometry = random_layer(seed)
    x, filters = normal((37, *image, groups * inputs), (*size, inputs, groups * outputs))
    x[1, 0, 0, inputs], x[2, -1, -1, 0], geometry = np.nan, np.inf, geometry._replace(groups=groups)
    cotangent, expected = by_definition(x, filters, geometry, normal)
    kernels = KERNELS.replace("conv2d", "grouped_conv2d")
    assert_close(natively(kernels, all_three(geometry), x, filters, cotangent), expected)
    filters[0, 0, 0, -1] = np.inf
    cotangent, expected = by_definition(x, filters, geometry, normal)
    assert_close(natively(kernels, all_three(geometry), x, filters, cotangent)[1], expected[1])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("size", "outputs", "geometry"),
    [
        ((3, 3), 1, Geometry()),
        ((3, 2), 4, Geometry(padding=((2, 0), (-1, 3)), dilation=(2, 3))),
        ((7, 5), 3, Geometry(padding=((3, 9), (6, 0)), dilation=(2, 1))),
        ((1, 9), 4, Geometry(padding=((1, 0), (4, 4)))),
    ],
)
def test_few_outputs_follow_the_definition(size, outputs, geometry, normal, natively, assert_close):
    x, filters = normal((7, 33, 31, 19), (*size, 19, outputs))
    assert Layer(x.shape, filters.shape, geometry).has_few_outputs()
    for corner in (1, np.nan):
        x[1, 0, -1, 2] = corner
        cotangent, expected = by_definition(x, filters, geometry, normal)
        assert_close(natively("conv2d_backward_filter", all_three(geometry), x, filters, cotangent), expected)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", [*LAYERS, *range(4)])
def test_the_input_gradient_by_patches_follows_the_definition(
    name, monkeypatch, normal, natively, assert_close
):
    form = [*filter(by_patches, table.backward_input.forms)][-1]
    monkeypatch.setattr(table.backward_input, "forms", [form._replace(when=always)])
    *shapes, geometry = LAYERS.get(name) or random_layer(name)
    x, filters = normal(*shapes)
    filters[0, 0, -1, 0] = np.inf
    cotangent, (_, expected, _) = by_definition(x, filters, geometry, normal)
    run = partial(conv.conv2d_backward_input, input_shape=x.shape, geometry=geometry)
    assert_close(natively("conv2d_backward_patches", run, cotangent, filters), expected)


def test_a_filter_as_wide_as_the_image_spends_nothing_on_padding(natively):
    """As in a CNN over word vectors, where XLA's form takes a hundred times as long."""
    run = partial(conv.conv2d_backward_input, input_shape=(2, 9, 128, 1), geometry=Geometry())
    found = natively("conv2d_backward_patches", run, np.ones((2, 7, 1, 5), "f"), np.ones((3, 128, 1, 5), "f"))
    np.testing.assert_array_equal(found[1, :, 77, 0], [5, 10, 15, 15, 15, 15, 15, 10, 5])


def test_a_pointwise_layer_is_a_product(normal, natively, assert_close):
    x, filters = normal((5, 13, 11, 37), (1, 1, 37, 43))
    cotangent, expected = by_definition(x, filters, Geometry(), normal)
    assert_close(natively("product", all_three(Geometry()), x, filters, cotangent), expected)


def test_the_bias_gradient_is_the_sum_of_all_pixels(normal, natively, assert_close):
    (grad,) = normal((9, 31, 29, 13))
    assert_close(natively("dense_backward", conv.conv2d_backward_bias, grad), grad.sum((0, 1, 2), "float64"))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("kernel", ["conv2d_backward_input", "winograd_conv2d_backward_input"])
def test_a_bad_weight_reaches_only_the_cells_under_it(value, kernel, normal, natively, assert_close):
    x, filters = normal((7, 14, 14, 16), (3, 3 if "winograd" in kernel else 2, 16, 21))
    filters[2, 0, 5, 1] = value
    cotangent, expected = by_definition(x, filters, Geometry(), normal)
    assert_close(natively(kernel, all_three(Geometry()), x, filters, cotangent), expected, float32=3e-5)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_bad_pixel_reaches_only_the_results_that_read_it(value, any_layer, normal, natively, assert_close):
    *shapes, geometry = LAYERS["several images a chunk"]
    x, filters = normal(*shapes)
    x[7, 0, 5, 1] = value
    cotangent, expected = by_definition(x, filters, geometry, normal)
    assert_close(natively(KERNELS, all_three(geometry), x, filters, cotangent), expected)


@pytest.mark.parametrize(
    ("x_shape", "outputs", "padding"),
    [
        ((7, 14, 14, 32), 64, SAME),
        ((3, 14, 15, 9), 21, SAME),
        ((1, 17, 30, 19), 37, ((0, 0), (0, 0))),
        ((90, 9, 11, 17), 16, ((2, 0), (4, 3))),
        ((3, 13, 12, 128), 127, ((-1, 1), (1, -2))),
        ((2, 7, 7, 259), 131, SAME),
        ((19, 13, 15, 67), 263, ((2, 0), (1, 2))),
    ],
)
def test_winograd_follows_the_definition(x_shape, outputs, padding, normal, natively, assert_close):
    geometry, (x, filters) = Geometry(padding=padding), normal(x_shape, (3, 3, x_shape[3], outputs))
    cotangent, expected = by_definition(x, filters, geometry, normal)
    results = natively(
        KERNELS.replace("conv2d", "winograd_conv2d"), all_three(geometry), x, filters, cotangent
    )
    assert_close(results, expected, float32=3e-5)  # as for Winograd in XLA


def test_a_filter_gradient_over_a_million_pixels_stays_accurate(natively):
    x = np.full((1, 1, 2**20, 1), 0.1, "float32")
    total = natively(
        "conv2d_backward_filter", lambda x: conv.conv2d_backward_filter(x, x, (1, 1, 1, 1), Geometry()), x
    )
    assert total.item() == pytest.approx(2**20 * 0.01, rel=1e-5)


@pytest.mark.parametrize(
    ("filters", "geometry", "kernel"),
    [
        ((3, 3, 16, 1024), Geometry(), "winograd_conv2d"),
        ((3, 3, 8, 16), Geometry(), "winograd_conv2d"),
        ((3, 3, 7, 64), Geometry(), "conv2d"),
        ((3, 3, 15, 15), Geometry(), "conv2d"),
        ((5, 5, 63, 200), Geometry(), "conv2d"),
        ((5, 5, 64, 64), Geometry(), None),
        ((3, 3, 128, 129), Geometry(), "winograd_conv2d"),
        ((3, 3, 127, 200), Geometry((2, 2)), "conv2d"),
        ((1, 1, 128, 128), Geometry(), "product"),
        ((3, 3, 1, 16), Geometry(groups=16), "grouped_conv2d"),
        ((3, 3, 4, 16), Geometry(groups=4), "grouped_conv2d"),
        ((3, 3, 8, 16), Geometry(groups=2), "conv2d"),
        ((1, 1, 8, 8), Geometry((2, 2)), "conv2d"),
        ((1, 1, 8, 8), Geometry((8, 8)), None),
        ((3, 3, 8, 8), Geometry(padding=((24, 24), (24, 24)), dilation=(24, 24)), "conv2d"),
        ((3, 3, 8, 8), Geometry(padding=((2**30, 2**30),) * 2, dilation=(2**30, 2**30)), None),
        ((15, 15, 8, 8), Geometry(), "conv2d"),
    ],
)
def test_which_layers_get_which_kernel(filters, geometry, kernel):
    operands = (
        jax.ShapeDtypeStruct(shape, "float32")
        for shape in ((32, 18, 18, filters[2] * geometry.groups), filters)
    )
    text = jax.jit(conv.conv2d, static_argnums=3).lower(*operands, None, geometry).as_text()
    assert re.findall(r"@vbtensor_(\w+)_float32", text) == ([kernel] if kernel else [])
