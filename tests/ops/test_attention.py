import re
from functools import partial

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


class TestOnARecentGpu:
    """JAX's real cuDNN op, lowered for CUDA. Only its questions about the hardware are answered here."""

    halves = tuple(x.astype(vb.bfloat16) for x in (q, k, v))

    @pytest.fixture(autouse=True)
    def recent_gpu(self, monkeypatch):
        if jax.default_backend() == "cpu":
            cudnn = "jax._src.cudnn.fused_attention_stablehlo"
            monkeypatch.setattr(f"{cudnn}.check_cudnn_version", lambda: 91000)
            monkeypatch.setattr(f"{cudnn}.check_compute_capability", lambda _: True)
            monkeypatch.setattr(kernels, "_has_cudnn_attention", lambda: True)
            jax.clear_caches()

    @staticmethod
    def run(*arrays, mask=None):
        return attend(*arrays, mask, is_causal=True).array

    @staticmethod
    def fused_calls(function, *arrays):
        text = jax.jit(function).trace(*arrays).lower(lowering_platforms=("cuda",)).as_text()
        return set(re.findall(r"__cudnn\$fmha(\w+)", text))

    def test_half_precision_without_a_mask_runs_both_passes_in_cudnn(self):
        gradient = jax.value_and_grad(lambda *arrays: self.run(*arrays).sum(), (0, 1, 2))
        assert self.fused_calls(gradient, *self.halves) == {"Softmax", "SoftmaxBackward"}
        assert not self.fused_calls(self.run, q, k, v)
        assert not self.fused_calls(lambda *arrays: self.run(*arrays, mask=np.eye(4) > 0), *self.halves)

    @pytest.mark.parametrize("causal", [False, True])
    def test_padding_and_groups_leave_the_softmax_to_cudnn(self, causal):
        rng = np.random.default_rng(0)
        arrays = [rng.normal(size=(3, heads, 22, 16)).astype(vb.bfloat16) for heads in (4, 2, 2)]
        mask = np.array([np.arange(22) < 9, np.arange(22) > 5, np.zeros(22, bool)])[:, None, None]

        def passes(run, *arrays):
            y, pull_back = jax.vjp(run, *arrays)
            return y, *pull_back(y)

        ours = partial(passes, lambda *x: attend(*x, mask, is_causal=causal, enable_gqa=True).array)
        assert self.fused_calls(ours, *arrays) == {"Softmax", "SoftmaxBackward"}
        assert (
            "stablehlo.exponential"
            not in jax.jit(ours).trace(*arrays).lower(lowering_platforms=("cuda",)).as_text()
        )

        def widened(q, k, v):  # what a GPU does, with the plain form in the place of cuDNN
            k, v = (x.repeat(2, 1) for x in (k, v))
            return kernels.hiding_keys(kernels._plain, q, k, v, mask, causal=causal, scale=0.25)[0]

        expected = ours(*(x.astype("float32") for x in arrays))
        for found in ours(*arrays), passes(widened, *arrays):
            for a, b in zip(found, expected, strict=True):
                np.testing.assert_allclose(a.astype("float32"), b, atol=0.03 * abs(b).max())

    def test_dropout_keeps_no_weights_for_the_gradient(self):
        gradient = jax.grad(
            lambda *x: kernels.attention(*x, None, np.ones(2, "uint32"), 0.1, causal=False, scale=1.0).sum()
        )
        text = jax.jit(gradient).trace(*self.halves).lower(lowering_platforms=("cuda",)).as_text()
        assert "optimization_barrier" in text

    @pytest.mark.parametrize(
        "transformed",
        [
            lambda f: f,
            lambda f: jax.grad(lambda *x: (f(*x) ** 2).sum(), 1),
            lambda f: lambda *x: jax.jvp(f, x, x[::-1])[1],
            lambda f: jax.grad(lambda *x: (jax.grad(lambda q: (f(q, *x[1:]) ** 2).sum())(x[0]) ** 2).sum()),
            lambda f: lambda q, k, v: jax.vmap(f, (0, None, None))(jax.numpy.stack([q, v]), k, v),
            lambda f: jax.grad(lambda *x: jax.checkpoint(f)(*x).sum()),
        ],
        ids=["value", "grad", "jvp", "second order", "vmap", "checkpoint"],
    )
    def test_every_transform_lowers_and_agrees_with_float32(self, transformed):
        self.fused_calls(function := transformed(self.run), *self.halves)
        expected = np.asarray(function(*(x.astype(np.float32) for x in self.halves)))
        found = np.asarray(jax.jit(function)(*self.halves), np.float32)
        np.testing.assert_allclose(found, expected, atol=0.04 * np.abs(expected).max())

    def test_a_gradient_penalty_compiles(self):
        @vb.jit
        def penalty(x):
            (slope,) = vb.grad((attend(x, x, x) ** 2).sum(), x, create_graph=True)
            return vb.grad((slope**2).sum(), x)[0]

        found, expected = (
            penalty(vb.tensor(self.halves[0], t, None, True)) for t in (vb.bfloat16, "float32")
        )
        np.testing.assert_allclose(
            found.float().numpy(), expected.numpy(), atol=0.04 * expected.abs().max().item()
        )
        penalty(vb.tensor(self.halves[0], requires_grad=True))
        assert "__cudnn$fmha" in penalty.as_text("cuda")

    def test_an_export_holds_the_plain_form(self):
        exported = jax.export.export(jax.jit(self.run), platforms=("cpu", "cuda"))(*self.halves)
        assert "cudnn$" not in exported.mlir_module()
        found = np.asarray(exported.call(*self.halves), np.float32)
        np.testing.assert_allclose(found, formula(q, k, v, np.tri(4)), atol=0.05)
