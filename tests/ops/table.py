"""The table of ops. `test_table.py` runs every check on every row, so a new op needs only a row here.

Rows share their inputs, because XLA compiles once for each shape.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import vbtensor as vb
from tests.ops import formulas as f


class Row(NamedTuple):
    name: str  # the public name, then "/" and a variant if the op has several rows
    inputs: tuple  # float64 arrays; gradients are checked for them all
    call: Callable  # the op, on tensors
    formula: Callable  # the same in plain terms, on (xp, *arrays)
    contract: Callable | None = None  # the same on (kernel, *arrays), if the compute contract has it


_random = np.random.default_rng(0)


def normal(*shape):
    return _random.standard_normal(shape)


A, B, ROW, COLUMN, CUBE = 2 * normal(3, 4), normal(3, 4), normal(4), normal(3, 1), normal(2, 3, 4)
POSITIVE, MATRIX = 0.3 + np.abs(normal(3, 4)), normal(4, 5)
SHARES = POSITIVE / POSITIVE.sum(1, keepdims=True)
MASK, LABELS, PICKS = normal(3, 4) > 0, np.array([2, 0, 3]), np.array([[3, 3], [0, -1], [1, 2]])
ONE_HOT, WEIGHT = np.eye(4)[LABELS], np.array([0.5, 1, 2, 4])

IMAGES, FILTERS, BIAS, OUTPUTS = normal(2, 6, 5, 2), normal(3, 2, 2, 4), normal(4), normal(2, 3, 3, 4)
TAPS = f.taps(6, 3, 2, 1), f.taps(5, 2, 2, 1)  # of FILTERS on IMAGES, with stride 2 and padding 1
POOL = f.taps(6, 3, 2, 1), f.taps(5, 3, 2, 1)
WINNERS = _random.integers(0, IMAGES.size, (2, 3, 3, 2))

FIELDS, FLUID = tuple(normal(4, 4, 5, 3)), normal(4, 5, 3) > -1
QKV, VISIBLE = tuple(normal(3, 2, 2, 3, 4)), np.array([[1, 0, 1], [0, 1, 0], [1, 1, 1]], bool)
CSR = 3, 4, [0, 2, 2, 4], [3, 0, 1, 1]  # an empty row, and an entry given twice
SPREAD = np.eye(12)[[3, 0, 9, 9]]  # where its values lie in the dense matrix


def row(name, inputs, *args, formula=None, contract=None, **options):
    """`vb.name(*inputs, *args, **options)`. The formula is NumPy's function of that name unless given.

    A `contract` string names the kernel method, which takes the same arguments.
    """
    op = name.partition("/")[0]
    return Row(
        name,
        inputs,
        lambda *x: getattr(vb, op)(*x, *args, **options),
        formula or (lambda xp, *x: getattr(xp, op)(*x, *args, **options)),
        (lambda kernel, *x: getattr(kernel, contract)(*x, *args, **options)) if contract else None,
    )


def expression(name, inputs, function):
    """An operator or an index, which reads the same on tensors and on arrays."""
    return Row(name, inputs, function, lambda xp, *x: function(*x))


def written(name, inputs, write, formula):
    def call(x, *others):
        write(x := x.clone(), *others)
        return x

    return Row(name, inputs, call, formula)


def _gelu_tanh(xp, x):
    return x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _topk(xp, x):
    order = xp.argsort(-x)[:, :2]
    return xp.take_along_axis(x, order, 1), order


def _standard(xp, x, axes):
    return (x - x.mean(axes, keepdims=True)) / xp.sqrt(x.var(axes, keepdims=True) + 1e-5)


def _bce(xp, x, y):
    return -(y * xp.log(f.sigmoid(xp, x)) + (1 - y) * xp.log(f.sigmoid(xp, -x))).mean()


def _huber(xp, x, y):
    return xp.where(xp.abs(x - y) < 1, (x - y) ** 2 / 2, xp.abs(x - y) - 0.5).mean()


def _smoothed(xp, x):
    targets = (0.9 * ONE_HOT + 0.1 / 4) * WEIGHT * (LABELS != 0)[:, None]
    return -(targets * f.log_softmax(xp, x)).sum() / WEIGHT[[2, 3]].sum()


# fmt: off
ELEMENTWISE = [
    *(row(name, (A, B), contract=name) for name in ("add", "subtract", "multiply", "maximum", "minimum")),
    row("divide", (A, POSITIVE), contract="divide"),
    row("pow", (POSITIVE, B)),
    row("pow/whole", (A,), 3, contract="pow"),
    row("pow/fraction", (POSITIVE,), 0.3, contract="pow"),
    row("multiply/broadcast", (COLUMN, ROW)),
    row("add/number", (A,), 0.1, contract="add_scalar"),
    row("divide/number", (A,), 0.1, contract="divide_scalar"),
    expression("-", (A,), lambda x: 0.1 - x),
    expression("**", (A,), lambda x: 2**x),
    expression("%", (A, POSITIVE), operator.mod),
    expression("//", (A, POSITIVE), operator.floordiv),
    expression("comparisons", (A, B), lambda a, b: (a < b, a <= b, a > b, a >= a, a == b, a != b)),
    expression("logic", (A, B), lambda a, b: (~(a < b) & MASK, (a < b) | MASK, (a < b) ^ MASK)),
    *(row(name, (A,), contract=name) for name in ("exp", "square", "abs", "sin", "cos", "tanh")),
    *(row(name, (POSITIVE,), contract=name) for name in ("log", "sqrt", "reciprocal")),
    *(row(name, (A,)) for name in ("expm1", "sign", "floor", "ceil", "round", "isnan", "isfinite")),
    row("log1p", (POSITIVE,)),
    row("negative", (A,), contract="negate"),
    row("rsqrt", (POSITIVE,), formula=lambda xp, x: x**-0.5),
    row("erf", (A,), formula=f.erf),
    row("heaviside", (A,), formula=lambda xp, x: (x > 0) * 1.0, contract="heaviside"),
    row("clip", (A,), -0.5, 1.0, contract="clip"),
    row("clip/tensors", (A, -POSITIVE, POSITIVE)),
    Row("where", (A, ROW), lambda a, b: vb.where(MASK, a, b), lambda xp, a, b: xp.where(MASK, a, b)),
    row("relu", (A,), formula=lambda xp, x: xp.maximum(x, 0), contract="relu"),
    row("leaky_relu", (A,), 0.1, formula=lambda xp, x: xp.maximum(x, 0.1 * x), contract="leaky_relu"),
    row("elu", (A,), 0.7, formula=lambda xp, x: xp.where(x > 0, x, 0.7 * xp.expm1(x)), contract="elu"),
    row("gelu", (A,), formula=lambda xp, x: x * (1 + f.erf(xp, x / math.sqrt(2))) / 2),
    Row("gelu/tanh", (A,), lambda x: vb.gelu(x, True), _gelu_tanh, lambda kernel, x: kernel.gelu(x)),
    row("sigmoid", (A,), formula=f.sigmoid, contract="sigmoid"),
    row("swish", (A,), formula=lambda xp, x: x * f.sigmoid(xp, x), contract="swish"),
    row("softplus", (A,), 0.7, formula=lambda xp, x: xp.log1p(xp.exp(0.7 * x)) / 0.7),
]

REDUCTIONS = [
    *(row(name, (A,), 0, contract=name) for name in ("sum", "mean", "prod", "max", "argmin")),
    *(row(name, (A,), contract=name) for name in ("min", "argmax")),
    row("var", (CUBE,), (0, -1), keepdims=True),
    row("std", (A,), 1, ddof=1),
    row("norm", (A,), formula=lambda xp, x: xp.linalg.norm(x)),
    *(row(f"norm/{p}", (A,), p, 1, formula=lambda xp, x, p=p: xp.linalg.norm(x, p, 1))
      for p in (1, 3, math.inf)),
    row("logsumexp", (A,), 0, formula=lambda xp, x: xp.log(xp.exp(x).sum(0))),
    row("cumsum", (A,), 1),
    *(row(name, (A * [0, 1, 1, 1] * MASK,), 0) for name in ("any", "all")),
    row("softmax", (A,), formula=lambda xp, x: xp.exp(f.log_softmax(xp, x)), contract="softmax"),
    row("log_softmax", (A,), 0, formula=lambda xp, x: f.log_softmax(xp, x, 0), contract="log_softmax"),
    row("sort", (A,), 0),
    row("argsort", (A,), descending=True, formula=lambda xp, x: xp.argsort(-x)),
    row("topk", (A,), 2, formula=_topk, contract="topk"),
]

SHAPES = [
    row("reshape", (A,), (2, -1)),
    row("flatten", (CUBE,), 1, formula=lambda xp, x: x.reshape(2, 12)),
    row("transpose", (CUBE,), (2, 0, 1)),
    row("swapaxes", (CUBE,), 0, -1),
    row("squeeze", (COLUMN,)),
    row("expand_dims", (A,), (0, -1)),
    row("broadcast_to", (COLUMN,), (2, 3, 4)),
    Row("concat", (A, COLUMN), lambda *x: vb.concat(x, 1), lambda xp, *x: xp.concatenate(x, 1),
        lambda kernel, *x: kernel.concat(x, 1)),
    Row("stack", (A, B), lambda *x: vb.stack(x, -1), lambda xp, *x: xp.stack(x, -1)),
    row("split", (A,), sizes=[1, 3], axis=1, formula=lambda xp, x: (x[:, :1], x[:, 1:])),
    row("pad", (A,), [(1, 0), (2, 1)], value=0.1,
        formula=lambda xp, x: xp.pad(x, [(1, 0), (2, 1)], constant_values=0.1)),
    row("pad/reflect", (A,), [(1, 0), (2, 1)], "reflect"),
    row("flip", (A,), 1),
    row("roll", (A,), (1, -5), (0, 1)),
    row("tril", (CUBE,), 1),
    row("triu", (A,)),
    row("take_along_axis", (A,), PICKS, 1),
    row("masked_fill", (A,), MASK, 0.1, formula=lambda xp, x: xp.where(MASK, 0.1, x)),
    Row("one_hot", (A,), lambda x: vb.one_hot(vb.argmax(x, 1), 4, x.dtype),
        lambda xp, x: xp.eye(4)[x.argmax(1)]),
    expression("x[slices]", (CUBE,), lambda x: x[1, None, ::-2, 1:]),
    expression("x[arrays]", (CUBE,), lambda x: x[:, [0, 0, -1], PICKS[:, 0]]),
    written("x[slices] = y", (A, ROW), lambda x, y: x.__setitem__(slice(1, None), y),
            lambda xp, x, y: xp.stack([x[0], y, y])),
    written("x[arrays] = y", (A, B), lambda x, y: x.__setitem__([2, 0, 2], y),
            lambda xp, x, y: xp.stack([y[1], x[1], y[2]])),
    written("mul_", (A, B), vb.Tensor.mul_, lambda xp, x, y: x * y),
    written("copy_", (A, ROW), vb.Tensor.copy_, lambda xp, x, y: 0 * x + y),
]

PRODUCTS = [
    row("matmul", (A, MATRIX), contract="matmul"),
    row("matmul/stack", (CUBE, MATRIX)),
    row("matmul/vector", (CUBE, ROW)),
    row("linear", (CUBE, MATRIX, MATRIX[0]), formula=lambda xp, x, w, b: x @ w + b),
    Row("einsum", (CUBE, A), lambda *x: vb.einsum("bij,kj->kb", *x),
        lambda xp, *x: xp.einsum("bij,kj->kb", *x)),
    Row("SparseCsr/left", (ROW, MATRIX), lambda v, x: vb.SparseCsr(*CSR, v) @ x,
        lambda xp, v, x: (v @ SPREAD).reshape(3, 4) @ x),
    Row("SparseCsr/right", (ROW, A.T), lambda v, x: x @ vb.SparseCsr(*CSR, v),
        lambda xp, v, x: x @ (v @ SPREAD).reshape(3, 4),
        lambda kernel, v, x: kernel.spmm(vb.SparseCsr(*CSR, v), x)),
    Row("layer_norm", (A, ROW, BIAS), lambda x, w, b: vb.layer_norm(x, (4,), w, b), f.layer_norm),
    Row("rms_norm", (A, ROW), lambda x, w: vb.rms_norm(x, 4, w, 0.1),
        lambda xp, x, w: x / xp.sqrt((x**2).mean(-1, keepdims=True) + 0.1) * w),
    Row("group_norm", (CUBE, ROW, BIAS), lambda x, w, b: vb.group_norm(x, 2, w, b),
        lambda xp, x, w, b: _standard(xp, x.reshape(2, 3, 2, 2), (1, 3)).reshape(x.shape) * w + b),
    row("batch_norm", (CUBE, A[0], POSITIVE[0], ROW, BIAS),
        formula=lambda xp, x, mean, var, w, b: (x - mean) / xp.sqrt(var + 1e-5) * w + b),
    Row("batch_norm/training", (CUBE, ROW, BIAS),
        lambda x, w, b: vb.batch_norm(x, vb.zeros(4), vb.ones(4), w, b, training=True),
        lambda xp, x, w, b: _standard(xp, x, (0, 1)) * w + b),
    Row("embedding", (A,), lambda w: vb.embedding(PICKS % 3, w), lambda xp, w: w[PICKS % 3]),
    row("scaled_dot_product_attention", QKV, VISIBLE, formula=lambda xp, *x: f.attention(xp, *x, VISIBLE)),
    row("scaled_dot_product_attention/causal", QKV, is_causal=True,
        formula=lambda xp, *x: f.attention(xp, *x, np.tri(3))),
]

WINDOWS = [
    row("conv2d", (IMAGES, FILTERS, BIAS), 2, 1, contract="conv2d",
        formula=lambda xp, x, w, b: f.conv(xp, x, w, *TAPS) + b),
    row("conv2d_backward_input", (OUTPUTS, FILTERS), IMAGES.shape, 2, 1, contract="conv2d_backward_input",
        formula=lambda xp, g, w: f.conv_input(xp, g, w, *TAPS)),
    row("conv2d_backward_filter", (OUTPUTS, IMAGES), FILTERS.shape, 2, 1, contract="conv2d_backward_filter",
        formula=lambda xp, g, x: f.conv_filter(xp, g, x, *TAPS)),
    row("conv2d_backward_bias", (OUTPUTS,), contract="conv2d_backward_bias",
        formula=lambda xp, g: g.sum((0, 1, 2))),
    row("conv_transpose2d", (OUTPUTS, FILTERS.swapaxes(2, 3), BIAS[:2]), 2, 1, 1,
        formula=lambda xp, x, w, b: f.conv_input(xp, x, w.swapaxes(2, 3), *TAPS) + b),
    Row("max_pool2d", (IMAGES,), lambda x: vb.max_pool2d(x, 3, 2, 1),
        lambda xp, x: f.windows(xp, x, *POOL, -np.inf).max(-1),
        lambda kernel, x: kernel.max_pool2d(x, 3, 2, 1)[0]),
    row("avg_pool2d", (IMAGES,), 3, 2, 1, formula=lambda xp, x: f.windows(xp, x, *POOL, 0).mean(-1)),
    row("max_pool2d_backward", (OUTPUTS[..., :2],), WINNERS, IMAGES.shape, contract="max_pool2d_backward",
        formula=lambda xp, g: (g.ravel() @ np.eye(IMAGES.size)[WINNERS.ravel()]).reshape(IMAGES.shape)),
]

STENCILS = [
    row("laplacian7", FIELDS[:1], FLUID, contract="laplacian7",
        formula=lambda xp, x: f.laplacian(xp, x, FLUID)),
    Row("jacobi_stencil7", FIELDS[:2], lambda b, x: vb.jacobi_stencil7(b, FLUID, None, 0.7, 5.2, 3, x),
        lambda xp, b, x: f.jacobi(xp, b, x, FLUID, 0.7, 5.2, 3),
        lambda kernel, b, x: kernel.jacobi_stencil7(b, FLUID, None, 0.7, 5.2, 3, x)),
    row("advect_trilinear", FIELDS, 0.7, FLUID, contract="advect_trilinear",
        formula=lambda xp, x, *velocity: f.advect(xp, x, velocity, 0.7, FLUID)),
    written("apply_mask", FIELDS[:1], lambda x: vb.apply_mask(FLUID, x), lambda xp, x: x * FLUID),
]

LOSSES = [
    row("cross_entropy", (A,), LABELS, formula=lambda xp, x: -(ONE_HOT * f.log_softmax(xp, x)).sum() / 3),
    Row(
        "linear_cross_entropy",
        (A, MATRIX, MATRIX[0]),
        lambda x, weight, bias: vb.linear_cross_entropy(x, weight, LABELS, bias).astype(x.dtype),
        lambda xp, x, weight, bias: -(np.eye(5)[LABELS] * f.log_softmax(xp, x @ weight + bias)).sum() / 3,
    ),
    row("cross_entropy/options", (A,), LABELS, WEIGHT, 0, label_smoothing=0.1, formula=_smoothed),
    row("cross_entropy/soft", (A, SHARES), formula=lambda xp, x, y: -(y * f.log_softmax(xp, x)).sum() / 3),
    row("binary_cross_entropy_with_logits", (A, SHARES), formula=_bce),
    row("mse_loss", (A, B), formula=lambda xp, x, y: ((x - y) ** 2).mean(), contract="mse_loss"),
    row("l1_loss", (A, B), "none", formula=lambda xp, x, y: xp.abs(x - y)),
    row("huber_loss", (A, B), formula=_huber, contract="huber_loss"),
    row("kl_div", (A, SHARES), "batchmean", formula=lambda xp, x, y: (y * (xp.log(y) - x)).sum() / 3),
]
# fmt: on

TABLE = {
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "products": PRODUCTS,
    "windows": WINDOWS,
    "stencils": STENCILS,
    "losses": LOSSES,
}
