"""Batch norm's explicit derivative against JAX's derivative of the plain formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vbtensor.kernels import norm
from vbtensor.kernels.norm.moments import moments


def ours(x, weight, bias):
    running = jnp.ones(x.shape[-1], x.dtype)
    own = norm.batch_statistics(x, running, running, eps=1e-3, momentum=0.1)[0]
    return norm.batch_norm_training(x, own, weight, bias)


def plain(x, weight, bias):
    axes = tuple(range(x.ndim - 1))
    y = (x - x.mean(axes)) / jnp.sqrt(x.var(axes) + 1e-3)
    return y if weight is None else y * weight + bias


@pytest.mark.parametrize(("shape", "affine"), [((3, 4, 5, 6), True), ((7, 2), False)])
def test_first_and_second_derivatives_match_the_plain_formula(shape, affine):
    rng = np.random.default_rng(0)
    x, cotangent = rng.normal(2, 3, (2, *shape))
    operands = (x, *(rng.normal(size=(2, shape[-1])) if affine else (None, None)))

    def derivatives(op):
        first = jax.grad(lambda a: (jnp.sin(op(*a)) * cotangent).sum())
        second = jax.grad(lambda a: sum((g**2).sum() for g in jax.tree.leaves(first(a))))
        return jax.tree.leaves(jax.jit(lambda a: (op(*a), first(a), second(a)))(operands))

    with jax.enable_x64(True):
        for actual, expected in zip(derivatives(ours), derivatives(plain), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_gradients_are_summed_in_float32(dtype):
    x = np.resize([-1, -1, 1, 1], (8192, 2)).astype(jnp.dtype(dtype))
    ones = jnp.ones(2, dtype)
    _, weight, bias = jax.jit(lambda g: jax.vjp(ours, x, ones, ones)[1](g))(x + 1)
    assert weight.dtype == bias.dtype == dtype
    np.testing.assert_allclose(np.float32([weight, bias]), 8192, rtol=1e-3)


def test_a_large_mean_does_not_cancel_the_variance():
    variance = moments(jnp.array([10000.0, 10001, 10002]), (0,), 0).variance
    np.testing.assert_allclose(variance, [2 / 3], rtol=1e-6)
