"""No tuned form takes a bad value further than the plain form does. test_conv_repair.py has Winograd."""

from functools import partial

import jax
import numpy as np
import pytest

from vbtensor.kernels import conv, pool, recurrent, sparse
from vbtensor.kernels.attention import attention
from vbtensor.kernels.sparse.pattern import build_pattern

PATTERN = build_pattern(np.arange(0, 3001, 10), np.random.default_rng(0).integers(200, size=3000), 200)
WINDOW = pool.Window((3, 3), (2, 2), ((1, 1), (1, 1)))
LSTM = (6, 16, 3), (3, 32), (8, 32), (32,), (32,), (16, 8), (16, 8)


def lstm(gates, x, *rest):
    return recurrent.recur(x, np.arange(16) % 7, *rest, gates=gates, reverse=False)[0]


def under_vmap(op):
    """Which is one way to ask for a primitive's plain form."""
    return op, lambda *arrays: jax.vmap(op)(*(a[None] for a in arrays))[0]


# name: (the tuned form, the plain form, the operands' shapes)
OPS = {
    "attention": (
        *under_vmap(partial(attention, mask=None, causal=True, scale=0.3)),
        [(2, 2, 50, 9)] * 3,
    ),
    "lstm": (partial(lstm, recurrent.lstm_gates), partial(lstm, lambda *a: recurrent.lstm_gates(*a)), LSTM),
    "max pool": (*under_vmap(partial(pool.max_pool2d, window=WINDOW)), [(2, 9, 8, 19)]),
    "average pool": (*under_vmap(partial(pool.avg_pool2d, window=WINDOW)), [(2, 9, 8, 19)]),
    "sparse @ dense": (*under_vmap(partial(sparse.sparse_dense, pattern=PATTERN)), [(3000,), (200, 19)]),
    "dense @ sparse": (*under_vmap(partial(sparse.dense_sparse, pattern=PATTERN)), [(19, 300), (3000,)]),
    "strided convolution": (
        *under_vmap(partial(conv.conv2d, bias=None, geometry=conv.Geometry((2, 2)))),
        [(5, 21, 20, 17), (3, 3, 17, 37)],
    ),
    "depthwise convolution": (
        *under_vmap(partial(conv.conv2d, bias=None, geometry=conv.Geometry(groups=67))),
        [(5, 23, 22, 67), (3, 3, 1, 67)],
    ),
}


def both_passes(op):
    @jax.jit
    def run(cotangent, *operands):
        y, pull_back = jax.vjp(op, *operands)
        return y, *pull_back(cotangent)

    return run


@pytest.mark.parametrize("name", OPS)
@pytest.mark.sweep
def test_results_that_the_plain_form_keeps_clean_are_clean(name, either_form):
    *ops, shapes = OPS[name]
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape, "float32") for shape in shapes]
    given = [rng.standard_normal(jax.eval_shape(ops[1], *operands).shape, "float32"), *operands]
    tuned, plain = map(both_passes, ops)
    clean = plain(*given)
    for i in range(len(given)):
        for value in (np.nan, np.inf, 1e8):
            arrays = [a.copy() for a in given]
            arrays[i].flat[arrays[i].size // 3 + 5] = value
            for actual, wanted, before in zip(tuned(*arrays), plain(*arrays), clean, strict=True):
                same = np.asarray(wanted) == np.asarray(before)
                bound = 1e-5 * np.abs(before).max()
                np.testing.assert_allclose(
                    np.asarray(actual)[same], np.asarray(wanted)[same], rtol=0, atol=bound
                )
