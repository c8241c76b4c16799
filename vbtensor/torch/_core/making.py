"""New tensors: the options that every factory takes, and data from Python and NumPy."""

from __future__ import annotations

import functools
import math
from collections import deque
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

import vbtensor as vb

from ...core.dtypes import DType, as_dtype
from ...core.variable import Variable
from ...ops.placement import snapshot
from . import dtypes, strides
from .calls import converted, native
from .devices import DeviceLike, device_of, placed
from .dtypes import defaults, held_as, of_number, promoted
from .host import SMALL, Array, from_host
from .memory import Order
from .missing import unsupported
from .state import State, run_python_each_time, wrap
from .strides import Shape, Tag

if TYPE_CHECKING:
    from .._tensor import Tensor

_NUMBERS = {bool, int, float, complex}


class Options(TypedDict, total=False):
    dtype: dtypes.dtype | type | None
    device: DeviceLike
    requires_grad: bool
    layout: Tag | None
    pin_memory: bool
    memory_format: Tag | None


def dtype_in(options: Options, otherwise: DType | None = None) -> DType:
    return held_as(options.get("dtype"), defaults.dtype if otherwise is None else otherwise)  # type: ignore[no-any-return]


def finish(held: vb.Tensor, options: Options, order: Order = None, steps: Shape | None = None) -> Tensor:
    """The last step of a factory, which has dealt with the dtype."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    if options.get("layout") not in (None, strides.strided):
        raise unsupported(f"the layout {options['layout']}", "See vb.SparseCsr.")
    where = options.get("device")
    made = wrap(placed(held, defaults.device if where is None else where), order, steps)
    if (memory_format := options.get("memory_format")) not in (None, strides.preserve_format):
        made._strides = strides.in_format(made.shape, memory_format)
    if options.get("requires_grad"):
        made.requires_grad = True
    return made


def beside(x: State, options: Options) -> Options:
    """The options, with x's dtype and device where they name none."""
    own: Options = {"dtype": dtypes.SHOWN[x._t.dtype], "device": device_of(x._t)}
    return own | {key: value for key, value in options.items() if value is not None}  # type: ignore[return-value]


def finish_like(x: State, held: vb.Tensor, options: Options) -> Tensor:
    """`finish` for values in x's order."""
    return finish(held, options, x._order, x._strides and strides.of_result(x.shape, [(x.shape, x._strides)]))


def filled(shape: Shape, value: Any, dtype: DType) -> vb.Tensor:
    if isinstance(value := native(value, dtype), Variable):
        return vb.full(shape, value, dtype)
    if min(shape, default=0) < 0:
        raise RuntimeError(f"A tensor cannot have the shape {list(shape)}.")
    one = np.array(value).astype(dtype)
    if dtype.kind in "iu" and not -np.iinfo(dtype).max - 1 <= value <= np.iinfo(dtype).max:
        raise RuntimeError(f"{value} does not fit in {dtype}.")
    is_small = math.prod(shape) * dtype.itemsize <= SMALL // 16 or not shape
    return from_host(np.full(shape, one)) if is_small else vb.full(shape, one, dtype)


def of_data(data: Any, dtype: DType | None) -> vb.Tensor:
    """A copy of a tensor, an array, a number or nested lists of them."""
    if isinstance(data, State | Variable):
        values = snapshot(data._native() if isinstance(data, State) else data)
        own = defaults.dtype if getattr(data, "_is_number", False) else values.dtype
        return converted(values, own if dtype is None else dtype)
    found: set[DType] = set()
    plain = _plain(data, found)
    if dtype is None:
        dtype = functools.reduce(promoted, found) if found else defaults.dtype
    return from_host(np.array(plain, dtype, order="C"))


def _plain(data: Any, found: set[DType]) -> Any:
    """The data with numbers in place of tensors. The dtype of each part is added to `found`."""
    if type(data) in _NUMBERS:
        found.add(of_number(data))
        return data
    if isinstance(data, list | tuple | range | deque):
        if not (kinds := set(map(type, data))) <= _NUMBERS:
            return [_plain(item, found) for item in data]
        found.update(of_number(kind()) for kind in kinds)
        return data
    if isinstance(data, State | Variable):
        values = data._native() if isinstance(data, State) else data
        if math.prod(values.shape) != 1:
            raise ValueError("only one element tensors can be converted to Python scalars. Use torch.stack.")
        found.add(defaults.dtype if values._is_number else values.dtype)
        return values._host("torch.tensor").item()
    array = np.asarray(data)
    found.add(as_dtype(array.dtype))
    return array


def sharing(array: Array) -> Tensor:
    """A tensor in the array's memory."""
    run_python_each_time("it makes a tensor that shares memory with NumPy")
    size = array.itemsize
    if not array.dtype.isnative or any(step < 0 or step % size for step in array.strides):
        raise ValueError(
            "A tensor cannot share an array with negative strides or another byte order. copy() it."
        )
    steps = None if array.flags.c_contiguous else tuple(step // size for step in array.strides)
    own = np.array(array, as_dtype(array.dtype), order="C", copy=True if array.nbytes <= SMALL else None)
    made = wrap(from_host(own), None, steps)  # which copies a large one
    place = made._link = made._place()
    if steps is None:
        place.memory.share(np.asarray(array).reshape(-1))
    else:
        place.memory.share(np.lib.stride_tricks.as_strided(array, (place.memory.span(),), (size,)))
    return made
