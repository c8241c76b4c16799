"""Checking and normalising what ops are given."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import jax
import numpy as np

from ..core.context import context, in_jax_transform
from ..core.dispatch import TensorLike, apply, host_operand
from ..core.dtypes import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    NOT_REAL,
    DType,
    DTypeLike,
    as_dtype,
    float32,
    float64,
    host_array,
)
from ..core.faults import Range
from ..core.variable import Facade, Variable
from ..core.views import Sealed, View
from ..kernels import elementwise

if TYPE_CHECKING:
    from ..tensors import Tensor

P = ParamSpec("P")
R = TypeVar("R")
Axis = int | Sequence[int] | None
Shape = int | Sequence[int]

_PYTORCH_KEYWORDS = {
    "dim": "axis=",
    "dims": "axis=",
    "keepdim": "keepdims=",
    "p": "ord=",
    "unbiased": "ddof=1 (for True) or ddof=0 (for False)",
    "start_dim": "start_axis=",
    "end_dim": "end_axis=",
    "diagonal": "k=",
    "shifts": "shift=",
    "a_min": "low=",
    "a_max": "high=",
    "constant_values": "value=",
}
_STANDARD_KEYWORDS = {"min": "low", "max": "high", "correction": "ddof"}  # of the array API
_ALSO_DIFFERS = {
    **dict.fromkeys(["std", "var"], " PyTorch's default is ddof=1, and the default here is 0."),
    **dict.fromkeys(["max", "min", "sort"], " It gives only values; see argmax, argmin and argsort."),
}


def numpy_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Take the array API's keywords, and answer PyTorch's with the ones to write."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for keyword in tuple(kwargs):
            if (ours := _STANDARD_KEYWORDS.get(keyword)) and ours not in kwargs:
                kwargs[ours] = kwargs.pop(keyword)
            elif keyword in _PYTORCH_KEYWORDS:
                raise TypeError(
                    f"{function.__name__}: write {_PYTORCH_KEYWORDS[keyword]} instead of {keyword}=."
                    + _ALSO_DIFFERS.get(function.__name__, "")
                )
        return function(*args, **kwargs)

    return checked


def as_array(x: TensorLike, beside: Sequence[Any] = ()) -> Any:
    """Something with a shape and a dtype: a tensor or an array. `beside` holds the op's other operands."""
    if isinstance(x, Variable | jax.Array) or (type(x) is np.ndarray and x.dtype.isnative):
        return x
    if isinstance(x, Facade):
        return x._native()
    return host_operand(x.item() if isinstance(x, np.generic) else x, beside)


def cast(x: Any, dtype: DType) -> Any:
    """`x` in `dtype`, with no op where none is needed. None stays None."""
    if x is None or (hasattr(x, "dtype") and x.dtype == dtype and not getattr(x, "_is_number", False)):
        return x
    if (isinstance(x, complex) or getattr(x, "dtype", None) in COMPLEX) and dtype.kind not in "cb":
        raise TypeError(f"{_public_op()}: {dtype} has no room for an imaginary part. {NOT_REAL}.")
    if isinstance(x, Variable | jax.Array):
        return apply(elementwise.astype, x, dtype=dtype)
    return host_array(x, dtype)


def _public_op() -> str:
    """The name of the op that is running."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(
        lambda frame: frame.f_globals.get("__name__", "").startswith(__package__), frames
    )
    return [name for frame in ours if (name := frame.f_code.co_name)[0] not in "_<" and name != "checked"][-1]


def autocast_operands(*operands: Any) -> Sequence[Any]:
    """The operands of a matmul or convolution, with float32 lowered if `vb.autocast` says so."""
    if context.autocast is None:
        return operands
    return [cast(x, context.autocast) if x is not None and x.dtype == float32 else x for x in operands]


def layer_dtype(weight: Any) -> DType:
    """The dtype of a layer's result: its weight's, or that of `vb.autocast`."""
    return context.autocast if context.autocast is not None and weight.dtype == float32 else weight.dtype


def working_in(dtype: DType, *operands: Any) -> Sequence[Any]:
    """The operands of a layer whose result will be rounded to `dtype`, in a dtype that holds them all.

    Rounding them first would turn 1700000001 - 1700000000 into 0. Only `vb.autocast` asks for that.
    """
    if context.autocast is None or dtype != context.autocast:
        for x in operands:
            if x is not None and x.dtype != dtype and not getattr(x, "_is_number", False):
                # JAX's own transforms have no float64 for long integers to turn into.
                long = x.dtype.itemsize > 2 and x.dtype in INTEGERS and not in_jax_transform()
                dtype = float64 if long or float64 in (dtype, x.dtype) else float32
    return [cast(x, dtype) for x in operands]


def dtype_or(default: DType, dtype: DTypeLike | None) -> DType:
    """The dtype that a `dtype=` argument names. To NumPy, None would mean float64."""
    return default if dtype is None else as_dtype(dtype)


def float_or_default(dtype: DType) -> DType:
    return dtype if dtype in FLOATS else float32


def as_int(name: str, what: str, value: Any, least: int | None = None) -> int:
    try:
        number = int(operator.index(value))
    except TypeError:
        raise TypeError(f"{name}: {what} must be an int, got {value!r:.80}.") from None
    if least is not None and number < least:
        raise ValueError(f"{name}: {what} must be at least {least}, got {number}.")
    return number


def as_flag(name: str, what: str, value: Any) -> bool:
    """In the same place NumPy may take a dtype or a string, which would count as true."""
    if not isinstance(value, int | np.bool_ | None):
        raise TypeError(f"{name}: {what} must be True or False, got {value!r:.60}. Pass options by keyword.")
    return bool(value)


def require_one_number(name: str, what: str, value: Any) -> None:
    if isinstance(value, list | tuple) or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{name}: {what} must be one number, and not one for each unit, got {value!r:.60}.")


def as_float(name: str, what: str, value: Any, within: tuple[float, float] | None = None) -> float:
    """`value` as a Python float, or an error that says which argument `what` of `name` is wrong."""
    require_one_number(name, what, value)
    if context.grad and getattr(value, "requires_grad", False):
        raise TypeError(
            f"{name}: {what} is a plain number here, and would get no gradient. Multiply by the tensor "
            "instead, or detach() it."
        )
    if within is not None and (value is None or not within[0] <= float(value) <= within[1]):
        wanted = "not be negative" if within == (0, math.inf) else f"be from {within[0]} to {within[1]}"
        raise ValueError(f"{name}: {what} must {wanted}, got {value}.")
    return float(value)


def as_shape(name: str, sizes: Sequence[Any], least: int = 0) -> tuple[int, ...]:
    """The shape meant by `f(2, 3)` or `f((2, 3))`. Sizes that `jax.export` left symbolic pass through."""
    if len(sizes) == 1 and (isinstance(sizes[0], Sequence) or getattr(sizes[0], "ndim", 0) == 1):
        sizes = tuple(sizes[0])
    return tuple(size if _is_symbolic(size) else as_int(name, "a size", size, least) for size in sizes)


def one_way(name: str, by_position: tuple[Any, ...], by_keyword: Any) -> tuple[Any, ...]:
    """Sizes or axes that may be spread over the positional arguments, or given by NumPy's keyword."""
    if by_position and by_keyword is not None:
        raise TypeError(f"{name}: got both {by_position} and {by_keyword}. Give one of them.")
    return by_position if by_keyword is None else (by_keyword,)


def _is_symbolic(size: Any) -> bool:
    return type(size) is not int and jax.export.is_symbolic_dim(size)


def one_axis(name: str, axis: Any, shape: Sequence[int], extra: int = 0) -> int:
    """`axis` counted from the front. `extra` is the number of axes that the op is about to add."""
    if isinstance(axis, bool):  # PyTorch's x.std(False) asks for the biased estimate
        raise TypeError(f"{name}: axis must be an int, got {axis}. Pass options by keyword.")
    rank, axis = len(shape) + extra, as_int(name, "axis", axis)
    if not -rank <= axis < rank:
        choice = f"Choose one from {-rank} to {rank - 1}." if rank else "A scalar has none."
        raise ValueError(f"{name}: axis {axis} is out of range for shape {tuple(shape)}. {choice}")
    return int(axis % rank)


def as_axes(name: str, axis: Axis, shape: Sequence[int], extra: int = 0) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(shape)))
    several = isinstance(axis, Sequence) or (isinstance(axis, np.ndarray) and axis.ndim == 1)
    given: Any = axis if several else [axis]
    found = tuple(one_axis(name, a, shape, extra) for a in given)
    if len(set(found)) < len(found):
        raise ValueError(f"{name}: {axis} names an axis twice.")
    return found


def require_broadcast(name: str, what: str, shape: Sequence[int], target: Sequence[int]) -> None:
    if len(shape) > len(target) or any(
        n not in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False)
    ):
        raise ValueError(f"{name}: {what} has shape {shape}, which does not broadcast to {target}.")


def checked_indices(name: str, what: str, indices: TensorLike, valid: Range) -> Any:
    """Integer `indices` as an operand, once they are known to be in range, or a fault is set if not."""
    indices = as_array(indices)
    if indices.dtype not in INTEGERS:
        raise TypeError(
            f"{name}: {what} must be integers, got {indices.dtype}. Convert with .astype(vb.int32)."
        )
    valid.require(indices._read() if isinstance(indices, Variable) else indices)
    return indices.astype(np.int32) if isinstance(indices, np.ndarray) else indices


def refuse(wrong: Any, message: str, error: type[Exception] = ValueError) -> None:
    """Raise if any of the bools `wrong` is true, or in a compiled call set a fault."""
    if isinstance(wrong, Variable | jax.Array):
        Range(0, 1, message, error=error).require(apply(_any_set, wrong)._read())
    elif np.any(wrong):
        raise error(message)


def _any_set(flags: jax.Array) -> jax.Array:
    return flags.any().astype(np.int32)


def one_of(name: str, what: str, value: Any, choices: Sequence[Any]) -> None:
    if not isinstance(value, str | int | float | None) or value not in choices:
        raise ValueError(f"{name}: {what} must be one of {tuple(choices)}, got {value!r:.60}.")


def as_view(base: Any, take: Callable[[Any], Tensor], put: Callable[[Any, Tensor], Tensor] | None) -> Tensor:
    """`take(base)`, which in NumPy and PyTorch would share memory with `base`. See `View`."""
    result = take(base)
    if isinstance(base, Variable) and not base._is_number:
        result._view = View(base, take, put)
    return result


def sealed(result: Tensor, why: Sealed) -> Tensor:
    """Refuse writes to a result that looks like a part of another tensor."""
    result._view = why
    return result
