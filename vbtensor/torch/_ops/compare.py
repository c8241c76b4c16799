"""Comparing, and choosing by a mask."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ...core.dtypes import COMPLEX
from .._core import dtypes
from .._core.calls import (
    Operand,
    alike,
    as_tensor,
    lifted,
    like,
    native,
    operand,
    pointwise,
    public,
    result_dtype,
    same_dtype,
    spread,
)
from .._core.state import State
from .pointwise import _of_one, _of_two

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "allclose", "eq", "equal", "ge", "greater", "greater_equal", "gt", "isclose", "isfinite", "isin", "isinf",
    "isnan", "isneginf", "isposinf", "isreal", "le", "less", "less_equal", "logical_and", "logical_not",
    "logical_or", "logical_xor", "lt", "masked_fill", "ne", "not_equal", "result_type", "signbit", "where",
]  # fmt: skip

eq = _of_two("eq", vb.equal)
ne = not_equal = _of_two("ne", vb.not_equal)
lt = less = _of_two("lt", vb.less)
le = less_equal = _of_two("le", vb.less_equal)
gt = greater = _of_two("gt", vb.greater)
ge = greater_equal = _of_two("ge", vb.greater_equal)
logical_and = _of_two("logical_and", vb.logical_and)
logical_or = _of_two("logical_or", vb.logical_or)
logical_xor = _of_two("logical_xor", vb.logical_xor)


def _test(name: str, function: Callable[[Any], vb.Tensor]) -> Callable[[Tensor], Tensor]:
    return _of_one(name, function, False)


logical_not = _test("logical_not", vb.logical_not)
isfinite = _test("isfinite", vb.isfinite)
isinf = _test("isinf", vb.isinf)
isnan = _test("isnan", vb.isnan)
isneginf = _test("isneginf", lambda x: vb.isinf(x) & (x < 0))
isposinf = _test("isposinf", lambda x: vb.isinf(x) & (x > 0))
isreal = _test("isreal", lambda x: x.imag == 0 if x.dtype in COMPLEX else vb.ones_like(x, dtype=vb.bool))
signbit = _test("signbit", vb.signbit)


@public
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    same_dtype("isclose", input, other)
    return pointwise(lambda a, b: vb.isclose(a, b, rtol, atol, equal_nan), input, other)


@public
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan)._held().all())


@public
def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(eq(input, other)._held().all())


@public
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    return lifted(vb.isin, *alike(elements, test_elements), invert=invert)  # type: ignore[no-any-return]


def _as_mask(mask: Any) -> Tensor:
    mask = as_tensor(mask)
    return mask != 0 if mask._t.dtype == vb.uint8 else mask  # type: ignore[no-any-return]


@public
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return pointwise(vb.where, _as_mask(condition), input, other, masks=1)


@public
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if isinstance(value, State) and value.shape:
        raise RuntimeError(f"masked_fill takes a value with no dimensions, got shape {list(value.shape)}.")
    if mask.shape != input.shape and (shape := vb.broadcast_shapes(input.shape, mask.shape)) != input.shape:
        input = input.expand(shape)
    return like(
        input, vb.masked_fill(input._held(), spread(mask, input._order), native(value, input._t.dtype))
    )


def result_type(tensor1: Operand, tensor2: Operand) -> dtypes.dtype:
    return dtypes.SHOWN[result_dtype(operand(tensor1), operand(tensor2))]
