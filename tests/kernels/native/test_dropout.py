"""The C++ mask of dropout against JAX's own generator."""

from functools import partial

import jax
import numpy as np
import pytest

from vbtensor.kernels import dropout as kernels
from vbtensor.kernels.dropout import dropout


@pytest.mark.parametrize("p", [0, 1e-7, 0.1, 0.5, 1])
def test_it_has_the_bits_of_threefry(p, natively):
    key, x = jax.random.key(2**31 - 7), np.ones((3, 17, 1001), "float32")
    y = natively("dropout_mask", dropout, x, jax.random.key_data(key), p)
    np.testing.assert_array_equal(y != 0, jax.random.uniform(key, x.shape) >= p)


def test_the_older_way_to_count_stays_with_xla():
    key, x = jax.random.key(3), np.ones(5000, "float32")
    with jax.threefry_partitionable(False):
        y = jax.jit(dropout)(x, jax.random.key_data(key), 0.5)
        np.testing.assert_array_equal(y != 0, jax.random.uniform(key, x.shape) >= 0.5)


@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_draws_are_those_of_jax_and_need_no_scratch(name, natively):
    key, draw = jax.random.key(11), partial(getattr(kernels, name), count=50_021)
    found = natively("uniform", draw, jax.random.key_data(key))
    np.testing.assert_array_equal(found, getattr(jax.random, name)(key, (50_021,)))
    memory = jax.jit(draw).lower(jax.random.key_data(key)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 1.1 * found.nbytes
