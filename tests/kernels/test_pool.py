"""The pooling kernels against `jax.vjp` of `lax.reduce_window`, and against a loop for ties, NaN and -inf."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from vbtensor.kernels import pool
from vbtensor.kernels.pool import Window

SHAPE = (4, 13, 14, 3)
WINDOWS = {
    "tiling": Window((2, 2), (2, 2)),
    "overlapping": Window((3, 3), (2, 2), ((1, 1), (1, 1))),
    "uneven": Window((3, 2), (1, 3), ((2, 0), (1, 1))),
    "gaps": Window((1, 2), (3, 4)),
    "large": Window((6, 5), (2, 3), ((3, 2), (0, 2))),
    "beyond int8": Window((13, 12), (1, 1)),
}


def plain(x, window, start, combine):
    padding = ((0, 0), *window.padding, (0, 0))
    return lax.reduce_window(x, start, combine, (1, *window.size, 1), (1, *window.stride, 1), padding)


def plain_max(x, window):
    return plain(x, window, -np.inf, lax.max)


def plain_avg(x, window):
    return plain(x, window, 0.0, lax.add) / (window.size[0] * window.size[1])


def with_gradient(op, window):
    def run(x, cotangent):
        y, pull_back = jax.vjp(partial(op, window=window), x)
        return y, *pull_back(cotangent)

    return jax.jit(run)


def operands(window, dtype="float32"):
    rng, y = np.random.default_rng(0), jax.eval_shape(lambda: plain_max(jnp.zeros(SHAPE), window))
    return [rng.normal(size=shape).astype(jnp.dtype(dtype)) for shape in (SHAPE, y.shape)]


def awkward_operands(window):
    """Mostly ties and -inf, with a few NaN."""
    x = np.random.default_rng(1).choice([-np.inf, 0, 1, np.nan], SHAPE, p=[0.7, 0.14, 0.14, 0.02])
    x[0] = -np.inf
    return x.astype("float32"), operands(window)[1]


def by_loop(x, cotangent, window):
    """(output, gradient, arg_max). `np.argmax` takes the first maximum, and NaN before any number."""
    flat, arg_max = np.arange(x.size).reshape(x.shape), np.empty(cotangent.shape, "int32")
    for n, i, j, c in np.ndindex(cotangent.shape):
        top, left = i * window.stride[0] - window.padding[0][0], j * window.stride[1] - window.padding[1][0]
        cells = flat[n, max(top, 0) : top + window.size[0], max(left, 0) : left + window.size[1], c].ravel()
        arg_max[n, i, j, c] = cells[np.argmax(x.ravel()[cells])]
    gradient = np.bincount(arg_max.ravel(), cotangent.ravel(), x.size).reshape(x.shape)
    return x.ravel()[arg_max], gradient, arg_max


def assert_close(results, expected, tolerance=1e-5):
    for actual, wanted in zip(results, expected, strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(np.asarray(actual, "float64"), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("op", "oracle"), [(pool.max_pool2d, plain_max), (pool.avg_pool2d, plain_avg)])
@pytest.mark.parametrize(
    ("name", "dtype"), [(name, "float32") for name in WINDOWS] + [("uneven", "float64"), ("large", "float64")]
)
def test_values_and_gradients_match_reduce_window(op, oracle, name, dtype):
    window = WINDOWS[name]
    with jax.enable_x64(dtype == "float64"):
        arrays = operands(window, dtype)
        results, expected = with_gradient(op, window)(*arrays), with_gradient(oracle, window)(*arrays)
    assert [a.dtype for a in results] == [dtype, dtype]
    assert_close(results, expected, 1e-13 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize("name", WINDOWS)
def test_padding_never_wins_the_first_cell_wins_a_tie_and_nan_wins_over_numbers(name):
    window = WINDOWS[name]
    x, cotangent = awkward_operands(window)
    output, gradient, arg_max = by_loop(x, cotangent, window)
    indices = pool.max_pool2d_indices(x, window)
    np.testing.assert_array_equal(indices, arg_max, strict=True)
    assert_close(with_gradient(pool.max_pool2d, window)(x, cotangent), (output, gradient))
    assert_close([jax.jit(pool.max_pool2d_backward, static_argnums=2)(cotangent, indices, SHAPE)], [gradient])


def test_a_large_window_keeps_nan_in_a_large_image():
    x = np.zeros((8, 64, 64, 16), "float32")
    x[:, 1::8, 1::8] = np.nan
    assert np.isnan(pool.max_pool2d(x, Window((8, 8), (8, 8)))).all()


def test_nan_survives_a_sum_that_xla_fuses_with_the_pool():
    x = np.zeros((8, 64, 64, 16), "float32")
    x[:, 0, 0] = x[:4, 1, 1] = np.nan
    assert np.isnan(jax.jit(lambda x: pool.max_pool2d(x, WINDOWS["tiling"]).sum((1, 2)))(x)).all()


def test_overlapping_windows_add_their_gradients_and_inf_reaches_only_the_winner():
    x = np.zeros((1, 3, 3, 1), "float32")
    x[0, 1, 1] = 9
    run = with_gradient(pool.max_pool2d, Window((2, 2), (1, 1)))
    for each, total in [(1, 4), (np.inf, np.inf)]:
        gradient = run(x, np.full((1, 2, 2, 1), each, "float32"))[1]
        assert gradient.ravel().tolist() == [0, 0, 0, 0, total, 0, 0, 0, 0]


@pytest.mark.parametrize("op", [pool.max_pool2d, pool.avg_pool2d])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_worked_out_in_float32_and_rounded_once(op, dtype):
    run = with_gradient(op, WINDOWS["overlapping"])
    arrays = operands(WINDOWS["overlapping"], dtype)
    for half, single in zip(run(*arrays), run(*(a.astype("float32") for a in arrays)), strict=True):
        np.testing.assert_array_equal(np.asarray(half), np.asarray(single).astype(half.dtype))
        assert half.dtype == dtype


def test_integers_are_pooled_as_integers():
    x = np.array([-128, -128, -5, -7], "int8").reshape(1, 1, 4, 1)
    window = Window((1, 2), (1, 1), ((0, 0), (1, 0)))
    assert pool.max_pool2d(x, window).ravel().tolist() == [-128, -128, -5, -5]
    assert pool.max_pool2d_indices(x, window).ravel().tolist() == [0, 0, 2, 2]


def test_second_derivatives_and_forward_mode_match_a_gather():
    window = WINDOWS["overlapping"]
    x, cotangent = operands(window)
    arg_max = by_loop(x, cotangent, window)[2]

    def derivatives(op):
        first = jax.grad(lambda x: (jnp.sin(op(x)) * cotangent).sum())
        second = jax.grad(lambda x: (first(x) ** 2).sum())
        return jax.jit(lambda x: (second(x), jax.jvp(first, (x,), (jnp.cos(x),))[1]))(x)

    expected = derivatives(lambda x: x.ravel()[arg_max])
    assert_close(derivatives(partial(pool.max_pool2d, window=window)), expected)


def test_differentiation_runs_the_explicit_backward_op():
    window = WINDOWS["tiling"]
    assert "max_pool2d_backward" in str(with_gradient(pool.max_pool2d, window).trace(*operands(window)).jaxpr)


@pytest.mark.parametrize("how", ["vmap", "sharded", "exported"])
def test_transforms_keep_the_rules_for_ties_and_nan(how):
    window = WINDOWS["overlapping"]
    arrays, run = awkward_operands(window), with_gradient(pool.max_pool2d, window)
    if how == "vmap":
        results = [a[:, 0] for a in jax.vmap(run)(*(a[:, None] for a in arrays))]
    elif how == "sharded":
        split = NamedSharding(Mesh(np.array(jax.devices()[:4]), "batch"), PartitionSpec("batch"))
        compiled = run.lower(*jax.device_put(arrays, split)).compile()
        assert not re.search("all-gather|all-reduce", compiled.as_text())
        results = compiled(*jax.device_put(arrays, split))
    else:
        (n,) = jax.export.symbolic_shape("n")
        shapes = [jax.ShapeDtypeStruct((n, *a.shape[1:]), a.dtype) for a in arrays]
        results = jax.export.export(run)(*shapes).call(*arrays)
    assert_close(results, by_loop(*arrays, window)[:2])


@pytest.mark.parametrize("op", [pool.max_pool2d, pool.avg_pool2d])
def test_an_empty_batch_gives_empty_results(op):
    x, cotangent = (a[:0] for a in operands(WINDOWS["tiling"]))
    assert [a.shape for a in with_gradient(op, WINDOWS["tiling"])(x, cotangent)] == [cotangent.shape, x.shape]


def test_cuda_gets_reduce_window_and_a_scatter():
    traced = with_gradient(pool.max_pool2d, WINDOWS["overlapping"]).trace(*operands(WINDOWS["overlapping"]))
    ops = set(re.findall(r"stablehlo\.(\w+)", traced.lower(lowering_platforms=("cuda",)).as_text()))
    assert {"reduce_window", "scatter"} <= ops
    assert not ops & {"slice", "pad", "while"}
