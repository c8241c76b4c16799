"""Changing a tensor's dtype, device or history."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import jax

from ..core import commit
from ..core.context import context, x64
from ..core.deferred import Lazy
from ..core.devices import Device, DeviceLike, as_device
from ..core.dispatch import TensorLike, apply, call
from ..core.dtypes import WIDE, DType, DTypeLike, as_dtype
from ..core.graph import forced
from ..core.op import Op
from ..core.spreading import layout_of
from ..core.tracing import EAGER, is_concrete, is_traced, trace_state
from ..core.variable import Variable, wrap
from ..core.views import READ_ONLY
from ..kernels import elementwise
from .arguments import as_array, as_view, sealed

if TYPE_CHECKING:
    from ..tensors import Tensor


def astype(x: TensorLike, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """A copy in another dtype. Unless `copy`, a tensor that has it already is given back."""
    if not copy and isinstance(x, Variable._plain):
        return to(x, dtype=dtype)
    return apply(elementwise.astype, x, dtype=as_dtype(dtype))  # type: ignore[no-any-return]


def clone(x: Variable) -> Tensor:
    """A copy that may be written to. Gradients flow through it."""
    return apply(elementwise.astype, x, dtype=x.dtype)  # type: ignore[no-any-return]


def positive(x: TensorLike) -> Tensor:
    """+x, a copy."""
    return astype(x, as_array(x).dtype)


def snapshot(x: Variable, like: Variable | None = None) -> Tensor:
    """The present values with no history and no copying, in the class that ops on `like` give."""
    array, make = x._share(), (x if like is None else like)._wrap_result or wrap
    if type(array) is Lazy and make is wrap:
        return wrap(array)
    if is_traced(array):
        with x64(array.dtype in WIDE):
            array = jax.lax.stop_gradient(array)
    result: Tensor = make(array if make is wrap else forced(array))
    return result


def detach(x: Variable) -> Tensor:
    """The same values, cut off from the tape. A write to the result reaches x."""
    return as_view(x, snapshot, None)


def read_only(x: Variable) -> Tensor:
    """The present values of state that must not be written from outside."""
    return sealed(snapshot(x), READ_ONLY)


def destination(targets: tuple[Any, ...], device: Any, dtype: Any) -> tuple[Device, DType | None]:
    """The device and dtype that the arguments of `to` name."""
    for target in targets:
        if isinstance(target, Variable):
            device, dtype = target.device, target.dtype
        elif isinstance(target, jax.Device) or (isinstance(target, str) and not _names_a_dtype(target)):
            device = target
        elif target is not None:
            dtype = target
    return None if device is None else as_device(device), None if dtype is None else as_dtype(dtype)


def _names_a_dtype(name: str) -> bool:
    return name.startswith(("float", "bfloat", "int", "uint", "bool", "double", "half", "complex"))


def to(
    x: Tensor,
    *targets: DeviceLike | DTypeLike,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
    non_blocking: bool = False,
) -> Tensor:
    """x on a device, in a dtype, or both; x itself if nothing has to change. Gradients flow back.

    A transfer never blocks, whatever `non_blocking` says.
    """
    device, dtype = destination(targets, device, dtype)
    if dtype is not None and (dtype != x.dtype or x._is_number):
        x = astype(x, dtype)
    if device is None:
        return x
    if trace_state() == EAGER and tied_device(x._value) == device:
        return x
    if trace_state() == EAGER and x.device == device and not x._require_apart:
        with commit.lock, x64(x.dtype in WIDE):  # it is there already, and from now on stays
            x._value = jax.device_put(x._read(), device)
        return x
    return moved_to(x, device)


def tied_device(held: Any) -> Device:
    """The device that what a tensor holds is tied to, if any."""
    if type(held) is Lazy:
        return held.kind.device
    return held.device if is_concrete(held) and held.committed and not layout_of(held) else None


def moved_to(x: Tensor, device: Device) -> Tensor:
    """x if it is tied to `device`, or else a copy that is."""
    if context.capture is not None:
        context.capture.place(device)
        return x
    if tied_device(x._share()) == device:
        return x
    moved: Tensor = call(Op("to", partial(_transfer, device, x.device), {}, pure=False), [x])
    return moved


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _transfer(there: Device, back: Device, x: jax.Array) -> jax.Array:
    moved: jax.Array = jax.device_put(x, there)
    return moved


_transfer.defvjp(
    lambda there, back, x: (_transfer(there, back, x), None),
    lambda there, back, _, gradient: (_transfer(back, there, gradient),),
)
