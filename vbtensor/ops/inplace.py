"""Writing to a tensor. It takes a new array; the old one, which the tape may hold, never changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.context import context
from ..core.dispatch import TensorLike
from ..core.dtypes import FLOATS
from ..core.tracing import is_traced
from ..core.variable import Variable, to_device_array, wrap
from . import elementwise, indexing
from .arguments import as_array, cast, numpy_keywords, require_broadcast
from .creation import full
from .placement import to

if TYPE_CHECKING:
    from ..tensors import Tensor


def require_writable(name: str, x: Variable) -> None:
    live = x._writable()
    if live._view:
        raise RuntimeError(
            f"{name}: indexing, reshape, T and detach give copies, so this write would not reach the "
            "tensor it came from. Write to that tensor (x[0] = 0, under vb.no_grad() for a parameter), or "
            "clone() first."
        )
    if context.grad and live._requires_grad and live._edge is None:
        raise RuntimeError(
            f"{name}: this is a leaf that requires grad. Write to it under `with vb.no_grad():`."
        )


def assign(name: str, x: Tensor, result: Tensor) -> Tensor:
    """Give x the values and, if gradients are being recorded, the history of `result`."""
    require_writable(name, x)
    if result.shape != x.shape:
        raise ValueError(
            f"{name}: the result has shape {result.shape}, which does not fit {x.shape} in place."
        )
    if result.dtype in FLOATS and x.dtype not in FLOATS:
        raise TypeError(
            f"{name}: a {result.dtype} result does not fit a {x.dtype} tensor in place. Write x = x + y."
        )
    result = cast(result, x.dtype)
    if context.capture is None and not is_traced(result._read()) and not is_traced(held := x._read()):
        result = to(result, device=held.device) if held.committed or result._read().committed else result
    x._write(result._read())
    if context.grad:
        x._set_history(result.requires_grad, result._live()._edge)
    return x


def augmented(operation: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, TensorLike], Tensor]:
    """The method behind `+=` and its kin. A copy, such as x[i], gives a new tensor for Python to store."""

    def method(x: Tensor, other: TensorLike) -> Tensor:
        result = operation(x, other)
        return (
            result if x._live()._view or x._is_number else assign(f"in-place {operation.__name__}", x, result)
        )

    return method


def copy_(x: Tensor, source: TensorLike) -> Tensor:
    """Overwrite x with `source`, broadcast, cast and moved to fit."""
    array = cast(source, x.dtype)
    require_broadcast("copy_", "the source", shape := as_array(array).shape, x.shape)
    if shape == x.shape and not getattr(array, "requires_grad", False):
        return assign(
            "copy_", x, array if isinstance(array, Variable._plain) else wrap(to_device_array(array))
        )
    return assign("copy_", x, full(x.shape, array, x.dtype))


def fill_(x: Tensor, value: TensorLike) -> Tensor:
    """Set every element to `value`."""
    return assign("fill_", x, full(x.shape, value, x.dtype))


def zero_(x: Tensor) -> Tensor:
    """Set every element to 0."""
    return assign("zero_", x, full(x.shape, 0, x.dtype))


def _scaled(other: TensorLike, alpha: float) -> TensorLike:
    return other if type(alpha) is int and alpha == 1 else elementwise.multiply(other, alpha)


def add_(x: Tensor, other: TensorLike, *, alpha: float = 1) -> Tensor:
    """Add `alpha * other` in place."""
    return assign("add_", x, elementwise.add(x, _scaled(other, alpha)))


def sub_(x: Tensor, other: TensorLike, *, alpha: float = 1) -> Tensor:
    """Subtract `alpha * other` in place."""
    return assign("sub_", x, elementwise.subtract(x, _scaled(other, alpha)))


def mul_(x: Tensor, other: TensorLike) -> Tensor:
    """Multiply in place."""
    return assign("mul_", x, elementwise.multiply(x, other))


def div_(x: Tensor, other: TensorLike) -> Tensor:
    """Divide in place."""
    return assign("div_", x, elementwise.divide(x, other))


@numpy_keywords
def clip_(x: Tensor, low: TensorLike | None = None, high: TensorLike | None = None) -> Tensor:
    """Limit to [low, high] in place."""
    return assign("clip_", x, elementwise.clip(x, low, high))


def setitem(x: Tensor, index: Any, value: TensorLike) -> None:
    """x[index] = value."""
    assign("x[index] = value", x, indexing.with_item(x, index, value))
