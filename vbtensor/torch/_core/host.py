"""Small tensors of data stay in NumPy while they are only cut, joined, rearranged, cast or scaled.

Programs prepare their batches sample by sample. NumPy does such steps in a microsecond, where XLA would
compile each new shape, and they stay out of the training step's program.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import vbtensor as vb

from ...core.context import context
from ...core.deferred import Lazy
from ...core.dispatch import apply
from ...core.tracing import is_concrete
from ...core.variable import to_device_array, wrap

Array = np.ndarray[Any, Any]
SMALL = 2**20  # bytes. A larger array is worth keeping on the device
_FEW = 2**12  # elements
_TWINS: dict[Any, Any] = {
    vb.add: np.add, vb.subtract: np.subtract, vb.multiply: np.multiply, vb.divide: np.divide,
    vb.mean: np.mean, vb.std: np.std,
}  # fmt: skip


def from_host(array: Array) -> vb.Tensor:
    """One of the library's tensors round an array that no one will change."""
    if array.nbytes > SMALL or context.capture is not None:
        return wrap(to_device_array(array))
    array.flags.writeable = False
    return wrap(array)


def on_host(held: vb.Tensor) -> Array | None:
    """Its values, if they are in NumPy and no gradient is at stake."""
    values = held._value
    return values if type(values) is np.ndarray and not held._requires_grad and _is_plain_code() else None


def at_hand(held: vb.Tensor) -> Array | None:
    """As `on_host`, and also for a data set that lies finished in the CPU's memory."""
    values = held._value
    if type(values) is np.ndarray:
        return on_host(held)
    if type(values) is Lazy:
        values = held._read() if values.array is not None and values.kind.nbytes > SMALL else None
    is_data = is_concrete(values) and not held._requires_grad and held._owned is None and not held._written
    if is_data and _is_plain_code() and not values.committed and jax.default_backend() == "cpu":
        return np.asarray(values)
    return None


def _is_plain_code() -> bool:
    return context.capture is None and not context.faults


def kept_on_device(held: vb.Tensor) -> vb.Tensor:
    """For weights, which each step would else have to copy there."""
    if type(held._value) is np.ndarray:
        held._value = to_device_array(held._value)
    return held


def computed(function: Callable[..., vb.Tensor], *operands: Any, **options: Any) -> vb.Tensor:
    """`function(*operands, **options)`, by NumPy if that has the same function and the few numbers."""
    if (twin := _TWINS.get(function)) is None:
        return function(*operands, **options)
    given = []
    for x in operands:
        if isinstance(x, vb.Tensor):
            x = None if x._is_number else on_host(x)
            if x is None or x.dtype.char not in "fdlq" or not 0 < x.size <= _FEW:
                return function(*operands, **options)
        given.append(x)
    with np.errstate(all="ignore"):
        return from_host(np.asarray(twin(*given, **options)))


def reshaped(held: vb.Tensor, shape: tuple[int, ...]) -> vb.Tensor:
    values = on_host(held)
    return apply(jnp.reshape, held, shape=shape) if values is None else from_host(values.reshape(shape))


def transposed(held: vb.Tensor, axes: tuple[int, ...] | None) -> vb.Tensor:
    values = on_host(held)
    return apply(jnp.transpose, held, axes=axes) if values is None else from_host(values.transpose(axes))
