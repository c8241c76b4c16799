"""A convolution's C++ with a norm, a skip and an activation after it, against those ops one by one."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vbtensor.core.context import Mode
from vbtensor.kernels.conv import Geometry, Layer, fused
from vbtensor.kernels.endings import Ending

SAME = ((1, 1), (1, 1))
LAYERS = {
    "tiles": ("winograd_conv2d", (5, 13, 11, 19), (3, 3, 19, 37), Geometry(padding=SAME)),
    "wide tiles": ("winograd_conv2d", (5, 7, 8, 131), (3, 3, 131, 139), Geometry(padding=SAME)),
    "depthwise": ("grouped_conv2d", (5, 17, 13, 37), (3, 3, 1, 37), Geometry((2, 1), SAME, groups=37)),
    "chunks": ("conv2d", (5, 17, 13, 3), (5, 5, 3, 37), Geometry((2, 2), SAME)),
    "groups": ("conv2d", (5, 9, 7, 27), (3, 2, 9, 39), Geometry(groups=3)),
    "large groups": ("conv2d", (4, 5, 5, 190), (3, 3, 95, 170), Geometry(padding=SAME, groups=2)),
    "pointwise": ("conv2d", (5, 13, 11, 41), (1, 1, 41, 531), Geometry()),
    "a long sum": ("conv2d", (5, 3, 3, 1601), (1, 1, 1601, 33), Geometry((2, 2))),
}
ENDINGS = [Ending(), Ending(1), Ending(2, (-1.0, 6.0)), Ending(4)]


def finished(x, filters, bias, *rest, geometry, ending):
    return fused._conv2d_batch_norm_add(x, filters, bias, *rest, geometry=geometry, eps=0.1, ending=ending)


def operands(name, normal):
    _, x, filters, geometry = LAYERS[name]
    x, filters, *rest = normal(x, filters, *[filters[3:]] * 5, Layer(x, filters, geometry).y)
    rest[2] = abs(rest[2])
    return [x, filters / filters[..., 0].size ** 0.5, *rest]


def apart(run, arrays):
    with jax.enable_x64(True), Mode(plain_forms=True):
        return jax.device_get(jax.jit(lambda *arrays: run(*arrays))(*jax.tree.map(np.float64, arrays)))


@pytest.mark.parametrize(("name", "ending"), list(zip(LAYERS, 2 * ENDINGS, strict=True)))
def test_it_gives_what_the_ops_give_and_keeps_bad_values_apart(name, ending, normal, natively, assert_close):
    run, arrays = partial(finished, geometry=LAYERS[name][3], ending=ending), operands(name, normal)
    arrays[0][1, 2, 2, 1], arrays[0][2, 0, 0, 0], arrays[-1][3, 0, 1, -1] = np.nan, np.inf, np.nan
    bound = 3e-5 if "tiles" in name else 3e-6
    assert_close(natively(LAYERS[name][0], run, *arrays), apart(run, arrays), float32=bound)


@pytest.mark.parametrize("given", [[0, 1, 2], [0, 1, 3, 4]], ids=["no norm", "a bare norm"])
def test_what_is_left_out_changes_nothing(given, normal, natively, assert_close):
    arrays = [each if i in given else None for i, each in enumerate(operands("chunks", normal))]
    arrays = arrays if 3 in given else [*arrays[:3], None]
    run = partial(finished, geometry=LAYERS["chunks"][3], ending=Ending(1))
    assert_close(natively("conv2d", run, *arrays), apart(run, arrays))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_bias_and_an_activation_have_the_gradients_of_the_ops(ending, normal, natively, assert_close):
    def both_passes(x, filters, bias, grad):
        run = partial(finished, geometry=LAYERS["chunks"][3], ending=ending)
        y, pull_back = jax.vjp(lambda *arrays: run(*arrays, None), x, filters, bias)
        return y, *pull_back(grad)

    arrays = operands("chunks", normal)
    arrays = *arrays[:3], arrays[-1]
    assert_close(natively("conv2d", both_passes, *arrays), apart(both_passes, arrays))
    assert jax.jit(both_passes).lower(*arrays).compile().as_text().count('"vbtensor_conv2d_float') == 1


@pytest.mark.parametrize("name", ["depthwise", "chunks", "pointwise", "a long sum"])
def test_bfloat16_is_read_and_written_as_it_is(name, natively):
    rng = np.random.default_rng(0)
    arrays = operands(name, lambda *shapes: [rng.standard_normal(shape, "float32") for shape in shapes])
    arrays = [each if 3 <= i < 7 else each.astype(jnp.bfloat16) for i, each in enumerate(arrays)]
    run = partial(finished, geometry=LAYERS[name][3], ending=Ending(1))
    found, expected = natively(LAYERS[name][0], run, *arrays), apart(run, arrays)
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float64(found), expected, rtol=2**-8, atol=2**-8 * abs(expected).max())
