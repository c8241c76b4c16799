"""Decompositions and solvers, on the last two axes. JAX has them for 32 and 64 bits."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core.op import takes_complex
from .scaling import unit_of


@takes_complex
def hermitian(x: Array, *, triangle: str | None) -> Array:
    """From one triangle, or the mean of both."""
    if triangle is None:
        return (x + x.mT.conj()) / 2
    half = jnp.tril(x, -1) if triangle == "L" else jnp.triu(x, 1)
    return half + half.mT.conj() + jnp.where(np.eye(x.shape[-1], dtype=bool), x.real, 0)


@takes_complex
def is_lopsided(x: Array) -> Array:
    """Whether the triangles differ by more than rounding could explain."""
    largest = partial(jnp.max, axis=(-2, -1), initial=0)
    return largest(jnp.abs(x - x.mT.conj())) > 2e-2 * largest(jnp.abs(x))


@takes_complex
def has_failed(result: Array, *operands: Array) -> Array:
    """LAPACK's failures reach us as NaN or infinity. Those that came in with an operand just pass through."""
    return reduce(jnp.logical_and, (jnp.isfinite(x).all() for x in operands), ~jnp.isfinite(result).all())


def _completed(basis: Array) -> Array:
    """Further orthonormal columns, up to a square. They are not unique, and have no gradient."""
    rows, columns = basis.shape[-2:]
    if rows == columns:
        return basis
    return jnp.concatenate([basis, jnp.linalg.qr(lax.stop_gradient(basis), "complete")[0][..., columns:]], -1)


@takes_complex
def singular_vectors(x: Array, *, full: bool) -> tuple[Array, Array]:
    left, _, right = jnp.linalg.svd(x, full_matrices=False)
    return (_completed(left), _completed(right.mT).mT) if full else (left, right)


@takes_complex
def qr(x: Array, *, complete: bool) -> tuple[Array, Array]:
    rows, columns = x.shape[-2:]
    if rows < columns:  # JAX has no derivative for a wide matrix
        q, r = jnp.linalg.qr(x[..., :rows])
        return q, jnp.concatenate([r, q.mT.conj() @ x[..., rows:]], -1)
    q, r = jnp.linalg.qr(x)
    return (
        (_completed(q), jnp.pad(r, [(0, 0)] * (x.ndim - 2) + [(0, rows - columns), (0, 0)]))
        if complete
        else (q, r)
    )


@takes_complex
def eigenvectors(x: Array) -> Array:
    return jnp.linalg.eigh(x).eigenvectors  # type: ignore[no-any-return]


@takes_complex
def eig(x: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eig(x)
    return values, vectors


@takes_complex
def det(x: Array) -> Array:
    """JAX multiplies a small matrix out, and its products may overflow where their sum would not."""
    if not x.size:
        return x.prod((-2, -1))
    value, (sign, logarithm) = jnp.linalg.det(x), slogdet(lax.stop_gradient(x))
    return value if x.shape[-1] > 3 else jnp.where(jnp.isfinite(value), value, sign * jnp.exp(logarithm))


@takes_complex
def slogdet(x: Array) -> tuple[Array, Array]:
    """Each row in a unit of its own, since JAX takes the logarithm of a small matrix's products."""
    if not x.size:
        return x.prod((-2, -1)), x.real.sum((-2, -1))
    units = unit_of(jnp.abs(x), (x.ndim - 1,))
    sign, logarithm = jnp.linalg.slogdet(x * (1 / units))
    return sign, logarithm + jnp.log(units).sum((-2, -1))


@takes_complex
def solve_triangular(a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
    batch, dtype = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2]), jnp.result_type(a, b)
    a, b = (jnp.broadcast_to(x, batch + x.shape[-2:]).astype(dtype) for x in (a, b))
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower, unit_diagonal=unit_diagonal)


@takes_complex
def matrix_exp(x: Array) -> Array:
    exponential: Array = jax.scipy.linalg.expm(x, max_squarings=48)  # beyond its limit JAX gives NaN
    return exponential
