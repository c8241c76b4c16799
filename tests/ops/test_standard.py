"""The array API's names, and what the ops of `library.py` do at their edges."""

import math
import re

import numpy as np
import pytest

import vbtensor as vb

STANDARD = """e inf nan newaxis pi arange asarray empty empty_like eye from_dlpack full full_like linspace
meshgrid ones ones_like tril triu zeros zeros_like astype can_cast finfo iinfo isdtype result_type abs acos
acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_invert bitwise_or
bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp expm1 floor floor_divide
greater greater_equal hypot imag isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp
logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive
pow real reciprocal remainder round sign signbit sin sinh square sqrt subtract tan tanh trunc take
take_along_axis matmul matrix_transpose tensordot vecdot broadcast_arrays broadcast_shapes broadcast_to concat
expand_dims flip moveaxis permute_dims repeat reshape roll squeeze stack tile unstack argmax argmin
count_nonzero nonzero searchsorted where isin unique_all unique_counts unique_inverse unique_values argsort
sort cumulative_prod cumulative_sum max mean min prod std sum var all any diff complex64 complex128"""
NAN, INF = math.nan, math.inf
NAMES = vars(vb) | {"vb": vb, "np": np, "NAN": NAN, "INF": INF, "t": vb.tensor}
NAMES |= {
    "X": np.float32([[1, 2], [3, 4]]),
    "Z": np.complex64([1 + 2j, 3j]),
    "IMAGE": np.ones((1, 4, 4, 2), "f"),
}


def test_every_name_of_the_standard_is_there():
    assert set(STANDARD.split()) - set(vb.__all__) == set()


def test_questions_about_dtypes_have_the_answers_that_ops_give():
    assert vb.result_type(vb.ones(1), vb.int64) == (vb.ones(1) + vb.arange(1)).dtype == vb.float32
    assert vb.result_type(1, vb.uint8) == vb.uint8 and vb.result_type(vb.float64, 1j) == vb.complex128
    assert vb.finfo(vb.bfloat16).eps == 2**-7 and vb.iinfo(vb.arange(1)).max == 2**63 - 1
    assert vb.can_cast(vb.int8, vb.int32) and not vb.can_cast(vb.float64, vb.float32)
    assert vb.isdtype(vb.bfloat16, "real floating") and not vb.isdtype(vb.bool, "integral")
    assert vb.broadcast_shapes((2, 1), (3,)) == (2, 3)


def test_making_tensors():
    x = vb.ones(2, requires_grad=True)
    assert (
        vb.asarray(x) is x and vb.asarray(x, vb.float64).requires_grad and vb.asarray(x, copy=True) is not x
    )
    assert vb.empty(2).tolist() == vb.empty_like(x).tolist() == [0, 0]
    assert vb.eye(2, k=1).tolist() == [[0, 1], [0, 0]]
    assert vb.linspace(0, 1, 2, endpoint=False).tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("median(t([1, INF, 2]))", 2),
        ("median(t([3e38, 3e38, -3e38, 3e38]))", 3e38),
        ("median(t([[1, NAN, 2], [1, 2, 4]]), 1)", [NAN, 2]),
        ("logaddexp(t([-INF, INF, 1e30]), t([-INF, INF, 1e30]))", [-INF, INF, 1e30]),
        ("segment_max(t([1, NAN, -INF, -2]), t([0, 0, 1, 2]), 4)", [NAN, -INF, -2, 0]),
        ("segment_softmax(t([1e30, 1e30, -INF]), t([0, 0, 1]), 2)", [0.5, 0.5, 0]),
        ("segment_sum(ones(1000, dtype=bfloat16), zeros(1000, dtype=int32), 1)", [1000]),
        ("segment_sum(t([200, 200], uint8), t([0, 0]), 1)", [400]),
        ("cdist(t([[1e4, 0]]), t([[1e4, 1e-3]]))", [[1e-3]]),
        ("unique(t([NAN, 1, NAN]), size=2)", [1, NAN]),
        ("unique_values(t([NAN, 1, NAN]), size=3)", [1, NAN, NAN]),
        ("isin(t([2**40, 1]), t([0, 1]))", [False, True]),
        ("interpolate(t([[[NAN], [1], [1], [1]]]), 8, mode='linear')[0, 4:, 0]", [1] * 4),
        ("interpolate(t([[[2**40 + 1]]]), 2)[0, :, 0] - 2**40", [1, 1]),
        ("linalg.inv(X * NAN)", [[NAN] * 2] * 2),
        ("binary_cross_entropy(t([0.0, 1]), t([1.0, 1]), reduction='none')", [100, 0]),
        ("ctc_loss(zeros(1, 2, 2), t([[1, 1]]), t([2]), t([2]))", INF),
        ("ctc_loss(t([[[-INF, 0], [0, -INF]]]), t([[1]]), t([2]), t([1]))", 0),
        ("(log2(t(2.0 ** np.arange(-126, 128), float32)) == np.arange(-126, 128)).all()", True),
        ("(log10(t([float(f'1e{k}') for k in range(-9, 99)], float64)) == np.arange(-9, 99)).all()", True),
        ("isin(t([1700000000, 1700000010]), 1700000010.0)", [False, True]),
        ("searchsorted(t([1700000000, 1700000010, 1700000020]), 1700000015.0)", 2),
        ("abs(linalg.det(full((2, 2), 1e20))) < 1e35", True),
        ("linalg.slogdet(eye(3) * 1e-20)[1]", -60 * math.log(10)),
        ("nan_to_num(t([NAN]), nan=INF)", [INF]),
        ("digamma(t(0.0))", -INF),
        ("linalg.det(zeros(0, 0))", 1),
        ("unique(zeros(0), size=2, fill_value=7)", [7, 7]),
        ("unique(Z, size=2).imag", [3, 2]),
        ("max_pool1d(t([[[False], [True], [False], [False]]]), 2)", [[[True], [False]]]),
        ("interpolate(t([[[0.0], [1], [2]]]), scale_factor=1.3, mode='linear')", [[[0], [1], [2]]]),
        ("linspace(0, 1j, 3).imag", [0, 0.5, 1]),
        ("fft.rfftn(X, (-1, 2)).real", [[10, -2], [-4, 0]]),
        ("normalize(zeros(2, dtype=float16))", [0, 0]),
    ],
)
def test_values_at_the_edges(mode, code, expected):
    found = mode(eval(f"lambda: {code}", NAMES))()
    np.testing.assert_allclose(found.numpy().astype(float), expected, 1e-6, 1e-30)


@pytest.mark.parametrize(
    ("code", "at", "gradient"),
    [
        ("linalg.svd(x).S.sum()", np.eye(2), np.eye(2)),
        ("linalg.eigh(x).eigenvalues.sum()", np.eye(2), np.eye(2)),
        ("linalg.matrix_exp(x).sum()", np.zeros((2, 2)), np.ones((2, 2))),
        ("linalg.det(x)", [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        ("lgamma(x).sum()", [-0.5], [0.03648997]),
        ("digamma(x).sum() / 10", [-0.5], [0.89348022]),
        ("linalg.vector_norm(x, ord=0.5)", [0, 4], [0, 1]),
        ("cdist(x, x).sum()", [[0, 0], [0, 3]], [[0, -2], [0, 2]]),
        ("cumprod(x).sum()", [2, 0, 3], [1, 8, 0]),
        ("hypot(x[0], x[1]) + atan2(x[0], x[1])", [0, 0], [0, 0]),
        ("segment_max(x, [0, 0, 0], 2).sum()", [1, 1, 0], [0.5, 0.5, 0]),
        ("abs(complex(x, x)).sum()", [0], [0]),
    ],
)
def test_gradients_where_the_obvious_formula_has_none(code, at, gradient):
    x = vb.tensor(at, vb.float32, requires_grad=True)
    eval(code, NAMES | {"x": x}).backward()
    np.testing.assert_allclose(x.grad.numpy(), gradient, atol=1e-6)


def test_many_distances_go_in_blocks(monkeypatch):
    from vbtensor.kernels import statistics

    monkeypatch.setattr(statistics, "_BLOCK", 30)
    a, b = np.random.default_rng(0).normal(size=(2, 7, 2))
    np.testing.assert_allclose(vb.cdist(a, b).numpy(), np.linalg.norm(a[:, None] - b, axis=-1))
    assert vb.gradcheck(vb.cdist, [vb.tensor(x, requires_grad=True) for x in (a, b)])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("nonzero(t(X), size=3)[0]", "nonzero: the result has 4 entries"),
        ("unique(t(X), size=3)", "unique: the result has 4 entries"),
        ("repeat(X, t([1, 3]), 0, size=3)", "repeat: the result has 4 entries"),
        ("repeat(X, t([1, -1]), 0)", "repeat: a count of -1"),
        ("bincount(t([0, 5]), size=3)", "bincount: id 5 is outside 0 to 2"),
        ("segment_sum(X, t([0, -1]), 2)", "segment_sum: id -1"),
        ("scatter(X, t([2]), 1.0)", "scatter: index 2 is out of range"),
        ("scatter(X, t([[0]]), 1.0)", "scatter: indices (1, 1) must be a vector"),
        ("take(X, t([4]))", "take: index 4"),
        ("bitwise_left_shift(t([1]), t([-1]))", "must not be negative, got -1"),
        ("quantile(X, 50)", "quantile: q must be from 0 to 1, got 50"),
        ("linalg.solve(ones(2, 2), ones(2))", "solve: the matrix is singular"),
        ("linalg.solve(ones(2, 2, 2), X)", "could be a vector for each matrix"),
        ("linalg.inv(zeros(2, 2))", "inv: the matrix is singular"),
        ("linalg.cholesky(-eye(2))", "cholesky: the matrix is not positive definite"),
        ("linalg.eigh(t(X))[0]", "eigh: the matrix is not symmetric"),
        ("linalg.det(ones(2, 3))", "det: expected square matrices"),
        ("fft.rfft(Z)", "rfft: x must be real"),
        ("fft.fft(X, norm='unit')", "fft: norm must be one of"),
        ("relu(Z)", "relu: it is not defined for complex numbers"),
        ("maximum(Z, 0)", "maximum: it is not defined for complex"),
        ("mse_loss(Z, Z)", "mse_loss: float32 has no room for"),
        ("t(Z) > 0", "greater: complex numbers have no order"),
        ("linalg.matrix_rank(t(X * NAN))", "holds a NaN"),
        ("ctc_loss(zeros(1, 2, 2), [[0]], [2], [1], -1)", "blank must be one of the 2 classes"),
        ("t(Z).float()", "no room for"),
        ("t(Z, float32)", "no room for"),
        ("ones(2).mul_(Z)", "does not fit a float32 tensor"),
        ("t(Z, requires_grad=True).sum().backward()", "needs a real loss"),
        ("interpolate(IMAGE, 2, 2)", "either size or scale_factor"),
        ("interpolate(IMAGE, 2, align_corners=True)", "are for the linear and cubic modes"),
        ("grid_sample(IMAGE, ones(1, 2, 4, 4))", "the grid must be (1, ..., 2)"),
        ("pixel_shuffle(IMAGE, 2)", "do not divide by 2 * 2"),
        ("conv3d(IMAGE, ones(1, 1, 1, 2, 2))", "conv3d: x must be (batch, depth, height, width, channels)"),
        ("conv2d(IMAGE, ones(1, 1, 2, 2), padding_mode='edge')", "padding_mode must be one of"),
        ("binary_cross_entropy(t(X), X / 4)", "must be from 0 to 1"),
        ("gaussian_nll_loss(X, X, t(-X))", "var must not be negative"),
        ("cosine_embedding_loss(X, X, t([1, 0]))", "must be 1 or -1"),
        ("nll_loss(X, t([0, 2]))", "nll_loss: label 2 is out of range"),
        ("ctc_loss(zeros(1, 2, 2), t([[0]]), t([2]), t([1]))", "holds the blank"),
        ("ctc_loss(zeros(1, 2, 2), t([[1]]), t([3]), t([1]))", "input_lengths holds 3"),
    ],
)
def test_bad_input_names_the_cause(mode, code, message):
    with pytest.raises(Exception, match=re.escape(message)):
        mode(eval(f"lambda: {code}", NAMES))().numpy()
