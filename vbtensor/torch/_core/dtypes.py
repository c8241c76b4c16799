"""PyTorch's dtypes, and how it promotes them. Inside the dialect a dtype is the library's own."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from ...core import dtypes as native
from ...core.dtypes import COMPLEX, FLOATS, INTEGERS, DType
from ...core.stateful import Stateful
from .missing import unsupported


class dtype:
    """The type of a tensor's elements."""

    def __init__(self, held: DType) -> None:
        self._held, self.itemsize = held, held.itemsize
        self.is_floating_point, self.is_complex = held in FLOATS, held in COMPLEX
        self.is_signed = held.kind not in "ub"

    def __repr__(self) -> str:
        return f"torch.{self._held.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self._held.name,)

    def to_real(self) -> dtype:
        return SHOWN[real_of(self._held)]

    def to_complex(self) -> dtype:
        return SHOWN[complex_of(self._held)]


SHOWN = {held: dtype(held) for held in (*FLOATS, *COMPLEX, *INTEGERS, native.bool_)}
_OF_PYTHON = {bool: native.bool_, int: native.int64, float: native.float64, complex: native.complex128}


def named(name: str) -> dtype:
    return SHOWN[np.dtype(name)]


float16, bfloat16, float32, float64 = map(named, ["float16", "bfloat16", "float32", "float64"])
int8, int16, int32, int64 = map(named, ["int8", "int16", "int32", "int64"])
uint8, uint16, uint32, uint64 = map(named, ["uint8", "uint16", "uint32", "uint64"])
complex64, complex128, bool_ = map(named, ["complex64", "complex128", "bool"])


class _Defaults(Stateful):
    """Being `Stateful`, they are guarded by `vb.jit`."""

    dtype: DType = native.float32
    device: Any = None


defaults = _Defaults()


def held_as(given: dtype | type | None, otherwise: Any = None) -> Any:
    """The library's dtype for a `dtype=` argument."""
    if given is None:
        return otherwise
    if isinstance(given, dtype):
        return given._held
    if isinstance(given, type) and given in _OF_PYTHON:
        return _OF_PYTHON[given]
    raise TypeError(f"dtype must be a torch.dtype, got {given!r:.60}.")


def get_default_dtype() -> dtype:
    return SHOWN[defaults.dtype]


def set_default_dtype(d: dtype) -> None:
    if held_as(d) not in FLOATS:
        raise TypeError(f"The default dtype must be a float, got {d}.")
    defaults.dtype = held_as(d)


def complex_of(held: DType) -> DType:
    if held == native.float16:
        raise unsupported("complex32")
    return native.complex128 if held in native.DOUBLES else native.complex64


def real_of(held: DType) -> DType:
    return {native.complex64: native.float32, native.complex128: native.float64}.get(held, held)


def floating(held: DType) -> DType:
    """What a function such as `sin` gives for it."""
    return held if held in native.INEXACT else defaults.dtype


def category(held: DType) -> int:
    return 2 if held in FLOATS else 3 if held in COMPLEX else 1 if held in INTEGERS else 0


@functools.cache
def promoted(a: DType, b: DType) -> DType:
    """An integer never widens a float."""
    low, high = sorted((a, b), key=category)
    if category(low) < min(category(high), 2):
        return high
    if native.bfloat16 in (a, b) or (low in FLOATS and high in COMPLEX):
        return a if a == b else np.promote_types(*(native.float32 if x.itemsize < 4 else x for x in (a, b)))
    return np.promote_types(a, b)


def of_number(number: Any) -> DType:
    if isinstance(number, builtins.bool | int):
        return native.bool_ if isinstance(number, builtins.bool) else native.int64
    return complex_of(defaults.dtype) if isinstance(number, complex) else defaults.dtype


def by_rank(levels: Iterable[DType | None]) -> DType:
    """From those of (tensors with axes, tensors without, numbers). A later one counts by its category."""
    result, *others = (level for level in levels if level is not None)
    for other in others:
        if category(other) > category(result):
            result = complex_of(result) if result in FLOATS else other
    return result


def promote_types(type1: dtype, type2: dtype) -> dtype:
    return SHOWN[promoted(held_as(type1), held_as(type2))]


def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    return category(held_as(from_)) <= category(held_as(to))


class finfo:
    """The limits of a float dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        limits: Any = jnp.finfo(held_as(type, defaults.dtype))  # type: ignore[no-untyped-call]
        self.bits, self.dtype = limits.bits, limits.dtype.name
        self.eps, self.max, self.min = float(limits.eps), float(limits.max), float(limits.min)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0**-limits.precision


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        limits = np.iinfo(held_as(type))
        self.bits, self.dtype, self.max, self.min = limits.bits, limits.dtype.name, limits.max, limits.min
