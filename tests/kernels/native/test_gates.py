"""The C++ gate of an MLP, and rotary positions, against their formulas in float64."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.kernels.native.test_dense import both_passes
from vbtensor.kernels import elementwise, gates, rotary


@pytest.mark.parametrize("name", ["swish", "gelu"])
def test_an_activation_times_values(name, normal, natively, plainly, assert_close):
    arrays, options = normal(*[(3, 77, 203)] * 3), {"approximate": False} if name == "gelu" else {}
    arrays[0][0, 0, :4], arrays[1][1, 1, 1] = (np.nan, np.inf, -1e30, -900), np.inf
    found = natively(
        "gate gate_backward", partial(both_passes, getattr(gates, f"{name}_multiply"), **options), *arrays
    )
    assert_close(
        found,
        plainly(partial(both_passes, lambda x, y: getattr(elementwise, name)(x, **options) * y), *arrays),
    )


@pytest.mark.parametrize("positions", [np.arange(37), np.arange(74).reshape(2, 37) % 11, np.arange(37)[None]])
def test_rotary_positions(positions, dtype, normal, natively, plainly, assert_close):
    arrays, speeds = normal(*[(2, 3, 37, 22)] * 2), np.arange(11) / 16
    arrays[0][1, 2, 3, 4] = np.nan

    def formula(x):
        turned = jax.lax.complex(*jnp.split(x, 2, -1)) * np.exp(1j * positions[..., None, :, None] * speeds)
        return jnp.concatenate([turned.real, turned.imag], -1)

    run = partial(
        rotary.rotary, positions=jnp.array(positions), speeds=speeds.astype(dtype), interleaved=False
    )
    assert_close(
        natively("rotary", partial(both_passes, run), *arrays),
        plainly(partial(both_passes, formula), *arrays),
    )
