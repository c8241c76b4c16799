"""Another dtype or device, and writes of a whole tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ...core.context import Mode, context
from .._core import dtypes, strides
from .._core.calls import (
    Operand,
    as_tensor,
    converted,
    like,
    native,
    number,
    overwrite,
    public,
    sizes_of,
    spread,
)
from .._core.devices import DeviceLike, device_of, is_on, placed
from .._core.dtypes import held_as
from .._core.making import filled
from .._core.missing import unsupported
from .._core.state import State, detached, run_python_each_time, wrap
from .._core.strides import Tag
from .joining import clone

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "fill", "fill_", "zero_",
]  # fmt: skip


def _destination(
    targets: tuple[Any, ...], device: DeviceLike, dtype: Any
) -> tuple[DeviceLike, Any, list[bool]]:
    """The device and the dtype that the arguments of `to` name, and its flags."""
    flags = []
    for target in targets:
        if isinstance(target, State):
            device, dtype = device_of(target._t), dtypes.SHOWN[target._t.dtype]
        elif isinstance(target, bool):
            flags.append(target)
        elif isinstance(target, dtypes.dtype | type):
            dtype = target
        elif target is not None:
            device = target
    return device, dtype, flags


def _to(
    input: Tensor,
    *targets: Any,
    device: DeviceLike = None,
    dtype: dtypes.dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Tag | None = None,
    other: Tensor | None = None,
) -> Tensor:
    device, dtype, flags = _destination((*targets, other), device, dtype)
    result = input
    if (wanted := held_as(dtype, input._t.dtype)) != input._t.dtype:
        result = like(input, converted(input._held(), wanted))
    if not is_on(result._t, device):
        result = like(result, placed(result._held(), device))
    if result is input and (copy or any(flags[1:])):
        result = clone(input)
    return result if memory_format in (None, strides.preserve_format) else _contiguous(result, memory_format)


def _is_contiguous(input: Tensor, memory_format: Tag = strides.contiguous_format) -> bool:
    if memory_format != strides.contiguous_format and input.ndim != 4 + (
        memory_format == strides.channels_last_3d
    ):
        return False
    return strides.agree(input.shape, input._strides, strides.in_format(input.shape, memory_format))


def _contiguous(input: Tensor, memory_format: Tag = strides.contiguous_format) -> Tensor:
    return input if _is_contiguous(input, memory_format) else clone(input, memory_format=memory_format)


def _cast_to(dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    def cast(input: Tensor, memory_format: Tag | None = None) -> Tensor:
        return _to(input, dtype=dtype, memory_format=memory_format)

    return cast


@public
def _copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    source = as_tensor(src)
    if source.shape != input.shape:
        source = source.expand(input.shape)
    values = converted(spread(source, input._order), input._t.dtype)
    return overwrite(input, wrap(values.clone() if values.requires_grad else values, input._order))


@public
def fill(input: Tensor, value: Operand) -> Tensor:
    if getattr(value, "shape", ()) != ():
        raise RuntimeError(f"fill takes a value with no dimensions, got shape {list(value.shape)}.")  # type: ignore[union-attr]
    values = filled(input._t.shape, value, input._t.dtype)
    return like(
        input, vb.where(True, values, input._held()) if context.grad and input.requires_grad else values
    )


def fill_(input: Tensor, value: Operand) -> Tensor:
    return overwrite(input, fill(input, value), may_overlap=True)


def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


def _fill_diagonal_(input: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    if wrap or input.ndim != 2:
        raise unsupported("fill_diagonal_ with wrap, or of more than a matrix")
    fill_(input.diagonal(), number(fill_value))
    return input


def _reshaping(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`squeeze_` from `squeeze`."""

    def method(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not (input.requires_grad and (context.grad or not input.is_leaf)):
            input._point_at(view(detached(input), *args, **kwargs))
            return input
        if input.is_leaf:
            raise RuntimeError("a leaf Variable that requires grad is being used in an in-place operation.")
        if input._t._capture is not context.capture:
            run_python_each_time("it changes the shape of a tensor from outside")
        if input._claim is not None or (input._link is not None and input._link.base is None):
            raise unsupported("changing in place the shape of a tensor that has views and a gradient")
        before = wrap(input._t, input._order, input._strides)
        before._link, before._offset = input._link, input._offset
        after = Mode(grad=True)(view)(before, *args, **kwargs)
        input._start(after._t, after._order, after._strides)
        input._link, input._offset = after._link, after._offset
        return input

    return method


def _resize_(input: Tensor, *sizes: Any, memory_format: Tag | None = None) -> Tensor:
    shape = strides.Size(sizes_of(sizes))
    if input.requires_grad:
        raise RuntimeError("cannot resize variables that require grad")
    if shape == input.shape:
        return input
    if not _is_contiguous(input) or (shape.numel() > input.numel() < input._place().memory.span()):
        raise unsupported("resize_ of a view that is not contiguous, or to a larger size")
    flat, more = detached(input).view(-1), shape.numel() - input.numel()
    flat = wrap(vb.pad(native(flat), (0, more))) if more > 0 else flat[: shape.numel()]
    input._point_at(flat.view(shape))
    return input
