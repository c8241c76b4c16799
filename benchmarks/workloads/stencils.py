"""A masked Jacobi solve: its speed beside Numba's, and how its cost grows with the grid."""

import jax
import jax.numpy as jnp
import numpy as np

import vbtensor as vb
from benchmarks import Case, Figure, jax_step, median_seconds, vbtensor_step, workload

SWEEPS = 30


def poisson_problem(nx):
    """A random right-hand side on (nx, 128, 128) cells, a mask with a ball cut out, and its counts."""
    rhs = np.random.default_rng(0).standard_normal((nx, 128, 128), dtype=np.float32)
    x, y, z = np.ogrid[:nx, :128, :128]
    mask = (x - nx // 2) ** 2 + (y - 64) ** 2 + (z - 64) ** 2 > 24**2
    n_fluid = sum(np.roll(mask, shift, axis).astype(np.uint8) for shift in (-1, 1) for axis in range(3))
    return rhs, mask, n_fluid


def in_vbtensor(rhs, mask, n_fluid):
    @vb.jit
    def solve(rhs, mask, n_fluid, alpha, beta):
        return vb.jacobi_stencil7(rhs, mask, n_fluid, alpha, beta, SWEEPS)

    return vbtensor_step(solve, vb.tensor(rhs), vb.tensor(mask), vb.tensor(n_fluid), 1.0, 0.0)


def in_numba(rhs, mask, n_fluid):
    """Flat planes and one byte per cell: Numba vectorises this form, and not three nested loops."""
    import numba

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def sweep(x, out, rhs, divisors, alpha, plane, row):
        for i in numba.prange(1, x.size // plane - 1):
            start, stop = i * plane, (i + 1) * plane
            west, east = x[start - plane : start], x[stop : stop + plane]
            south, north = x[start - row : stop - row], x[start + row : stop + row]
            down, up = x[start - 1 : stop - 1], x[start + 1 : stop + 1]
            old, new, b, d = x[start:stop], out[start:stop], rhs[start:stop], divisors[start:stop]
            for k in range(plane):
                total = west[k] + east[k] + south[k] + north[k] + down[k] + up[k]
                swept, kept = (alpha * total + b[k]) / np.float32(d[k]), old[k]
                new[k] = swept if d[k] > 0 else kept

    @numba.njit(parallel=True)
    def divisors_of(mask, n_fluid):
        divisors = np.zeros(mask.shape, np.uint8)
        for i in numba.prange(1, mask.shape[0] - 1):
            for j in range(1, mask.shape[1] - 1):
                fluid, count, out = mask[i, j, 1:-1], n_fluid[i, j, 1:-1], divisors[i, j, 1:-1]
                for k in range(out.size):
                    out[k] = fluid[k] * max(count[k], np.uint8(1))
        return divisors

    def solve():
        divisors = divisors_of(mask, n_fluid).ravel()
        x, out = np.zeros(rhs.size, np.float32), np.zeros(rhs.size, np.float32)
        for _ in range(SWEEPS):
            sweep(x, out, rhs.ravel(), divisors, np.float32(1), rhs[0].size, rhs.shape[2])
            x, out = out, x
        return x.reshape(rhs.shape)

    return solve


def in_plain_jax(rhs, mask, n_fluid):
    inner = (slice(1, -1),) * 3

    @jax.jit
    def solve(_, rhs, mask, n_fluid):
        def sweep(_, x):
            total = sum(x[(*inner[:i], s, *inner[i + 1 :])] for i in range(3) for s in np.s_[:-2, 2:])
            return jnp.pad(
                jnp.where(mask[inner], (total + rhs[inner]) / jnp.maximum(n_fluid[inner], 1), 0), 1
            )

        return None, jax.lax.fori_loop(0, SWEEPS, sweep, jnp.zeros_like(rhs))

    return jax_step(solve, None, jnp.array(rhs), jnp.array(mask), jnp.array(n_fluid))


@workload
def jacobi():
    """30 Jacobi sweeps on a masked 128 x 128 x 128 grid."""
    problem = poisson_problem(128)
    contenders = {
        "vbtensor": lambda: in_vbtensor(*problem),
        "Numba": lambda: in_numba(*problem),
        "plain JAX": lambda: in_plain_jax(*problem),
    }
    yield Case(contenders, {"Numba": 1.5}, tolerance=1e-5, checked_calls=1)


@workload
def jacobi_growth():
    """The Jacobi solve on 84 million cells, against 8.4 million."""
    # One field of the smaller grid fills a 32 MB cache. Grids below that are up to twice as fast per cell,
    # so a ratio to one of them would show the size of the cache and not the growth of the work.
    small, large = (in_vbtensor(*poisson_problem(nx)) for nx in (512, 5120))
    small_time, large_time = median_seconds(small, large, rounds=3)
    yield Figure("time at ten times the cells", large_time / small_time, "x", at_most=12)
    yield Figure("memory at ten times the cells", large.peak_bytes() / small.peak_bytes(), "x", at_most=10.5)
