"""The C++ that reads and writes bfloat16, against the plain forms in float64 on the same values."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.kernels.native.test_dense import both_passes
from vbtensor.core.context import Mode
from vbtensor.kernels import conv, dense, gates, linalg, native, norm
from vbtensor.kernels.conv import Geometry
from vbtensor.kernels.endings import Ending


def halves(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(jnp.bfloat16) for shape in shapes]


def check(kernels, function, *arrays, oracle=None, inner=1e-5):
    """Each result is rounded once. `inner` allows for rounding on the way, as a share of the largest."""
    lowered = jax.jit(function).lower(*arrays)
    assert [name for name in kernels.split() if f"@vbtensor_{name}_bfloat16" not in lowered.as_text()] == []
    with jax.enable_x64(True), Mode(plain_forms=True):
        expected = jax.jit(oracle or function)(*(array.astype("float64") for array in arrays))
    for found, wanted in zip(lowered.compile()(*arrays), map(np.asarray, expected), strict=True):
        assert found.dtype == jnp.bfloat16
        bound = inner * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(np.asarray(found, "float64"), wanted, rtol=2**-8, atol=bound)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (3, 803, 67), (13, 7, 41), (205, 389, 211), (9, 5003, 17), (1100, 3, 300), (1013, 801, 290)],
)
def test_a_product_with_either_operand_transposed(rows, depth, columns):
    a, b = halves((rows, depth), (depth, columns))
    a[rows // 2, -1], b[0, -1], a[0, 0] = np.nan, np.inf, 1e-20
    assert native.has("product", [a], widens=True, halves=True)

    def all_four(a, b):
        return [dense.product(a.T if i else a, b.T if j else b, (i, j)) for i in (0, 1) for j in (0, 1)]

    check("product", all_four, a, b, oracle=lambda a, b: [a @ b] * 4)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_results_are_rounded_as_a_cast_does():
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, 3.39e38, 3.4e38, np.inf, 0]
    bias = np.array(
        [*ties, *np.negative(ties), *np.array([0x7F800001, 2**32 - 1], "uint32").view("float32")], "float32"
    )
    x, weight = np.zeros((9, 2), jnp.bfloat16), np.zeros((2, len(bias)), jnp.bfloat16)
    assert native.has("product", [x], widens=True, halves=True)
    (y,) = dense._forward(x, weight, bias, np.zeros(2, "float32"), ending=0, transposed=False, keeps=False)
    np.testing.assert_array_equal(np.float32(y[8]), bias.astype(jnp.bfloat16).astype("float32"))


@pytest.mark.parametrize(("ending", "inner"), [(0, 1e-5), (1, 1e-5), (5, 4e-3)])
def test_a_linear_layer(ending, inner):
    x, weight, bias, grad = halves((2, 71, 45), (45, 203), (203,), (2, 71, 203))
    run = partial(both_passes, partial(linalg.linear, ending=Ending(ending)))
    check("dense dense_backward product", run, x, weight / jnp.bfloat16(8), bias, grad, inner=inner)


@pytest.mark.parametrize(
    ("kernel", "x", "filters", "geometry"),
    [
        ("conv2d", (3, 17, 13, 33), (3, 2, 33, 47), Geometry((2, 1), ((1, 2), (0, 1)))),
        ("conv2d", (2, 19, 21, 3), (5, 5, 3, 33), Geometry(padding=((2, 2), (2, 2)))),
        ("conv2d", (5, 9, 9, 64), (1, 1, 64, 32), Geometry((2, 2))),
        ("conv2d", (2, 11, 12, 129), (3, 3, 129, 40), Geometry(padding=((2, 2), (2, 2)), dilation=(2, 2))),
        ("grouped_conv2d", (4, 17, 13, 37), (3, 3, 1, 37), Geometry((2, 2), ((1, 1), (1, 1)), groups=37)),
        ("grouped_conv2d", (3, 9, 13, 35), (3, 3, 5, 21), Geometry(groups=7)),
    ],
)
@pytest.mark.parametrize("bad", [None, np.nan])
def test_a_convolution(kernel, x, filters, geometry, bad):
    arrays = halves(x, filters, conv.Layer(x, filters, geometry).y)
    if bad:
        arrays[0][0, 4, 4, 1] = bad
    run = partial(both_passes, lambda x, filters: conv.conv2d(x, filters, None, geometry))
    to_images = f"{kernel}_backward_input" if x[3] > 8 else ""  # that of a few channels is widened first
    check(f"{kernel} {to_images} {kernel}_backward_filter", run, *arrays)


def test_an_infinite_weight_reaches_only_the_cells_that_it_meets():
    filters, grad = halves((3, 3, 32, 32), (2, 4, 4, 32))
    filters[0, 0, 5, 7], geometry = np.inf, Geometry((2, 2))
    found = np.float32(
        jax.jit(lambda *arrays: conv.conv2d_backward_input(*arrays, (2, 9, 9, 32), geometry))(grad, filters)
    )
    reached = np.zeros(found.shape, bool)
    reached[:, :8:2, :8:2, 5] = True
    np.testing.assert_array_equal(~np.isfinite(found), reached)


@pytest.mark.parametrize("ending", [0, 1, 4])
def test_batch_norm_with_a_skip(ending):
    def run(x, weight, bias, skip):
        own = norm.batch_statistics(x, weight, weight, eps=1e-5, momentum=0.1)[0]
        return norm._batch_norm_add(x, own, weight, bias, skip, ending=Ending(ending))

    shape = 5, 9, 11, 37
    x, *rest = halves(shape, (37,), (37,), shape, shape)
    x[..., 0] *= 1e30
    x[..., 1] += 100
    check("moments normalise normalise_backward", partial(both_passes, run), x, *rest, inner=3e-3)


def test_a_gate():
    check("gate gate_backward", partial(both_passes, gates.swish_multiply), *halves(*[(131, 257)] * 3))
