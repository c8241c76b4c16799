"""Linear algebra on the last two axes, with NumPy's names. Other axes are batches.

Integers and half precision are worked out as float32, and give it.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.linalg import LinAlgError

from .core.context import context
from .core.dispatch import TensorLike, apply
from .core.dtypes import COMPLEX, DOUBLES, float32
from .kernels import decompositions as kernels
from .ops import arranging, reductions
from .ops.arguments import Axis, as_array, as_axes, as_flag, as_float, as_int, numpy_keywords, one_of, refuse
from .ops.arranging import matrix_transpose, moveaxis
from .ops.creation import asarray
from .ops.elementwise import where
from .ops.linalg import matmul, outer, tensordot, vecdot
from .tensors import Tensor

__all__ = [
    "LinAlgError",
    "solve",
    "solve_triangular",
    "inv",
    "det",
    "slogdet",
    "cholesky",
    "qr",
    "svd",
    "svdvals",
    "eigh",
    "eigvalsh",
    "eig",
    "eigvals",
    "pinv",
    "lstsq",
    "matrix_rank",
    "norm",
    "vector_norm",
    "matrix_norm",
    "matrix_exp",
    "matrix_power",
    "cross",
    "trace",
    "diagonal",
    "matmul",
    "matrix_transpose",
    "outer",
    "tensordot",
    "vecdot",
]


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LogDeterminant(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _inexact(x: TensorLike, *beside: Any) -> Tensor:
    array = asarray(as_array(x, beside))
    return array if array.dtype in DOUBLES | COMPLEX else array.to(float32)


def _matrices(name: str, x: TensorLike, *beside: Any, square: bool = False) -> Tensor:
    array = _inexact(x, *beside)
    if array.ndim < 2 or (square and array.shape[-1] != array.shape[-2]):
        raise ValueError(
            f"{name}: expected {'square ' * square}matrices on the last two axes, got shape {array.shape}."
        )
    return array


def _checked(message: str, result: Tensor, *operands: Tensor) -> Tensor:
    refuse(apply(kernels.has_failed, result, *operands), message, LinAlgError)
    return result


def _hermitian(name: str, x: TensorLike, triangle: str | None) -> Tensor:
    one_of(name, "UPLO", triangle, (None, "L", "U"))
    array = _matrices(name, x, square=True)
    if triangle is None:
        message = f'{name}: the matrix is not symmetric. To read one triangle alone, pass UPLO="L" or "U".'
        refuse(apply(kernels.is_lopsided, array), message, LinAlgError)
    return apply(kernels.hermitian, array, triangle=triangle)


def _columns(name: str, a: Tensor, b: Tensor) -> Tensor:
    columns = b[:, None] if b.ndim == 1 else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-2]:
        raise ValueError(
            f"{name}: a is {a.shape}, so b must be ({a.shape[-2]},) or (..., {a.shape[-2]}, k), got "
            f"{b.shape}. For a batch of vectors, write b[..., None]."
        )
    if a.ndim > 2 and b.shape == a.shape[:-1]:
        raise ValueError(
            f"{name}: b, {b.shape}, could be a vector for each matrix or one matrix for all. Write b[..., "
            "None] or b[None]."
        )
    return columns


def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """The x with a @ x == b, for one vector b or matrices (..., n, k). A singular a raises `LinAlgError`."""
    left, right = _matrices("solve", a, b, square=True), _inexact(b, a)
    x = apply(jnp.linalg.solve, left, _columns("solve", left, right))
    return _checked(
        "solve: the matrix is singular. See lstsq.", x[..., 0] if right.ndim == 1 else x, left, right
    )


def solve_triangular(a: TensorLike, b: TensorLike, *, lower: bool, unit_diagonal: bool = False) -> Tensor:
    """`solve` that reads one triangle of a. With `unit_diagonal`, its diagonal counts as ones."""
    name = "solve_triangular"
    left, right = _matrices(name, a, b, square=True), _inexact(b, a)
    x = apply(
        kernels.solve_triangular,
        left,
        _columns(name, left, right),
        lower=bool(lower),
        unit_diagonal=bool(unit_diagonal),
    )
    return x[..., 0] if right.ndim == 1 else x


def inv(x: TensorLike) -> Tensor:
    """The inverse. A singular matrix raises `LinAlgError`."""
    array = _matrices("inv", x, square=True)
    return _checked("inv: the matrix is singular. See pinv.", apply(jnp.linalg.inv, array), array)


def det(x: TensorLike) -> Tensor:
    """The determinant."""
    return apply(kernels.det, _matrices("det", x, square=True))


def slogdet(x: TensorLike) -> LogDeterminant:
    """(sign, logabsdet) of the determinant, which do not overflow where it would."""
    return LogDeterminant(*apply(kernels.slogdet, _matrices("slogdet", x, square=True)))


def cholesky(x: TensorLike, *, upper: bool = False, UPLO: str | None = None) -> Tensor:
    """The lower triangular L with L @ L.mT.conj() == x, or with `upper` that second factor.

    `LinAlgError` unless x is positive definite, and symmetric if no `UPLO` ("L" or "U") names a triangle.
    """
    array = _hermitian("cholesky", x, UPLO)
    message = "cholesky: the matrix is not positive definite. Add a small multiple of vb.eye, or use float64."
    return _checked(message, apply(jnp.linalg.cholesky, array, upper=bool(upper)), array)


def qr(x: TensorLike, mode: str = "reduced") -> QR:
    """(Q, R), with orthonormal columns and an upper triangle. With "complete", Q is square.

    The gradient needs independent columns, and none passes through those that "complete" adds.
    """
    one_of("qr", "mode", mode, ("reduced", "complete"))
    return QR(*apply(kernels.qr, _matrices("qr", x), complete=mode == "complete"))


def svdvals(x: TensorLike) -> Tensor:
    """The singular values, largest first."""
    return apply(jnp.linalg.svdvals, _matrices("svdvals", x))


def svd(x: TensorLike, full_matrices: bool = True) -> SVD:
    """(U, S, Vh), with x == (U * S[..., None, :]) @ Vh if `full_matrices` is False.

    The gradient of U and Vh needs distinct singular values, and none passes through the vectors that make
    them square.
    """
    array = _matrices("svd", x)
    # Two ops, so that a loss of the values alone has a gradient even where some are equal.
    left, right = apply(kernels.singular_vectors, array, full=as_flag("svd", "full_matrices", full_matrices))
    return SVD(left, svdvals(array), right)


def eigvalsh(x: TensorLike, UPLO: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
    return apply(jnp.linalg.eigvalsh, _hermitian("eigvalsh", x, UPLO))


def eigh(x: TensorLike, UPLO: str | None = None) -> Eigen:
    """(eigenvalues, eigenvectors in columns) of a symmetric or Hermitian matrix, smallest first.

    Any other raises, unless `UPLO` ("L" or "U") names the triangle to read. The gradient of the vectors needs
    distinct eigenvalues.
    """
    array = _hermitian("eigh", x, UPLO)
    return Eigen(apply(jnp.linalg.eigvalsh, array), apply(kernels.eigenvectors, array))  # as in `svd`


def eigvals(x: TensorLike) -> Tensor:
    """The complex eigenvalues of any square matrix. They have a first derivative only."""
    return apply(jnp.linalg.eigvals, _matrices("eigvals", x, square=True))


def eig(x: TensorLike) -> Eigen:
    """Complex (eigenvalues, eigenvectors in columns) of any square matrix.

    It has no gradient; see `eigvals`.
    """
    array = _matrices("eig", x, square=True)
    if context.grad and array.requires_grad:
        raise RuntimeError("eig has no gradient. Write eigvals or eigh, or detach() the matrix.")
    return Eigen(*apply(kernels.eig, array))


def _cutoff(name: str, x: Tensor, rtol: float | None) -> float:
    if rtol is None:
        return max(x.shape[-2:]) * float(np.finfo(x.dtype).eps)
    return as_float(name, "rtol", rtol, within=(0, math.inf))


def pinv(x: TensorLike, rtol: float | None = None) -> Tensor:
    """The pseudo-inverse.

    Singular values up to `rtol` times the largest count as 0; by default size * eps.
    """
    array = _matrices("pinv", x)
    return apply(jnp.linalg.pinv, array, rtol=_cutoff("pinv", array, rtol))


def matrix_rank(x: TensorLike, *, rtol: float | None = None) -> Tensor:
    """How many singular values do not count as 0. `rtol` is as in `pinv`."""
    array = _matrices("matrix_rank", x)
    refuse(~array.isfinite(), "matrix_rank: the matrix holds a NaN or an infinity.", LinAlgError)
    return _rank(svdvals(array), _cutoff("matrix_rank", array, rtol))


def _rank(values: Tensor, cutoff: float) -> Tensor:
    return (values > cutoff * values[..., :1]).sum(-1)


def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> LeastSquares:
    """(solution, residuals, rank, singular_values): the shortest x that brings a @ x nearest to b.

    The residuals are each column's squared error, whatever the rank. `rcond` is the `rtol` of `pinv`.
    """
    left, right = _matrices("lstsq", a, b), _inexact(b, a)
    columns, cutoff, values = _columns("lstsq", left, right), _cutoff("lstsq", left, rcond), svdvals(left)
    x = apply(jnp.matmul, pinv(left, cutoff), columns)  # not `@`, which `vb.autocast` would round
    residuals = abs(apply(jnp.matmul, left, x) - columns).square().sum(-2)
    return LeastSquares(x[..., 0] if right.ndim == 1 else x, residuals, _rank(values, cutoff), values)


def matrix_exp(x: TensorLike) -> Tensor:
    """The matrix exponential."""
    return apply(kernels.matrix_exp, _matrices("matrix_exp", x, square=True))


def matrix_power(x: TensorLike, n: int) -> Tensor:
    """x multiplied by itself n times. A negative n inverts it first. Integers stay integers."""
    array, n = _matrices("matrix_power", x, square=True), as_int("matrix_power", "n", n)
    return apply(jnp.linalg.matrix_power, inv(array) if n < 0 else x, n=abs(n))


@numpy_keywords
def vector_norm(x: TensorLike, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over the axes. 0 counts what is not 0; inf and -inf give the extremes."""
    if not isinstance(ord, int | float) or math.isnan(ord):
        raise ValueError(f"vector_norm: ord must be a number, got {ord!r}.")
    if ord >= 1:
        return reductions.norm(x, ord, axis, keepdims)
    sizes = abs(_inexact(x))
    if ord == -math.inf:
        return sizes.min(axis, keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, keepdims, dtype=sizes.dtype)
    zeros = sizes == 0  # which get no gradient, and for a negative order make the norm 0
    total = where(zeros, 0, where(zeros, 1, sizes) ** ord).sum(axis, keepdims)
    is_zero = zeros.any(axis, keepdims) if ord < 0 else total == 0
    return where(is_zero, 0, where(is_zero, 1, total) ** (1 / ord))


@numpy_keywords
def matrix_norm(x: TensorLike, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The Frobenius norm, or with "nuc" the sum of the singular values.

    A number gives the largest column sum (1), singular value (2) or row sum (inf), or if negative the
    smallest.
    """
    one_of("matrix_norm", "ord", ord, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    array = _matrices("matrix_norm", x)
    if isinstance(ord, str):
        size = array.norm(axis=(-2, -1)) if ord == "fro" else svdvals(array).sum(-1)
    else:
        sizes = svdvals(array) if abs(ord) == 2 else abs(array).sum(-2 if abs(ord) == 1 else -1)
        size = sizes.max(-1) if ord > 0 else sizes.min(-1)
    return size[..., None, None] if keepdims else size


@numpy_keywords
def norm(x: TensorLike, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one axis and `matrix_norm` over two. Without `ord`, the 2-norm of all the values."""
    axes = as_axes("norm", axis, shape := as_array(x).shape)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(
            f"norm: ord={ord!r} needs one axis or two, got {axes} of shape {shape}. See vector_norm."
        )
    size = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return size.expand_dims(axes) if keepdims else size


@numpy_keywords
def cross(a: TensorLike, b: TensorLike, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of length 3 along an axis."""
    return apply(jnp.linalg.cross, a, b, axis=as_int("cross", "axis", axis))  # type: ignore[no-any-return]


def diagonal(x: TensorLike, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix."""
    return arranging.diagonal(x, offset, -2, -1)


def trace(x: TensorLike, *, offset: int = 0) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return diagonal(x, offset=offset).sum(-1)
