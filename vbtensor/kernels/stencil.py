"""Seven-point stencils and semi-Lagrangian advection on (nx, ny, nz) grids with solid cells.

`mask` (0 is solid) and `n_fluid` have the field's shape, are flat or are None.
Solid cells are dropped by selection, never by multiplying with the mask, so a NaN in one goes nowhere.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import ad
from jax.typing import ArrayLike

from . import native
from .tuned import Form, Tuned


def apply_mask(field: Array, mask: Array | None) -> Array:
    """`field` with its solid cells set to 0."""
    if mask is None:
        return field
    return jnp.where(mask.reshape(field.shape) != 0, field, jnp.zeros_like(field))


def laplacian7(src: Array, mask: Array | None = None, n_fluid: Array | None = None) -> Array:
    """Sum of fluid neighbours - n_fluid * centre in the interior fluid cells, and 0 elsewhere."""
    if min(src.shape) < 3:
        return jnp.zeros_like(src)
    x = apply_mask(_widened(src), mask)
    result = _neighbour_sum(x) - _count(x, mask, n_fluid).astype(x.dtype) * x
    return jnp.where(_interior_fluid(x.shape, mask), result, 0).astype(src.dtype)


def jacobi_stencil7(
    rhs: Array,
    mask: Array | None,
    n_fluid: Array | None,
    alpha: ArrayLike,
    beta: ArrayLike,
    initial: Array | None = None,
    *,
    iterations: int,
) -> Array:
    """Sweeps of x = (alpha * sum of fluid neighbours + rhs) / d over the interior fluid cells.

    d is `beta` if that is positive, and otherwise n_fluid, or 1 where that is 0.
    """
    b = _widened(rhs)
    x = jnp.zeros_like(b) if initial is None else apply_mask(initial.astype(b.dtype), mask)
    if iterations > 0 and min(b.shape) >= 3:
        # Solid cells hold 0 from here on, so a sweep needs no mask for its neighbours. All else it needs
        # is one number per cell: the count to divide by, or 0 for a cell that keeps its value.
        count = _count(b, mask, n_fluid)
        cells = jnp.where(_interior_fluid(b.shape, mask), jnp.where(count == 0, 1, count), 0)
        scalars = jnp.asarray(alpha, b.dtype), jnp.asarray(beta, b.dtype)
        x = _solve(x, b, cells, *scalars, iterations=iterations)
    return x.astype(rhs.dtype)


def advect_trilinear(
    src: Array, u: Array, v: Array, w: Array, dt: ArrayLike, mask: Array | None = None
) -> Array:
    """`src` sampled at (i - dt*u, j - dt*v, k - dt*w), each coordinate clamped to [0.5, n - 1.5]."""
    if src.size == 0:
        return src
    flat, (_, ny, nz) = _widened(src).reshape(-1), src.shape
    step = jnp.asarray(dt, flat.dtype)
    (i0, i1, fi), (j0, j1, fj), (k0, k1, fk) = (
        _bracket(apply_mask(-step * apply_mask(velocity.astype(flat.dtype), mask), mask), axis)
        for axis, velocity in enumerate((u, v, w))
    )

    def corner(i: Array, j: Array, k: Array) -> Array:
        # One flat index, not three, halves the memory that the gradient needs.
        return flat.at[(i * ny + j) * nz + k].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def line(i: Array, j: Array) -> Array:
        return (1 - fk) * corner(i, j, k0) + fk * corner(i, j, k1)

    def plane(i: Array) -> Array:
        return (1 - fj) * line(i, j0) + fj * line(i, j1)

    return apply_mask((1 - fi) * plane(i0) + fi * plane(i1), mask).astype(src.dtype)


def _bracket(shift: Array, axis: int) -> tuple[Array, Array, Array]:
    """The cells on either side of each cell's index + `shift` along `axis`, and the upper one's weight."""
    n = shift.shape[axis]
    index = lax.broadcasted_iota(jnp.int32, shift.shape, axis)
    # Working on the shift, not on the position, keeps a small step exact far from the origin.
    low, high = 0.5 - index.astype(shift.dtype), (n - 1 - index).astype(shift.dtype) - 0.5
    shift = jnp.where(shift < low, low, jnp.where(shift > high, high, shift))
    whole = jnp.floor(shift)
    below = index + whole.astype(jnp.int32)
    return jnp.clip(below, 0, n - 1), jnp.clip(below + 1, 0, n - 1), shift - whole


def _widened(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _interior_fluid(shape: tuple[int, ...], mask: Array | None) -> Array:
    i, j, k = ((jnp.arange(n) > 0) & (jnp.arange(n) < n - 1) for n in shape)
    return apply_mask(i[:, None, None] & j[:, None] & k, mask)


def _count(field: Array, mask: Array | None, n_fluid: Array | None) -> Array:
    """How many fluid neighbours each interior cell has: bytes, unless the caller's counts might not fit."""
    if n_fluid is not None:
        count = lax.stop_gradient(n_fluid).reshape(field.shape)
        return count if count.dtype == jnp.uint8 else count.astype(field.dtype)
    if mask is None:
        return jnp.full((), 6, jnp.uint8)
    return _neighbour_sum((mask.reshape(field.shape) != 0).astype(jnp.uint8))


def _inner_sum(planes: Array, nz: int) -> Array:
    """Neighbour sums for all but the first and last of (nx, ny * nz) planes.

    Shifted slices of the flat field make one long vector loop, where 3-D slices make one short loop per
    row. The price is that a shell cell gets a cell of the opposite shell for a neighbour.
    """
    flat, size = planes.reshape(-1), planes.shape[1]
    a, b, c, d, e, f = (flat[size + o : flat.size - size + o] for o in (-size, size, -nz, nz, -1, 1))
    return (a + b + c + d + e + f).reshape(-1, size)


def _neighbour_sum(x: Array) -> Array:
    """Neighbour sums that are right in the interior, and everywhere if the shell of `x` is 0."""
    planes = x.reshape(x.shape[0], -1)
    blank = jnp.zeros_like(planes[:1])
    return _inner_sum(jnp.concatenate([blank, planes, blank]), x.shape[2]).reshape(x.shape)


def _divisor(cells: Array, beta: Array) -> Array:
    return jnp.where(beta > 0, beta, jnp.where(cells == 0, 1, cells).astype(beta.dtype))


_Sweep = Callable[[Array, Array], Array]


def _plain_loop(sweep: _Sweep, iterations: int, x: Array, cells: Array) -> Array:
    result: Array = lax.fori_loop(0, iterations, lambda _, x: sweep(x, cells), x)
    return result


def _cpu_loop(sweep: _Sweep, iterations: int, x: Array, cells: Array) -> Array:
    """The same loop, arranged so that a sweep is one threaded pass that moves 13 bytes per float32 cell."""
    pairs = iterations // 2

    def once(x: Array) -> Array:
        # Without the barrier XLA splits the sweep into several passes, and widens `cells` before the loop.
        return sweep(*lax.optimization_barrier((x, cells)))

    def unfinished(state: tuple[Array, Array]) -> Array:
        # This is state[0] < pairs. jax 0.12 runs a loop on one thread if it is all elementwise.
        return jnp.sort(jnp.stack([state[0], jnp.int32(pairs)]))[0] < pairs

    # Two sweeps a turn end in the buffer that they began in, which saves the loop a copy.
    _, x = lax.while_loop(unfinished, lambda state: (state[0] + 1, once(once(state[1]))), (jnp.int32(0), x))
    return once(x) if iterations % 2 else x


def _sweeps(
    loop: Callable[[_Sweep, int, Array, Array], Array],
    start: Array,
    rhs: Array,
    cells: Array,
    alpha: Array,
    beta: Array,
    iterations: int,
) -> Array:
    nx, _, nz = start.shape

    def sweep(x: Array, cells: Array) -> Array:
        new = (alpha * _inner_sum(x, nz) + rhs.reshape(nx, -1)[1:-1]) / _divisor(cells[1:-1], beta)
        # XLA vectorises a concatenation of planes, but neither a pad nor a slice update.
        return jnp.concatenate([x[:1], jnp.where(cells[1:-1] != 0, new, x[1:-1]), x[-1:]])

    return loop(sweep, iterations, start.reshape(nx, -1), cells.reshape(nx, -1)).reshape(start.shape)


def _suits_cpp(start: Array, rhs: Array, cells: Array, *_: Array, iterations: int) -> bool:
    """A few sweeps to a pass need a band of some dozen rows in the cache."""
    return cells.dtype == jnp.uint8 and start.size >= 2**15 and start.shape[2] <= 2048


def _in_cpp(*operands: Array, iterations: int) -> Array:
    field: Array = native.call("jacobi", "jacobi", operands[:1] * 2, *operands, sweeps=iterations)[0]
    return field


def _tangent_of_scalar(position: int, tangent: Array, *inputs: Array, iterations: int) -> Array:
    """For `alpha` or `beta`: one run of the loop in forward mode gives the slope of every cell."""
    start, rhs, cells, *scalars = inputs

    def solve(scalar: Array) -> Array:
        alpha, beta = (scalar if i == position else other for i, other in enumerate(scalars))
        return _sweeps(_plain_loop, start, jnp.where(cells != 0, rhs, 0), cells, alpha, beta, iterations)

    _, slope = jax.jvp(solve, (scalars[position],), (jnp.ones_like(scalars[position]),))
    return jnp.where(cells != 0, slope * tangent, 0)


def _transpose(
    grad: Array, start: Array, rhs: Array, *rest: Array, iterations: int
) -> dict[int, Array | None]:
    """The solve is linear in its two fields, and its adjoint is more sweeps: no iterate is stored."""
    cells, alpha, beta = rest
    zeros = jnp.zeros_like(grad)
    # With N the neighbour sum and D the divisors, rhs goes through the sum of (alpha N / D)^k / D over the
    # sweeps. That matrix is symmetric, so the solve is its own adjoint.
    d_rhs = _solve(zeros, grad, *rest, iterations=iterations)
    d_start = None
    if ad.is_undefined_primal(start):
        # The start of a swept cell is read by the first sweep alone, that of any other cell by every sweep.
        first = jnp.where(cells != 0, grad / _divisor(cells, beta), 0)
        if iterations > 1:
            first = _solve(first, zeros, *rest, iterations=iterations - 1)
        d_start = jnp.where(cells != 0, alpha * _neighbour_sum(first), grad + alpha * _neighbour_sum(d_rhs))
    return {0: d_start, 1: d_rhs}


# Operands: start, rhs, cells, alpha, beta.
_solve = Tuned(
    "jacobi_stencil7",
    partial(_sweeps, _plain_loop),
    Form("cpu", _in_cpp, _suits_cpp, "jacobi"),
    Form("cpu", partial(_sweeps, _cpu_loop)),
)
_solve.terms(
    lambda tangent, start, rhs, *rest, **options: _solve(tangent, jnp.zeros_like(rhs), *rest, **options),
    lambda tangent, start, rhs, *rest, **options: _solve(jnp.zeros_like(rhs), tangent, *rest, **options),
    None,
    partial(_tangent_of_scalar, 0),
    partial(_tangent_of_scalar, 1),
    transpose=_transpose,
)
