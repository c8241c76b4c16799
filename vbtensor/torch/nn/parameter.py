"""`Parameter` and `Buffer`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.devices import DeviceLike
from .._core.making import Options, dtype_in, filled, finish
from .._core.memory import Order
from .._tensor import Parameter as Parameter, Tensor


class _Marked(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tensor) and "_is_buffer" in vars(x)


class Buffer(metaclass=_Marked):
    """A tensor that becomes a buffer of the module that it is assigned to."""

    persistent: bool

    def __new__(cls, data: Tensor, *, persistent: bool = True) -> Any:
        marked = data.detach().requires_grad_(data.requires_grad)
        vars(marked).update(_is_buffer=True, persistent=persistent)
        return marked


def new_parameter(
    shape: Sequence[int], device: DeviceLike, dtype: Any, order: Order = None, value: float = 0
) -> Parameter:
    """A layer keeps its weights' axes in the `order` that its kernel takes, so no step transposes them."""
    options: Options = {"device": device, "dtype": dtype}
    held = filled(tuple(int(shape[axis]) for axis in order or range(len(shape))), value, dtype_in(options))
    return Parameter(finish(held, options, order))
