"""Batched products and `einsum` in C++ against NumPy's."""

from functools import partial

import jax
import numpy as np
import pytest

from tests.kernels.native.test_dense import both_passes
from vbtensor.kernels import linalg


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("subscripts", "a", "b"),
    [
        ("bthd,bshd->bhts", (3, 67, 5, 19), (3, 71, 5, 19)),
        ("btd,edh->bteh", (3, 37, 41), (5, 41, 53)),
        ("bteh,eho->bteo", (2, 161, 3, 401), (3, 401, 131)),
        ("nctv,vw->nctw", (7, 9, 31, 25), (25, 25)),
        ("kij,lkm->mlji", (403, 9, 13), (5, 403, 11)),
        ("pqi,qjkp->ijk", (13, 17, 71), (17, 9, 11, 13)),
        ("...qd,...kd->...qk", (3, 5, 67, 19), (3, 5, 71, 19)),
        ("abc,acd->abd", (1, 131, 97), (1, 97, 101)),
    ],
)
def test_an_einsum_and_its_gradients(subscripts, a, b, normal, natively, assert_close):
    a, b = normal(a, b)
    (grad,), (x, y, z) = (
        normal(np.einsum(subscripts, a, b, optimize=True).shape),
        subscripts.replace("->", ",").split(","),
    )
    a.flat[77], b.flat[-1] = np.nan, np.inf
    cases = (subscripts, a, b), (f"{z},{y}->{x}", grad, b), (f"{x},{z}->{y}", a, grad)
    expected = [np.einsum(*case, dtype="float64") for case in cases]
    run = partial(both_passes, partial(linalg.einsum, subscripts=subscripts))
    assert_close(natively("contract", run, a, b, grad), expected)


@pytest.mark.parametrize(("a", "b"), [((3, 7), (3, 7)), ((), (21,)), ((7,), (3, 7)), ((3, 7), (7,))])
def test_a_batched_product_whose_operands_may_lack_axes(a, b, normal, natively, assert_close):
    a, b, grad = normal((*a, 49, 33), (*b, 33, 51), (*max(a, b, key=len), 49, 51))
    wide = np.float64(grad)
    d_a, d_b = (each.reshape(-1, *x.shape).sum(0) for each, x in ((wide @ b.mT, a), (a.mT @ wide, b)))
    assert_close(
        natively("contract", partial(both_passes, linalg.matmul), a, b, grad), [np.float64(a) @ b, d_a, d_b]
    )


@pytest.mark.parametrize(
    ("subscripts", "a", "b"),
    [
        ("bik,bkj->bij", (1, 64, 64), (8, 64, 64)),
        ("bik,bkj->ijb", (8, 64, 64), (8, 64, 64)),
        ("bik,ckj->bij", (8, 64, 64), (2, 64, 64)),
        ("bik,kkj->bij", (8, 64, 64), (64, 64, 64)),
        ("...ik,...kj->...ij", (8, 64, 64), (2, 8, 64, 64)),
        ("...ik,...kj->...ij", (2, 8, 64, 64), (8, 64, 64)),
        ("bik,kj", (8, 64, 64), (64, 64)),
    ],
)
def test_any_other_kind_is_left_to_xla(subscripts, a, b, normal, assert_close):
    a, b = normal(a, b)
    run = jax.jit(partial(linalg.einsum, subscripts=subscripts))
    assert "@vbtensor_" not in run.lower(a, b).as_text()
    assert_close(run(a, b), np.einsum(subscripts, np.float64(a), b))
