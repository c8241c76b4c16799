"""What the dialect's ops share: their keywords and errors, promotion, axes, and their in-place forms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import jax
import numpy as np

import vbtensor as vb

from ...core.context import context
from ...core.dispatch import apply
from ...core.dtypes import COMPLEX, INEXACT, DType, host_array
from ...core.variable import Variable
from ...ops.arguments import cast
from . import strides
from .dtypes import SHOWN, by_rank, category, floating, of_number, promoted
from .host import computed, from_host, kept_on_device, on_host
from .memory import Order, reordered
from .missing import unsupported
from .state import State, wrap

if TYPE_CHECKING:
    from .._tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")
Number: TypeAlias = bool | int | float | complex
Operand: TypeAlias = "Tensor | Number"
Dims: TypeAlias = int | Sequence[int] | None

_NUMBERS = float, int, bool, complex
_NUMPYS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Add `out=` and NumPy's keywords, and raise the kinds of error that PyTorch does."""
    code = function.__code__
    aliases = {
        alias: name for alias, name in _NUMPYS.items() if alias not in code.co_varnames[: code.co_argcount]
    }

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        out = None
        if kwargs:
            out, kwargs = kwargs.pop("out", None), {aliases.get(key, key): x for key, x in kwargs.items()}
        try:
            result = function(*args, **kwargs)
        except ValueError as error:
            raise (error if isinstance(error, RuntimeError) else Mismatch(*error.args)) from None
        except TypeError as error:
            raise Unaccepted(*unsupported(f"this call of {function.__name__} ({error})").args) from error
        return result if out is None else _fill(out, result)

    return call


class Mismatch(RuntimeError, ValueError):
    """PyTorch raises the one from C++, and the other from Python."""


class Unaccepted(NotImplementedError, TypeError):
    """Arguments that are wrong, or that only PyTorch takes."""


def _fill(out: Any, result: Any) -> Any:
    if not isinstance(out, State):
        return tuple(map(_fill, out, result))
    if context.grad and (result.requires_grad or out._t.requires_grad):
        raise RuntimeError("A function with out= has no gradient, but an argument requires grad.")
    if out.shape != result.shape:
        out._point_at(wrap(vb.zeros(result.shape, dtype=out._t.dtype)))
    return overwrite(out, result)


def operand(x: Any) -> Any:
    """A tensor of the dialect, or a number of Python's."""
    if isinstance(x, State) or type(x) in _NUMBERS or x is None:
        return x
    if isinstance(x, np.generic):
        return x.item()
    if isinstance(x, Variable):
        return x if x._is_number else wrap(vb.positive(x))
    if isinstance(x, np.ndarray | jax.Array):
        return wrap(from_host(host_array(x)) if isinstance(x, np.ndarray) else vb.tensor(x))
    if kinds := [kind for kind in _NUMBERS if isinstance(x, kind)]:
        return kinds[0](x)
    raise TypeError(f"expected a tensor or a number, got {type(x).__name__}")


def native(x: Any, dtype: DType | None = None) -> Any:
    """A tensor as one of the library's. Numbers and None stay as they are."""
    if not isinstance(x, State) and not isinstance(x := operand(x), State):
        return x
    return x._native() if dtype is None else converted(x._native(), dtype)


def converted(held: vb.Tensor, dtype: DType) -> vb.Tensor:
    """A cast as C++ does it: through int64 into narrow integers, and without an imaginary part."""
    if held.dtype == dtype:
        return held
    if held.dtype in COMPLEX and dtype.kind not in "cb":
        held = held.real
    if (values := on_host(held)) is not None and (dtype in INEXACT or held.dtype not in INEXACT):
        with np.errstate(over="ignore"):
            return from_host(values.astype(dtype))
    if dtype.kind in "iu" and dtype.itemsize < 4 and held.dtype in INEXACT:
        held = held.astype(vb.int32)
    return held.astype(dtype)


def number(x: Any) -> Any:
    """An argument that PyTorch takes as a plain number, even if it is given as a tensor."""
    return x.item() if isinstance(x, State | np.generic) else x  # type: ignore[union-attr]


def result_dtype(*operands: Any) -> DType:
    levels: list[DType | None] = [None, None, None]
    for x in operands:
        if x is not None:
            level, own = (int(not x.shape), x._t.dtype) if isinstance(x, State) else (2, of_number(x))
            levels[level] = own if (earlier := levels[level]) is None else promoted(earlier, own)
    return by_rank(levels)


def unary(function: Callable[..., vb.Tensor], x: Any, *args: Any, to_float: bool = False) -> Tensor:
    """`function` of each element. The order of the axes is passed on."""
    if not isinstance(x, State):
        x = as_tensor(x)
    held = x._held()
    if to_float and held.dtype not in INEXACT:
        held = cast(held, floating(held.dtype))
    result = function(held, *args)
    return like(x, result.clone() if result is held else result)


def like(x: State, held: vb.Tensor) -> Tensor:
    """A result of x's shape and order."""
    return wrap(held, x._order, x._strides and strides.of_result(x.shape, [(x.shape, x._strides)]))


def pointwise(
    function: Callable[..., vb.Tensor], *operands: Any, to_float: bool = False, masks: int = 0
) -> Tensor:
    """`function` of operands that broadcast, promoted to one dtype, but for the first `masks` of them."""
    if len(operands) == 2 and isinstance(first := operands[0], State) and not masks:
        second, dtype = operands[1], first._t.dtype
        if first._strides is None and dtype in INEXACT and type(first._t._value) is not np.ndarray:
            if type(second) is float or type(second) is int:
                return wrap(function(first._held(), float(second)), first._order)
            is_alike = isinstance(second, State) and second._strides is None and second._order == first._order
            if is_alike and second._t.dtype == dtype:
                return wrap(function(first._held(), second._held()), first._order)
    given = list(map(operand, operands))
    dtype = result_dtype(*given[masks:])
    dtype = floating(dtype) if to_float else dtype
    tensors = [x for x in given if isinstance(x, State)]
    rank = max((len(x.shape) for x in tensors), default=0)
    order = next((x._order for x in tensors if x._order and len(x._order) == rank), None)
    arrays = [spread(x, order) if isinstance(x, State) else x for x in given]
    alone = not any(isinstance(x, State) for x in given[masks:])
    arrays[masks:] = [_in_dtype(x, dtype, alone) for x in arrays[masks:]]
    result = wrap(computed(function, *arrays), order)
    if any(x._strides for x in tensors):
        result._strides = strides.of_result(result.shape, [(x.shape, x._strides) for x in tensors])
    return result


def _in_dtype(x: Any, dtype: DType, alone: bool) -> Any:
    if x is None or isinstance(x, Variable):
        return x if x is None or x._is_number else cast(x, dtype)
    if dtype in INEXACT:
        return np.array(x, dtype) if alone or isinstance(x, complex) else float(x)
    is_plain = type(x) is int and not alone and dtype == vb.int64
    return x if is_plain else np.array(x).astype(dtype)  # one that does not fit wraps round


def spread(x: State, order: Order) -> vb.Tensor:
    """x, ready to broadcast against an array whose axes are in that order."""
    if order is None or not x.shape or len(x.shape) == len(order):
        return x._in(order if x.shape else None)
    return reordered(x._native().reshape((1,) * (len(order) - len(x.shape)) + x.shape), None, order)


def as_tensor(x: Any) -> Tensor:
    x = operand(x)
    return x if isinstance(x, State) else wrap(vb.tensor(x, of_number(x)))  # type: ignore[return-value]


def of_jax(kernel: Callable[..., Any], **options: Any) -> Callable[..., vb.Tensor]:
    """A function of JAX's as an op."""
    return lambda *operands: apply(kernel, *operands, **options)


def lifted(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """A function of the library's on tensors of the dialect. What it gives shares no memory with them."""
    given = [x._native() if isinstance(x, State) else x for x in args]
    result = function(*given, **options)
    if isinstance(result, tuple):
        return tuple(map(wrap, result))
    return wrap(result.clone() if any(result is x for x in given) else result)


def alike(*tensors: Any, to_float: bool = False) -> list[vb.Tensor]:
    """The library's tensors for these, in the dtype that they promote to."""
    given = list(map(as_tensor, tensors))
    dtype = functools.reduce(promoted, (x._t.dtype for x in given))
    return [converted(x._native(), floating(dtype) if to_float else dtype) for x in given]


def overwrite(x: Any, result: Any, may_overlap: bool = False) -> Tensor:
    """Write an op's result to x."""
    held = x._t
    if result.shape != x.shape:
        raise RuntimeError(f"A result of shape {list(result.shape)} does not fit {list(x.shape)} in place.")
    if result._t.dtype != held.dtype and category(result._t.dtype) > category(held.dtype):
        raise RuntimeError(f"A result of {result.dtype} cannot be written in place to {SHOWN[held.dtype]}.")
    if x._strides and not may_overlap and strides.overlaps(x.shape, x._strides):
        raise unsupported("a write to a tensor with several elements in one place", "clone() it first.")
    new = converted(result._in(x._order), held.dtype)
    if context.grad and not new.requires_grad and x.requires_grad:
        new = vb.where(True, new, x._held())  # what it held before gets a gradient of zeros, and not None
    elif new.requires_grad and (new is held or new.is_leaf or result._link or result._claim):
        new = new.clone()
    x._assign(new if type(held._value) is np.ndarray else kept_on_device(new))
    return x  # type: ignore[no-any-return]


def in_place(function: Callable[Concatenate[Tensor, P], Any]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """`add_` from `add`."""

    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return overwrite(input, function(input, *args, **kwargs))

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    return method


def axis_of(dim: Any, rank: int) -> int:
    """`dim` counted from the front. A scalar counts as having one."""
    dim, rank = operator.index(dim), rank or 1
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {dim})"
        )
    return dim % rank  # type: ignore[no-any-return]


def axes_of(dim: Dims, rank: int) -> tuple[int, ...]:
    """None, and an empty list, mean all."""
    if dim is None or (isinstance(dim, Sequence) and not dim):
        return tuple(range(rank))
    axes = tuple(axis_of(each, rank) for each in (dim if isinstance(dim, Sequence) else [dim]))
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"{dim} names a dimension twice.")
    return axes if rank else ()


def held_axis(x: State, dim: Any) -> int:
    """The axis of `x._held()` that is `dim`."""
    axis = axis_of(dim, len(x.shape))
    return axis if x._order is None else x._order.index(axis)


def sizes_of(given: Sequence[Any]) -> tuple[int, ...]:
    """The sizes meant by `f(2, 3)` or `f((2, 3))`."""
    if len(given) == 1 and (isinstance(given[0], Sequence) or getattr(given[0], "ndim", 0) == 1):
        given = given[0]
    return tuple([size if type(size) is int else operator.index(size) for size in given])


def same_dtype(name: str, *tensors: Any) -> None:
    """PyTorch promotes nothing in a product, unless autocast does."""
    if context.autocast is None and len({x._t.dtype for x in tensors if x is not None}) > 1:
        found = " and ".join(str(x.dtype) for x in tensors if x is not None)
        raise RuntimeError(f"{name}: the operands must have the same dtype, but got {found}.")
