"""The C++ attention against the plain form."""

from functools import partial

import jax
import numpy as np
import pytest

from vbtensor.kernels.attention import _plain, attention

KERNELS = "attention attention_backward"


def both_passes(mask, causal, q, k, v, cotangent, scale=0.3, dropping=()):
    y, pull_back = jax.vjp(
        lambda *operands: attention(*operands, mask, *dropping, causal=causal, scale=scale), q, k, v
    )
    return y, *pull_back(cotangent)


def plainly(causal, *arrays, mask=None, dropping=(), scale=0.3):
    @jax.jit
    def run(*arrays):
        y, pull_back = jax.vjp(
            lambda *x: _plain(*x, mask, *dropping, causal=causal, scale=scale)[0], *arrays[:3]
        )
        return y, *pull_back(arrays[3])

    with jax.enable_x64(True):
        return list(map(np.asarray, run(*(a.astype("float64") for a in arrays))))


@pytest.mark.parametrize(
    ("queries", "keys", "width", "value_width", "causal"),
    [
        (1, 1, 1, 1, False),
        (50, 50, 32, 32, True),
        (7, 83, 5, 19, False),
        (29, 70, 9, 8, True),
        (61, 13, 24, 3, True),
    ],
)
def test_values_and_gradients_agree(
    queries, keys, width, value_width, causal, any_attention, normal, natively, assert_close
):
    sizes = (queries, width), (keys, width), (keys, value_width), (queries, value_width)
    arrays = normal(*((2, 3, *size) for size in sizes))
    assert_close(natively(KERNELS, partial(both_passes, None, causal), *arrays), plainly(causal, *arrays))


@pytest.mark.parametrize(
    ("shape", "kind", "p", "causal"),
    [
        ((2, 1, 1, 53), bool, 0, False),
        ((3, 61, 53), float, 0, True),
        ((61, 1), bool, 0.3, False),
        (None, None, 0.1, True),
        ((53,), float, 1, False),
    ],
)
def test_masks_and_dropout_agree(shape, kind, p, causal, normal, natively, assert_close):
    arrays, mask = normal(*((2, 3, n, 11) for n in (61, 53, 53, 61))), None
    if shape:
        (drawn,) = normal(shape)
        mask = drawn > -0.5 if kind is bool else np.where(drawn > -0.5, drawn, -np.inf)
    dropping = (np.uint32([7, 2**32 - 5]), p) if p else ()
    found = natively(KERNELS, partial(both_passes, mask, causal, dropping=dropping), *arrays)
    assert_close(found, plainly(causal, *arrays, mask=mask, dropping=dropping))


def test_a_masked_key_may_be_nan(normal, natively, assert_close):
    (q, k, v), mask = normal(*[(2, 2, 20, 8)] * 3), np.arange(20) != 3
    run = partial(attention, mask=mask, causal=False, scale=0.3)
    assert_close(
        natively("attention", run, q, np.where(mask[:, None], k, np.nan), v),
        plainly(False, q, k, v, q, mask=mask)[0],
    )


def test_a_learned_mask_gets_its_gradient(normal, assert_close):
    q, mask = normal((2, 2, 20, 8), (20, 20))
    found, expected = (
        jax.jit(jax.grad(lambda mask, run=run: run(q, q, q, mask, causal=False, scale=0.3)[0].sum()))(mask)
        for run in (attention, lambda *x, **options: _plain(*x, **options)[0])
    )
    assert_close(found, np.asarray(expected))


def test_huge_scores_hidden_keys_and_nan(any_attention, dtype, natively):
    def output(scores, causal=False):
        k, v = (np.array(x, dtype).reshape(1, 1, -1, 1) for x in (scores, [1, 3, 8]))
        run = partial(attention, mask=None, causal=causal, scale=0.7)
        return natively("attention", run, np.ones_like(k), k, v).ravel().tolist()

    assert output([1e30, 1e30, -1e30]) == [2, 2, 2]
    assert output([-1e30, -1e30, -np.inf]) == [2, 2, 2]
    assert output([-np.inf, 5, 5], causal=True) == [0, 3, 5.5]  # the first query sees nothing
    np.testing.assert_array_equal(output([0, 0, np.nan], causal=True), [1, 2, np.nan])
    np.testing.assert_array_equal(output([0, np.inf, 0], causal=True), [1, np.nan, np.nan])


def test_the_weights_are_accurate_over_the_whole_range_of_exp(any_attention, dtype, natively):
    scores = np.linspace(-80 if dtype == "float32" else -700, 0, 1001).astype(dtype)
    k, v = (
        np.stack([scores, 0 * scores], 1).reshape(-1, 1, 2, 1),
        np.resize(np.array([1, 0], dtype), (1001, 1, 2, 1)),
    )
    y = natively("attention", partial(attention, mask=None, causal=False, scale=1), np.ones_like(k), k, v)
    expected = 1 / (1 + np.exp(-scores.astype("float64")))
    np.testing.assert_allclose(y[:, 0, 0, 0], expected, rtol=4 * np.finfo(dtype).eps)


def test_memory_grows_with_the_length_and_not_its_square():
    x = jax.ShapeDtypeStruct((1, 4, 4096, 8), "float32")
    program = jax.jit(partial(both_passes, None, True)).lower(x, x, x, x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4096**2


def test_the_mean_over_many_keys_stays_accurate(any_attention, natively):
    k = np.full((1, 1, 100_000, 1), 1.1, "float32")
    y = natively("attention", partial(attention, mask=None, causal=False, scale=1), 0 * k[:, :, :1], k, k)
    assert y.item() == pytest.approx(1.1, rel=1e-5)


@pytest.mark.parametrize(
    ("q", "k", "native"),
    [
        ((2, 2, 48, 128), (2, 2, 48, 128), True),
        ((2, 2, 15, 8), (2, 2, 48, 8), False),
        ((2, 2, 48, 8), (2, 2, 15, 8), False),
        ((2, 2, 48, 129), (2, 2, 48, 129), False),
        ((1, 3, 48, 8), (1, 3, 48, 8), False),
        ((2, 2, 48, 8), (2, 1, 48, 8), False),
        ((4, 48, 8), (4, 48, 8), False),
    ],
)
def test_short_wide_few_or_broadcast_heads_stay_with_xla(q, k, native):
    q, k = (jax.ShapeDtypeStruct(shape, "float32") for shape in (q, k))
    traced = jax.jit(partial(both_passes, None, True)).trace(q, k, k, q)
    assert ("@vbtensor_attention" in traced.lower().as_text()) == native
    cuda = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "custom_call" not in cuda and cuda.count("stablehlo.dot_general") == 6
