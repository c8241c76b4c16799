"""What the stencil ops add to their kernels: argument checks, the tape, in-place masking and vb.jit."""

import numpy as np
import pytest

import vbtensor as vb

SHAPE = (3, 3, 3)
ONES = np.ones(SHAPE, np.float32)
CENTRE = np.pad([[[1.0]]], 1)
MASK = np.ones(SHAPE, bool)
MASK[0, 1, 1] = False

both_modes = pytest.mark.parametrize("compiled", [lambda f: f, vb.jit], ids=["eager", "jit"])


@pytest.mark.parametrize("mask", [MASK, MASK.ravel() * 256, vb.tensor(MASK.ravel() * np.float32(0.5))])
def test_a_mask_may_be_flat_and_anything_but_zero_is_fluid(mask):
    np.testing.assert_array_equal(vb.laplacian7(CENTRE, mask).numpy(), -5 * CENTRE)


def test_flat_counts_are_used_as_given():
    np.testing.assert_array_equal(vb.laplacian7(CENTRE, MASK, [4] * 27).numpy(), -4 * CENTRE)


def test_fields_are_promoted_to_one_float_dtype():
    assert vb.laplacian7(CENTRE.astype(np.int32)).dtype == vb.float32
    assert vb.jacobi_stencil7(ONES, None, None, 1, 0, 0, CENTRE).dtype == vb.float64


@both_modes
def test_scalars_keep_the_precision_of_float64_and_get_gradients(compiled):
    rhs, initial, alpha = (vb.tensor(np.array(x), requires_grad=True) for x in (CENTRE, 1 - CENTRE, 0.1))

    @compiled
    def run(beta):
        centre = vb.jacobi_stencil7(rhs, MASK, None, alpha, beta, 2, initial)[1, 1, 1]
        return centre.detach(), *vb.grad(centre, [rhs, initial, alpha])

    for beta, divisor in [(0.3, 0.3), (0.0, 5)]:
        centre, d_rhs, d_initial, d_alpha = (x.numpy() for x in run(beta))
        assert centre == pytest.approx((0.1 * 5 + 1) / divisor, rel=1e-14)
        assert d_alpha == pytest.approx(5 / divisor, rel=1e-14)
        np.testing.assert_allclose(d_rhs, CENTRE / divisor, rtol=1e-14)
        np.testing.assert_allclose(d_initial[:, 1, 1], [0, 0, 0.1 / divisor], rtol=1e-14)


@both_modes
def test_dt_may_change_from_call_to_call_and_never_widens_a_field(compiled):
    ramp = vb.tensor(np.indices(SHAPE, np.float32)[0])
    carry = compiled(lambda dt: vb.advect_trilinear(ramp, ONES, 0 * ONES, 0 * ONES, dt))
    for dt, expected in [(0.25, [0.5, 0.75, 1.5]), (-0.75, [0.75, 1.5, 1.5])]:
        moved = carry(dt)
        assert moved.dtype == vb.float32
        assert moved.numpy()[:, 1, 1].tolist() == expected


@both_modes
def test_apply_mask_clears_solid_cells_in_place_and_blocks_their_gradient(compiled):
    dirty, source = vb.tensor(np.where(MASK, ONES, np.nan)), vb.tensor(ONES, requires_grad=True)

    @compiled
    def run():
        doubled = 2 * source
        vb.apply_mask(None, doubled)
        vb.apply_mask(MASK.ravel(), dirty, None, doubled)
        doubled.sum().backward()

    run()
    np.testing.assert_array_equal(dirty.numpy(), MASK)
    np.testing.assert_array_equal(source.grad.numpy(), 2 * MASK)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (lambda: ONES, TypeError, "must be a tensor, got ndarray"),
        (lambda: vb.tensor(ONES[:2]), ValueError, r"mask is \(3, 3, 3\) but the field is \(2, 3, 3\)"),
        (lambda: vb.tensor(ONES, requires_grad=True), RuntimeError, "leaf that requires grad"),
        (lambda: vb.tensor(ONES)[[0, 1, 2]], RuntimeError, "gives a copy"),
    ],
)
def test_apply_mask_changes_nothing_if_one_field_is_refused(bad, error, message):
    good = vb.tensor(ONES)
    with pytest.raises(error, match=f"apply_mask: .*{message}"):
        vb.apply_mask(MASK, good, bad())
    np.testing.assert_array_equal(good.numpy(), ONES)


@both_modes
@pytest.mark.parametrize(
    ("op", "arguments", "error", "message"),
    [
        (vb.laplacian7, (ONES[0],), ValueError, r"src must be \(nx, ny, nz\), got \(3, 3\)"),
        (vb.laplacian7, (ONES, MASK[0]), ValueError, r"mask is \(3, 3\) but the field is \(3, 3, 3\)"),
        (vb.laplacian7, (ONES, MASK.reshape(9, 3, 1)), ValueError, r"mask is \(9, 3, 1\)"),
        (vb.laplacian7, (ONES, None, np.ones(26)), ValueError, r"n_fluid is \(26,\).* flat as \(27,\)"),
        (vb.laplacian7, (ONES, None, MASK), TypeError, "n_fluid must hold counts"),
        (vb.jacobi_stencil7, (ONES, None, None, 1, 0, -1), ValueError, "iterations must be at least 0"),
        (vb.jacobi_stencil7, (ONES, None, None, 1, 0, 2.0), TypeError, "iterations must be an int"),
        (vb.jacobi_stencil7, (ONES, None, None, ONES, 0, 2), ValueError, "alpha must be one number"),
        (vb.jacobi_stencil7, (ONES, None, None, 1, None, 2), TypeError, "beta must be a real number"),
        (vb.jacobi_stencil7, (ONES, None, None, 1, 0, 2, ONES[:1]), ValueError, r"initial is \(1, 3, 3\)"),
        (vb.advect_trilinear, (ONES, ONES, ONES[:1], ONES, 1), ValueError, r"v is \(1, 3, 3\) but src"),
        (vb.advect_trilinear, (ONES, ONES, ONES, None, 1), TypeError, "w must be a field, got None"),
        (vb.advect_trilinear, (ONES, ONES, ONES, ONES, MASK), ValueError, "dt must be one number"),
    ],
)
def test_bad_arguments_are_named(compiled, op, arguments, error, message):
    with pytest.raises(error, match=f"{op.__name__}: {message}"):
        compiled(lambda *xs: op(*xs))(*arguments)
