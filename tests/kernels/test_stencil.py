"""The stencil kernels against the definitions written as plain loops, and against finite differences."""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vbtensor.kernels import stencil

SHAPE = (5, 4, 6)
STEPS = [(-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1)]


def solve(rhs, mask, n_fluid, alpha, beta, iterations, initial=None):
    return stencil.jacobi_stencil7(rhs, mask, n_fluid, alpha, beta, initial, iterations=iterations)


# The grids are tiny, so compiling is all the cost.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
laplacian7 = quick_jit(stencil.laplacian7)
jacobi = quick_jit(solve, static_argnums=5)
advect = quick_jit(stencil.advect_trilinear)


@pytest.fixture(autouse=True)
def true_float64():
    with jax.enable_x64(True):
        yield


def interior_fluid_cells(fluid):
    """Each interior fluid cell with the list of its fluid neighbours."""
    for cell in itertools.product(*(range(1, n - 1) for n in fluid.shape)):
        if fluid[cell]:
            around = [tuple(np.add(cell, step)) for step in STEPS]
            yield cell, [other for other in around if fluid[other]]


def loop_laplacian(src, fluid, n_fluid=None):
    out = np.zeros_like(src)
    for cell, around in interior_fluid_cells(fluid):
        count = len(around) if n_fluid is None else n_fluid[cell]
        out[cell] = sum(src[other] for other in around) - count * src[cell]
    return out


def loop_jacobi(rhs, fluid, n_fluid, alpha, beta, iterations, initial):
    x = np.where(fluid, initial, 0)
    for _ in range(iterations):
        before = x.copy()
        for cell, around in interior_fluid_cells(fluid):
            count = len(around) if n_fluid is None else n_fluid[cell]
            divisor = beta if beta > 0 else count or 1
            x[cell] = (alpha * sum(before[other] for other in around) + rhs[cell]) / divisor
    return x


def loop_advect(src, u, v, w, dt, fluid):
    out = np.zeros_like(src)
    for cell in zip(*np.nonzero(fluid), strict=True):
        axes = []
        for index, velocity, n in zip(cell, (u, v, w), src.shape, strict=True):
            at = min(max(index - dt * velocity[cell], 0.5), n - 1.5)
            low = math.floor(at)
            axes.append([(max(low, 0), 1 - (at - low)), (min(low + 1, n - 1), at - low)])
        for (i, a), (j, b), (k, c) in itertools.product(*axes):
            out[cell] += a * b * c * src[i, j, k]
    return out


def fields(count, shape=SHAPE, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape))


def random_mask(shape=SHAPE):
    return np.random.default_rng(1).random(shape) < 0.75


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def assert_gradients_match_differences(function, reference, *inputs):
    """Reverse mode against central differences of `reference`, for each input along a random direction."""
    rng = np.random.default_rng(2)
    weight = rng.normal(size=SHAPE)
    gradients = quick_jit(lambda *xs: jax.vjp(function, *xs)[1](weight))(*inputs)
    for i, gradient in enumerate(gradients):
        step = 1e-6 * rng.normal(size=np.shape(inputs[i]))
        up, down = (reference(*inputs[:i], inputs[i] + s, *inputs[i + 1 :]) for s in (step, -step))
        expected = np.sum(weight * (np.asarray(up) - np.asarray(down))) / 2
        assert np.sum(np.asarray(gradient) * step) == pytest.approx(expected, rel=1e-6), f"input {i}"


@pytest.mark.parametrize("shape", [SHAPE, (3, 3, 3), (2, 1, 4), (4, 0, 3)])
def test_every_op_follows_its_definition_on_any_shape_and_mask(shape):
    a, b, u, v, w = fields(5, shape)

    @quick_jit
    def run(a, b, u, v, w, fluid):
        return (
            stencil.laplacian7(a, fluid),
            solve(a, fluid, None, 0.9, 0.0, 3, b),
            stencil.advect_trilinear(a, u, v, w, 1.3, fluid),
        )

    for fluid in (random_mask(shape), np.ones(shape, bool), np.zeros(shape, bool)):
        curvature, solved, moved = run(a, b, u, v, w, fluid)
        assert_close(curvature, loop_laplacian(a, fluid))
        assert_close(solved, loop_jacobi(a, fluid, None, 0.9, 0.0, 3, b))
        assert_close(moved, loop_advect(a, u, v, w, 1.3, fluid))


def test_no_mask_means_all_fluid_and_no_initial_means_zeros():
    a, u, v, w = fields(4)
    fluid = np.ones(SHAPE, bool)
    assert_close(laplacian7(a), loop_laplacian(a, fluid))
    assert_close(jacobi(a, None, None, 1.0, 0.0, 2), loop_jacobi(a, fluid, None, 1.0, 0.0, 2, 0 * a))
    assert_close(advect(a, u, v, w, -0.7), loop_advect(a, u, v, w, -0.7, fluid))


@pytest.mark.parametrize("iterations", [0, 1, 4])
def test_given_counts_are_used_unless_beta_is_positive(iterations):
    a, b = fields(2)
    fluid, counts = random_mask(), np.random.default_rng(3).choice([0, 1, 4, 6, 256, -2], SHAPE)
    assert_close(laplacian7(a, fluid, counts), loop_laplacian(a, fluid, counts))
    for beta in (2.5, 0.0, -1.0):
        arguments = (a, fluid, counts, 0.4, beta, iterations, b)
        assert_close(jacobi(*arguments), loop_jacobi(*arguments))


def test_a_fluid_cell_walled_in_on_all_sides_divides_by_one():
    fluid = np.zeros((3, 3, 3), bool)
    fluid[1, 1, 1] = True
    assert jacobi(np.full((3, 3, 3), 5.0), fluid, None, 1.0, 0.0, 2)[1, 1, 1] == 5


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-6), (jnp.bfloat16, 2**-8)])
def test_narrow_dtypes_are_kept_and_rounded_once(dtype, tolerance):
    narrow, fluid = fields(4).astype(dtype), random_mask()
    a, u, v, w = narrow.astype(np.float64)
    results = (
        (laplacian7(narrow[0], fluid), loop_laplacian(a, fluid)),
        (jacobi(narrow[0], fluid, None, 1.0, 0.0, 20), loop_jacobi(a, fluid, None, 1.0, 0.0, 20, 0 * a)),
        (advect(*narrow, 0.3, fluid), loop_advect(a, u, v, w, 0.3, fluid)),
    )
    for actual, expected in results:
        assert actual.dtype == dtype
        assert_close(np.asarray(actual, np.float64), expected, tolerance)


def test_a_small_step_is_not_rounded_away_far_from_the_origin():
    src = (np.arange(100_000, dtype=np.float32) % 2).reshape(1, 1, -1)
    still = np.zeros_like(src)
    assert advect(src, still, still, still - 1, 1e-3)[0, 0, 99_990] == pytest.approx(1e-3)


def test_nan_in_solid_cells_reaches_no_value_and_no_gradient():
    fluid, src = random_mask(), jnp.asarray(fields(1, seed=4)[0])

    @quick_jit
    def run(a, b, u, v, w, weight):
        def total(a, b, u, v, w, scalar):
            return (
                stencil.laplacian7(a, fluid)
                + solve(a, fluid, None, scalar, 1 + 6 * scalar, 3, b)
                + stencil.advect_trilinear(src, u, v, w, scalar, fluid)
            )

        value, backward = jax.vjp(total, a, b, u, v, w, 0.5)
        return value, *backward(weight)

    clean = fields(6)
    for dirty, expected in zip(run(*np.where(fluid, clean, np.nan)), run(*clean), strict=True):
        assert np.isfinite(dirty).all()
        np.testing.assert_array_equal(dirty, expected)


def test_nan_in_the_fluid_spreads_but_not_to_solid_or_shell_cells():
    a, b = fields(2)
    fluid = random_mask()
    fluid[1, 1, 1] = fluid[2, 1, 5] = True
    a[1, 1, 1] = b[2, 1, 5] = np.nan
    solved, expected = jacobi(a, fluid, None, 0.9, 0.0, 3, b), loop_jacobi(a, fluid, None, 0.9, 0.0, 3, b)
    np.testing.assert_allclose(solved, expected, equal_nan=True)
    np.testing.assert_allclose(laplacian7(a, fluid), loop_laplacian(a, fluid), equal_nan=True)


def test_a_nan_velocity_gives_nan_and_an_infinite_one_is_clamped():
    src, u, v, w = fields(4)
    u[1, 1, 1], v[2, 2, 2] = np.inf, np.nan
    expected = loop_advect(src, u, np.nan_to_num(v), w, 1.0, np.ones(SHAPE, bool))
    expected[2, 2, 2] = np.nan
    np.testing.assert_allclose(advect(src, u, v, w, 1.0), expected, equal_nan=True)


def test_gradients_of_the_laplacian_and_of_advection_match_differences():
    for kernel, loops, inputs in [
        (stencil.laplacian7, loop_laplacian, fields(1)),
        (stencil.advect_trilinear, loop_advect, [*fields(4), 0.8]),
    ]:
        masked = partial(kernel, mask=random_mask()), partial(loops, fluid=random_mask())
        assert_gradients_match_differences(*masked, *inputs)


@pytest.mark.parametrize(("iterations", "beta"), [(1, 3.0), (4, -1.0), (5, 3.0)])
def test_gradients_of_a_solve_match_differences(iterations, beta):
    def run(by, rhs, initial, alpha, beta):
        return by(rhs, random_mask(), None, alpha, beta, iterations, initial)

    solves = partial(run, solve), partial(run, loop_jacobi)
    assert_gradients_match_differences(*solves, *fields(2), 0.6, beta)


def test_second_derivatives_of_a_solve_match_differences():
    def energy(initial, alpha):
        return jnp.sum(solve(initial, None, None, alpha, 0.0, 1, initial) ** 2)

    assert_gradients_match_differences(jax.grad(energy), quick_jit(jax.grad(energy)), *fields(1), 0.6)


def test_a_solve_works_in_forward_mode_and_under_vmap():
    fluid, batch = random_mask(), fields(2)

    def poisson(rhs):
        return solve(rhs, fluid, None, 1.0, 0.0, 3)

    expected = [loop_jacobi(rhs, fluid, None, 1.0, 0.0, 3, 0 * rhs) for rhs in batch]
    assert_close(quick_jit(jax.vmap(poisson))(batch), expected)
    assert_close(
        quick_jit(lambda x, t: jax.jvp(poisson, (x,), (t,)))(*batch), expected
    )  # the solve is linear


def test_the_gradient_of_a_solve_needs_no_memory_per_sweep():
    field = jax.ShapeDtypeStruct((16, 16, 16), jnp.float64)

    def scratch_bytes(iterations):
        def energy(rhs, initial, alpha, beta):
            return jnp.sum(solve(rhs, None, None, alpha, beta, iterations, initial) ** 2)

        program = quick_jit(jax.grad(energy, (0, 1, 2, 3))).lower(field, field, 1.0, 6.0).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert scratch_bytes(1000) == scratch_bytes(10) < 20 * 8 * field.size


def test_a_gpu_gets_the_plain_loop():
    gradient = jax.grad(lambda rhs: jnp.sum(solve(rhs, None, None, 1.0, 0.0, 6) ** 2))
    traced = quick_jit(gradient).trace(*fields(1))
    cpu, gpu = (traced.lower(lowering_platforms=(name,)).as_text() for name in ("cpu", "cuda"))
    for trick in ("optimization_barrier", "stablehlo.sort"):
        assert trick in cpu
        assert trick not in gpu


def test_the_cpu_loop_is_not_folded_into_one_single_threaded_kernel():
    field = jax.ShapeDtypeStruct((64, 64, 64), jnp.float32)
    assert "xla_cpu_small_call" not in jacobi.lower(field, None, None, 1.0, 0.0, 6).compile().as_text()
