"""The older names for `torch.linalg`."""

from __future__ import annotations

import math
from collections import namedtuple
from typing import TYPE_CHECKING

from . import linalg
from ._core.calls import public

if TYPE_CHECKING:
    from ._tensor import Tensor

__all__ = [
    "cholesky", "cholesky_solve", "det", "inverse", "logdet", "matrix_exp", "matrix_power", "pinverse", "qr",
    "slogdet", "svd",
]  # fmt: skip

_SVD = namedtuple("_SVD", "U S V")
det, slogdet, inverse = linalg.det, linalg.slogdet, linalg.inv
matrix_exp, matrix_power = linalg.matrix_exp, linalg.matrix_power


@public
def logdet(input: Tensor) -> Tensor:
    sign, logarithm = linalg.slogdet(input)
    return logarithm + (  # type: ignore[no-any-return]
        sign.log() if sign.is_complex() else sign.detach().clamp(max=0).masked_fill(sign < 0, math.nan)
    )


@public
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return linalg.cholesky(input, upper=upper)


@public
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    lower = input2.mH if upper else input2
    if lower.requires_grad:  # the other triangle is not read, and yet has a gradient
        lower = lower.detach().tril() + (lower - lower.detach())
        return linalg.solve(lower @ lower.mH, input[(None,) * (lower.ndim - input.ndim)])
    return linalg.solve_triangular(lower.mH, linalg.solve_triangular(lower, input, upper=False), upper=True)


@public
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return linalg.pinv(input, rcond)


@public
def qr(input: Tensor, some: bool = True) -> linalg._QR:
    return linalg.qr(input, "reduced" if some else "complete")


@public
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> _SVD:
    if not compute_uv:
        u, v = (input.new_zeros(*input.shape[:-2], side, side) for side in input.shape[-2:])
        return _SVD(u, linalg.svdvals(input), v)
    u, values, vh = linalg.svd(input, not some)
    return _SVD(u, values, vh.mH)
