"""The C++ linear layer and its activations against the plain forms in float64."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from vbtensor.kernels import adapters, dense, linalg
from vbtensor.kernels.endings import Ending

ENDINGS = [Ending(), Ending(1), Ending(2, (-0.5, 1.5)), Ending(3, (-0.2,)), *map(Ending, range(4, 8))]


def both_passes(run, *arrays, **options):
    y, pull_back = jax.vjp(partial(run, **options), *arrays[:-1])
    return y, *pull_back(arrays[-1])


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 1, 1),
        (3, 803, 67),
        (7, 70, 4999),
        (1, 7001, 9),
        (13, 7, 41),
        (205, 389, 211),
        (9, 5003, 17),
        (1100, 3, 300),
        (97, 801, 1030),
    ],
)
def test_a_product_with_either_operand_transposed(rows, depth, columns, normal, natively, assert_close):
    a, b = normal((rows, depth), (depth, columns))
    a[rows // 2, -1], b[0, -1] = np.nan, np.inf

    def all_four(a, b):
        return [dense.product(a.T if i else a, b.T if j else b, (i, j)) for i in (0, 1) for j in (0, 1)]

    assert_close(natively("product", all_four, a, b), [np.einsum("ik,kj", a, b, dtype="float64")] * 4)


@pytest.mark.parametrize("ending", ENDINGS, ids=lambda ending: ending.kind)
def test_values_and_gradients_agree(ending, normal, natively, plainly, assert_close):
    transposed, (rows, depth, columns) = (
        ending.kind % 2 == 1,
        [(70, 45, 203), (9, 1601, 75)][ending.kind in (1, 4)],
    )
    arrays = normal(
        (2, rows, depth), (columns, depth) if transposed else (depth, columns), (columns,), (2, rows, columns)
    )
    arrays[1] /= depth**0.5
    run = partial(both_passes, ending=ending, transposed=transposed)
    found = natively("dense dense_backward product", partial(run, linalg.linear), *arrays)
    assert_close(found, plainly(partial(run, linalg._plain_linear), *arrays))
    assert_close(
        natively("dense", partial(linalg.linear, ending=ending, transposed=transposed), *arrays[:3]), found[0]
    )


@pytest.mark.parametrize("ending", ENDINGS, ids=lambda ending: ending.kind)
def test_each_activation_over_its_whole_range(ending, dtype, natively, plainly):
    ends = [0, 1e-30, 0.5, 1.5, 3, 20, 90, 801, 1e19, 3e38, np.inf, np.nan]
    z = np.concatenate([np.linspace(-12, 12, 4000), ends, np.negative(ends)]).astype(dtype)
    arrays = np.zeros((1, 1), dtype), np.zeros((1, len(z)), dtype), z, np.ones((1, len(z)), dtype)
    run = partial(both_passes, ending=ending, transposed=False)
    found = natively("dense", partial(run, dense.run), *arrays)
    expected = plainly(partial(run, linalg._plain_linear), *arrays)
    if ending.kind == 6:  # 1 + tanh cancels in the plain form, so the same is spelt with a sigmoid
        near, gain = np.clip(z.astype("float64"), -30, 30), (8 / np.pi) ** 0.5
        share = scipy.special.expit(gain * (near + 0.044715 * near**3))
        slope = share + share * (1 - share) * gain * (near + 0.134145 * near**3)
        with np.errstate(invalid="ignore"):
            expected = (z * share)[None], None, None, slope
    bound = 10 * np.finfo(dtype).eps
    np.testing.assert_allclose(found[0], expected[0], rtol=bound, atol=bound)
    np.testing.assert_allclose(found[3], expected[3], rtol=bound, atol=2 * bound)


@pytest.mark.parametrize("half", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_summed_in_float32(half, natively):
    x, weight = jnp.ones((16, 4096), half), jnp.ones((4096, 16), half)
    y = natively("dense", linalg.linear, x, weight, None)
    assert y.dtype == half and (y == 4096).all()


@pytest.mark.parametrize(
    ("rows", "columns", "native"),
    [(64, 128, True), (7, 4096, True), (7, 500, False), (4096, 7, False), (63, 128, False)],
)
def test_a_thin_or_small_product_stays_with_xla(rows, columns, native):
    x, weight = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((rows, 128), (128, columns)))
    traced = jax.jit(linalg.linear).trace(x, weight, None)
    assert ("@vbtensor_dense" in traced.lower().as_text()) == native
    assert "custom_call" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("rows", [2, 37])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_bfloat16_weight_is_read_in_place(rows, transposed):
    rng = np.random.default_rng(0)
    x, weight, grad = (
        rng.integers(-1, 2, s).astype(jnp.bfloat16) for s in ((rows, 403), (403, 261), (rows, 261))
    )

    def passes(x, weight, grad):
        y, pull_back = jax.vjp(lambda x: linalg.linear(x, weight, None, transposed=transposed), x)
        return y, *pull_back(grad)

    held = weight.T.copy() if transposed else weight
    program = jax.jit(passes).lower(x, held, grad).compile()
    assert "f32[{},{}]".format(*held.shape) not in program.as_text()
    expected = x.astype(int) @ weight.astype(int), grad.astype(int) @ weight.T.astype(int)
    for found, wanted in zip(program(x, held, grad), expected, strict=True):
        np.testing.assert_array_equal(found.astype(int), wanted)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "rank"), [(67, 131, 203, 5), (9, 1601, 75, 1), (900, 40, 33, 17)]
)
def test_a_layer_with_an_adapter(rows, depth, columns, rank, normal, natively, plainly, assert_close):
    arrays = normal(
        (rows, depth), (depth, columns), (columns,), (depth, rank), (rank, columns), (rows, columns)
    )
    arrays[0][3, 2] = np.nan if rank == 1 else 1e15 if rank == 5 else 0
    found = natively(
        "adapted adapted_backward", partial(both_passes, adapters.adapted_linear, scale=0.5), *arrays
    )
    assert_close(
        found, plainly(partial(both_passes, lambda x, w, b, down, up: x @ w + b + x @ down @ up / 2), *arrays)
    )


def test_a_bound_that_half_precision_rounds_still_stops_the_gradient():
    x, weight = jnp.ones((16, 256), jnp.bfloat16), jnp.zeros((256, 256), jnp.bfloat16)
    gradient = jax.grad(lambda weight: linalg.linear(x, weight, None, ending=Ending(2, (0.1, 1.0))).sum())
    assert not jax.jit(gradient)(weight).any()
