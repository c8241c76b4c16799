"""Making tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

import vbtensor as vb

from .._core import dtypes
from .._core.calls import Number, Operand, number, operand, public, sizes_of
from .._core.devices import DeviceLike
from .._core.dtypes import defaults, held_as, of_number
from .._core.host import Array, from_host
from .._core.making import Options, beside, dtype_in, filled, finish, finish_like, of_data, sharing
from .._core.state import State

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "arange", "as_tensor", "asarray", "bartlett_window", "blackman_window", "empty", "empty_like", "eye",
    "from_dlpack", "from_numpy", "frombuffer", "full", "full_like", "hamming_window", "hann_window",
    "linspace", "logspace", "ones", "ones_like", "scalar_tensor", "tensor", "tril_indices", "triu_indices",
    "zeros", "zeros_like",
]  # fmt: skip

Sizes = int | Sequence[int]


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    return finish(of_data(data, held_as(options.get("dtype"))), options)


def from_numpy(ndarray: Array) -> Tensor:
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    return sharing(ndarray)


def as_tensor(data: Any, dtype: dtypes.dtype | type | None = None, device: DeviceLike = None) -> Tensor:
    if isinstance(data, np.ndarray) and held_as(dtype, data.dtype) == data.dtype:
        data = sharing(data)
    if isinstance(data, State):
        return data.to(device=defaults.device if device is None else device, dtype=dtype)  # type: ignore[attr-defined, no-any-return]
    return tensor(data, dtype=dtype, device=device)


def asarray(
    obj: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    made = as_tensor(obj, dtype, device)
    made = made.clone() if copy else made
    return made if requires_grad is None else made.requires_grad_(requires_grad)


def frombuffer(buffer: Any, *, dtype: dtypes.dtype, count: int = -1, offset: int = 0) -> Tensor:
    return sharing(np.frombuffer(buffer, held_as(dtype), count, offset))


def from_dlpack(ext_tensor: Any) -> Tensor:
    return sharing(np.from_dlpack(ext_tensor))


@public
def full(size: Sequence[int], fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    value = number(operand(fill_value))
    return finish(filled(sizes_of([size]), value, dtype_in(options, of_number(value))), options)


@public
def full_like(input: Tensor, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    options = beside(input, options)
    return finish_like(input, filled(input._t.shape, number(fill_value), dtype_in(options)), options)


def _constant(
    name: str, value: float
) -> tuple[Callable[..., Tensor], Callable[..., Tensor], Callable[..., Tensor]]:
    def make(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
        return full(sizes_of(sizes) if size is None else size, value, **options)

    def make_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
        return full_like(input, value, **options)

    def make_new(
        input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]
    ) -> Tensor:
        return make(*sizes, size=size, **beside(input, options))

    for function, title in (make, name), (make_like, f"{name}_like"), (make_new, f"new_{name}"):
        function.__name__ = function.__qualname__ = title
    return public(make), make_like, make_new


zeros, zeros_like, _new_zeros = _constant("zeros", 0.0)
ones, ones_like, _new_ones = _constant("ones", 1.0)
empty, empty_like, _new_empty = _constant("empty", 0.0)


def _new_full(input: Tensor, size: Sequence[int], fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    return full(size, fill_value, **beside(input, options))


def _new_tensor(input: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    return tensor(data, **beside(input, options))


def scalar_tensor(s: Number, **options: Unpack[Options]) -> Tensor:
    return finish(filled((), s, dtype_in(options)), options)


def _of_values(values: Array, options: Options, otherwise: Any = None) -> Tensor:
    return finish(from_host(values.astype(dtype_in(options, otherwise))), options)


@public
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    return _of_values(np.eye(n, m, dtype=bool), options)


@public
def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    start, end, step = map(number, (0, start, step) if end is None else (start, end, step))
    if step == 0 or (end - start) * step < 0 or not math.isfinite(end - start):
        raise RuntimeError(f"arange: steps of {step} do not lead from {start} to {end}.")
    whole = all(isinstance(x, int) for x in (start, end, step))
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    if dtype_in(options, vb.int64 if whole else None).kind in "iu":
        start, step = int(start), int(step)
    return _of_values(start + step * np.arange(count), options, vb.int64 if whole else None)


def _spaced(start: Any, end: Any, steps: int) -> tuple[Array, Any]:
    values = np.linspace(number(start), number(end), operator.index(steps))
    return values, of_number(1j if np.iscomplexobj(values) else 1.0)


@public
def linspace(start: Operand, end: Operand, steps: int, **options: Unpack[Options]) -> Tensor:
    if dtype_in(options).kind in "iu":
        start, end = int(number(start)), int(number(end))
    values, dtype = _spaced(start, end, steps)
    return _of_values(values, options, dtype)


@public
def logspace(
    start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    values, dtype = _spaced(start, end, steps)
    with np.errstate(over="ignore"):
        return _of_values(base**values, options, dtype)


@public
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return _of_values(np.stack(np.tril_indices(row, offset, col)), options, vb.int64)


@public
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return _of_values(np.stack(np.triu_indices(row, offset, col)), options, vb.int64)


def _window(shape: Callable[[int], Array]) -> Callable[..., Tensor]:
    def window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
        return _of_values(shape(window_length + (periodic and window_length > 1))[:window_length], options)

    return public(window)


hann_window, hamming_window = _window(np.hanning), _window(np.hamming)
bartlett_window, blackman_window = _window(np.bartlett), _window(np.blackman)
