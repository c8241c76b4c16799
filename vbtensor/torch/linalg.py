"""`torch.linalg`."""

from __future__ import annotations

import functools
import math
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ._core import dtypes
from ._core.calls import Dims, lifted, native, number, public, same_dtype
from ._core.dtypes import held_as
from ._core.missing import missing_in, unsupported
from ._core.state import wrap
from ._ops import products, reductions, views

if TYPE_CHECKING:
    from ._tensor import Tensor
else:
    __getattr__ = missing_in(__name__)

_Eigen = namedtuple("_Eigen", "eigenvalues eigenvectors")
_Logarithm = namedtuple("_Logarithm", "sign logabsdet")
_QR = namedtuple("_QR", "Q R")
_SVD = namedtuple("_SVD", "U S Vh")
_Cholesky = namedtuple("_Cholesky", "L info")
_Fit = namedtuple("_Fit", "solution residuals rank singular_values")


class LinAlgError(RuntimeError):
    """A matrix is singular, or not positive definite."""


def _run(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    try:
        return lifted(function, *args, **options)
    except vb.linalg.LinAlgError as error:
        raise LinAlgError(*error.args) from None


def _of_matrices(function: Callable[..., Any]) -> Callable[[Tensor], Tensor]:
    def run(A: Tensor) -> Tensor:
        return _run(function, A)  # type: ignore[no-any-return]

    run.__name__ = function.__name__
    return public(run)


det, inv = _of_matrices(vb.linalg.det), _of_matrices(vb.linalg.inv)
eigvals, svdvals = _of_matrices(vb.linalg.eigvals), _of_matrices(vb.linalg.svdvals)
matrix_exp = _of_matrices(vb.linalg.matrix_exp)
matmul, vector_norm = products.matmul, public(reductions._vector_norm)


@public
def slogdet(A: Tensor) -> _Logarithm:
    return _Logarithm(*_run(vb.linalg.slogdet, A))


def _symmetric(A: Tensor, triangle: str) -> vb.Tensor:
    """Only one triangle is read, and yet the gradient is symmetric."""
    x = A._native()
    if not x.requires_grad:
        return x
    half = (x + x.mT.conj()) / 2
    side = vb.tril if triangle == "L" else vb.triu
    return x.detach() + side(half - half.detach())


@public
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    triangle = "U" if upper else "L"
    return _run(vb.linalg.cholesky, _symmetric(A, triangle), upper=upper, UPLO=triangle)  # type: ignore[no-any-return]


@public
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> _Cholesky:
    try:
        return _Cholesky(cholesky(A, upper=upper), wrap(vb.zeros(A.shape[:-2], dtype=vb.int32)))
    except LinAlgError:
        if check_errors:
            raise
        raise unsupported("linalg.cholesky_ex of a matrix that is not positive definite") from None


@public
def eigh(A: Tensor, UPLO: str = "L") -> _Eigen:
    return _Eigen(*_run(vb.linalg.eigh, _symmetric(A, UPLO.upper()), UPLO.upper()))


@public
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    return _run(vb.linalg.eigvalsh, _symmetric(A, UPLO.upper()), UPLO.upper())  # type: ignore[no-any-return]


@public
def eig(A: Tensor) -> _Eigen:
    if A.requires_grad and vb.is_grad_enabled():
        raise unsupported("the gradient of linalg.eig", "Use eigvals or eigh, or detach() the matrix.")
    return _Eigen(*_run(vb.linalg.eig, A))


@public
def qr(A: Tensor, mode: str = "reduced") -> _QR:
    q, r = _run(vb.linalg.qr, A, "reduced" if mode == "r" else mode)
    return _QR(q.new_empty(0) if mode == "r" else q, r)


@public
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> _SVD:
    return _SVD(*_run(vb.linalg.svd, A, full_matrices))


def _for_columns(solver: Callable[[Tensor, Tensor], Any], A: Tensor, B: Tensor) -> Any:
    """B holds vectors if its shape is that of A's rows, and else matrices."""
    same_dtype("linalg.solve", A, B)
    is_vector = B.ndim == 1 or B.shape == A.shape[:-1]
    B = B.unsqueeze(-1) if is_vector else B
    batch = views.broadcast_shapes(A.shape[:-2], B.shape[:-2])
    found = solver(A.expand(*batch, -1, -1), B.expand(*batch, -1, -1))
    return found.squeeze(-1) if is_vector else found


@public
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    if not left:
        return solve(A.mT, B.mT[(None,) * (A.ndim - B.ndim)]).mT
    return _for_columns(functools.partial(_run, vb.linalg.solve), A, B)  # type: ignore[no-any-return]


@public
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    solver = functools.partial(_run, vb.linalg.solve_triangular, lower=not upper, unit_diagonal=unitriangular)
    return _for_columns(solver, A, B[(None,) * (A.ndim - B.ndim)])  # type: ignore[no-any-return]


def _relative(name: str, atol: Any, rtol: Any) -> Any:
    if atol is not None and number(atol) != 0:
        raise unsupported(f"linalg.{name} with atol")
    return number(rtol)


def _hermitian(A: Tensor) -> Tensor:
    return A.tril() + A.tril(-1).mH


@public
def pinv(
    A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    if hermitian and A.requires_grad:
        raise unsupported("the gradient of linalg.pinv with hermitian=True")
    return _run(  # type: ignore[no-any-return]
        vb.linalg.pinv,
        _hermitian(A) if hermitian else A,
        _relative("pinv", atol, rtol if rcond is None else rcond),
    )


@public
def matrix_rank(
    A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    values = svdvals((_hermitian(A) if hermitian else A).detach())
    atol = values.new_tensor(0.0) + next(x for x in (tol, atol, 0) if x is not None)
    rtol = (
        (atol <= 0) * values.new_tensor(dtypes.finfo(values.dtype).eps * max(A.shape[-2:]))
        if rtol is None
        else rtol
    )
    return (values > atol[..., None].maximum((rtol + 0 * atol)[..., None] * values[..., :1])).sum(-1)  # type: ignore[no-any-return]


@public
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> _Fit:
    if driver not in (None, "gelsy"):
        raise unsupported(f"linalg.lstsq with driver={driver!r}")
    solution = _for_columns(lambda a, b: pinv(a, rcond) @ b, A, B)
    return _Fit(solution, solution.real.flatten()[:0], matrix_rank(A, rtol=rcond), A.real.new_empty(0))


@public
def matrix_power(A: Tensor, n: int) -> Tensor:
    return _run(vb.linalg.matrix_power, A, n)  # type: ignore[no-any-return]


@public
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    return functools.reduce(matmul, tensors)


@public
def matrix_norm(
    A: Tensor,
    ord: Any = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    return _run(vb.linalg.norm, native(A, held_as(dtype)), ord, tuple(dim), keepdim)  # type: ignore[no-any-return]


@public
def norm(
    A: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    axes = range(A.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    if ord is not None and len(axes) == 2:
        return matrix_norm(A, ord, axes, keepdim, dtype=dtype)
    if ord is not None and len(axes) > 2:
        raise RuntimeError(f"linalg.norm with an order takes one or two dimensions, got {len(axes)}.")
    return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@public
def cond(A: Tensor, p: Any = None) -> Tensor:
    if p not in (None, 2, -2):
        return matrix_norm(A, p) * matrix_norm(inv(A), p)
    values = svdvals(A)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@public
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return products.cross(input, other, dim)


@public
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return views.diagonal(A, offset, dim1, dim2)


@public
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return (x.conj() * y).sum(dim)


@public
def vander(x: Tensor, N: int | None = None) -> Tensor:
    x = views.atleast_1d(x)
    return wrap(vb.stack([(x**power)._native() for power in range(x.shape[-1] if N is None else N)], -1))


@public
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    return inv(A.reshape(math.prod(A.shape[:ind]), math.prod(A.shape[ind:]))).reshape(
        A.shape[ind:] + A.shape[:ind]
    )


@public
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    A = A.movedim(tuple(dims), tuple(range(-len(dims), 0))) if dims else A
    return solve(A.reshape(B.numel(), B.numel()), B.flatten()).reshape(A.shape[B.ndim :])
