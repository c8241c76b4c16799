import jax
import numpy as np
import pytest
from scipy.special import softmax

import vbtensor as vb
from vbtensor.kernels import attention as kernels

attend = vb.scaled_dot_product_attention
q, k, v = np.random.default_rng(0).normal(size=(3, 2, 2, 4, 8)).astype(np.float32)


def formula(q, k, v, mask=True):
    return softmax(np.where(mask, q @ k.swapaxes(-1, -2) / 8**0.5, -np.inf), -1) @ v


def test_it_is_the_formula_with_both_kinds_of_mask(mode):
    mask = np.array([True, True, False, True])
    actual = mode(lambda: attend(q, k, v, mask, is_causal=True))()
    np.testing.assert_allclose(actual, formula(q, k, v, mask & np.tri(4, dtype=bool)), atol=1e-5)


@pytest.mark.parametrize("mask", [[[True, True], [False, False]], [[0.0, 0.0], [-np.inf, -np.inf]]])
def test_a_query_that_sees_no_key_gives_zeros_and_no_nan(mode, mask):
    inputs = [vb.tensor(x, requires_grad=True) for x in ([[0.0], [0.0]], [[0.0], [0.0]], [[1.0], [3.0]])]

    @mode
    def run(mask):
        y = attend(*inputs, mask)
        return y, *vb.grad(y.sum(), inputs)

    assert [x.tolist() for x in run(np.array(mask))] == [[[2], [0]], [[0], [0]], [[0], [0]], [[0.5], [0.5]]]


def test_no_keys_at_all_give_zeros():
    assert attend(q, k[:, :, :0], v[:, :, :0]).tolist() == np.zeros_like(q).tolist()


def test_huge_scores_stay_finite_and_nan_is_not_lost(mode):
    run = mode(attend)
    np.testing.assert_allclose(run(q * 0 + 1e5, k * 0 + 1e5, v)[:, :, 0], v.mean(2), atol=1e-6)
    assert np.isnan(run(q * np.nan, k, v).numpy()).all()


def test_half_precision_scores_do_not_overflow():
    large = np.full((1, 8), 300, np.float16)
    y = attend(large, np.repeat(large, 2, 0), np.array([[1], [3]], np.float16))
    assert (y.tolist(), y.dtype) == ([[2]], vb.float16)


def test_gradients_match_finite_differences():
    inputs = [vb.tensor(x[:1, :, :3, :2], vb.float64, requires_grad=True) for x in (q, k, v)]
    assert vb.gradcheck(lambda *qkv: attend(*qkv, is_causal=True), inputs)


def test_dropout_zeroes_weights_and_rescales_the_rest(mode):
    vb.manual_seed(0)
    weights = mode(lambda: attend(vb.zeros(50, 1), vb.zeros(4, 1), vb.eye(4), dropout_p=0.5))().numpy()
    assert set(weights.ravel()) == {0, 0.5} and 0.2 < weights.mean() < 0.3


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((q, k[..., :3], v), ValueError, r"\(2, 2, 4, 3\).*share their width"),
        ((q, k, v[:, :, :3]), ValueError, "k and v their length"),
        ((q[0, 0, 0], k, v), ValueError, "batch, heads, length, width"),
        ((q, k, v, np.ones((4, 4), int)), TypeError, "mask == 1"),
        ((q, k, v, np.ones((3, 2, 2, 4, 4), bool)), ValueError, r"does not broadcast to \(2, 2, 4, 4\)"),
        ((q, k, v, None, 1.5), ValueError, "from 0 to 1"),
    ],
)
def test_bad_arguments_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        attend(*arguments)


def test_half_precision_on_a_recent_gpu_goes_to_the_fused_form_and_only_there(monkeypatch):
    # cuDNN's form cannot be traced without a GPU, so JAX's other form stands in for it, behind a marker.
    calls, original = [], jax.nn.dot_product_attention

    def stand_in(*arrays, implementation, **options):
        calls.append(implementation)
        return jax.lax.optimization_barrier(original(*arrays, **options))

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    monkeypatch.setattr(kernels, "_has_cudnn_attention", lambda: True)
    halves = [x.astype(vb.bfloat16) for x in (q, k, v)]

    def run(*arrays, mask=None):
        return kernels.attention(*arrays, mask, causal=True, scale=8**-0.5)

    run(q, k, v), run(*halves, mask=np.ones(4, bool))
    assert not calls
    traced = jax.jit(jax.grad(lambda *arrays: run(*arrays).sum())).trace(*halves)
    assert calls == ["cudnn"]
    assert "optimization_barrier" in traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "optimization_barrier" not in traced.lower(lowering_platforms=("cpu",)).as_text()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arrays, cuda, default: cuda(*arrays))
    np.testing.assert_allclose(run(*halves).astype(np.float32), formula(q, k, v, np.tri(4)), atol=0.05)
