"""The helpers that `TensorComputeBase` is written with, and offers to its subclasses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..core.dispatch import TensorLike
from ..core.dtypes import FLOATS, bool_, float32, host_array, int32
from ..core.tracing import is_traced
from ..core.variable import Variable, to_device_array, wrap
from ..ops.arguments import as_array, as_int, as_shape, one_axis
from ..tensors import Tensor
from . import checks

Array = np.ndarray[Any, Any]


class KernelHelpers:
    """Reading operands into NumPy, checking them, and making tensors of the results."""

    @staticmethod
    def values(t: TensorLike) -> Array:
        """A NumPy copy of an operand. Floats come as float64, so that a result is rounded only once."""
        if is_traced(t._read() if isinstance(t, Variable) else t):
            raise RuntimeError(
                "This kernel computes with NumPy, which needs values, and a traced function (vb.jit) has "
                "none. Call it eagerly, or use JaxCompute."
            )
        array = t._host("A kernel") if isinstance(t, Variable) else np.asarray(as_array(t))
        return array.astype(np.float64 if array.dtype in FLOATS else array.dtype)

    @staticmethod
    def wrap(data: Any, shape: Sequence[int] | None = None, like: Sequence[TensorLike] = ()) -> Tensor:
        """A tensor of `data`, reshaped if a shape is given, in the dtype and class of the operands `like`."""
        array = np.asarray(data)
        if shape is not None:
            sizes = as_shape("wrap", [shape])
            if math.prod(sizes) != array.size:
                raise ValueError(f"wrap: {array.size} values do not fill shape {sizes}.")
            array = array.reshape(sizes)
        dtype = array.dtype
        if like:
            dtype = functools.reduce(jnp.promote_types, (as_array(x).dtype for x in like))
            if dtype not in FLOATS and (array.dtype in FLOATS or dtype == bool_ != array.dtype):
                dtype = float32 if array.dtype in FLOATS else int32
        make = next(filter(None, (getattr(x, "_wrap_result", None) for x in like)), wrap)
        with np.errstate(over="ignore"):
            return make(to_device_array(host_array(array, dtype)))

    @staticmethod
    def require_same_shape(a: TensorLike, b: TensorLike, name: str = "kernel") -> None:
        """Raise, in the name of the op `name`, unless the shapes are equal."""
        checks.same_shape(name, a, b)

    @staticmethod
    def require_rank4(t: TensorLike, name: str = "kernel") -> None:
        """Raise, in the name of the op `name`, unless t has four axes."""
        checks.rank(name, "the tensor", as_array(t).shape, "batch", "height", "width", "channels")

    @staticmethod
    def normalize_axis(axis: int, rank: int) -> int:
        """`axis` counted from the front. One that is out of range raises."""
        if not -rank <= as_int("normalize_axis", "axis", axis) < rank:
            raise ValueError(f"axis {axis} is out of range for rank {rank}, which has {-rank} to {rank - 1}.")
        return int(axis % rank)

    @classmethod
    def axis_layout(cls, shape: Sequence[int], axis: int) -> tuple[int, int, int]:
        """(outer, size, inner): the number of elements before, along and after an axis."""
        axis = cls.normalize_axis(axis, len(shape))
        return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])

    @staticmethod
    def conv_out_size(input: int, kernel: int, stride: int, padding: int) -> int:
        """(input + 2 * padding - kernel) // stride + 1. A window that does not fit raises."""
        name = "conv_out_size"
        room = input + 2 * as_int(name, "padding", padding, 0) - as_int(name, "the window", kernel, 1)
        if room < 0:
            raise ValueError(
                f"{name}: a window of {kernel} does not fit a side of {input} with padding {padding}. Images "
                "are NHWC."
            )
        return room // as_int(name, "stride", stride, 1) + 1

    def map_unary(self, t: TensorLike, function: Callable[[Any], Any]) -> Tensor:
        """`function` of each element. One that refuses a whole array, such as `math.sin`, gets numbers."""
        return self.wrap(_mapped(function, self.values(t)), like=[t])

    def map_binary(
        self, a: TensorLike, b: TensorLike, function: Callable[[Any, Any], Any], name: str = "map_binary"
    ) -> Tensor:
        """`function` of each pair of elements, as in `map_unary`. The shapes must be equal."""
        self.require_same_shape(a, b, name)
        return self.wrap(_mapped(function, self.values(a), self.values(b)), like=[a, b])

    def reduce_along_axis(
        self,
        t: TensorLike,
        axis: int | None,
        reducer: Callable[..., Any],
        keepdims: bool = False,
        name: str = "reduce_along_axis",
    ) -> Tensor:
        """`reducer(array, axis=1)`, such as `np.sum`, of t laid out as (outer, size, inner)."""
        lanes, shape = self._lanes(name, t, axis, keepdims)
        with np.errstate(all="ignore"):
            return self.wrap(reducer(lanes, axis=1), shape, like=[t])

    def reduce_arg_axis(self, t: TensorLike, axis: int | None, find_max: bool) -> Tensor:
        """The int32 index of the first extreme along an axis, or the flat one. NaN beats any number."""
        name = "argmax" if find_max else "argmin"
        self._require_choice(name, t, axis)
        lanes, shape = self._lanes(name, t, axis, False)
        return self.wrap((lanes.argmax(1) if find_max else lanes.argmin(1)).astype(np.int32), shape)

    def _lanes(self, name: str, t: TensorLike, axis: int | None, keepdims: bool) -> tuple[Array, list[int]]:
        """t as (outer, size, inner), and the shape that is left when `size` is reduced."""
        x = self.values(t)
        if axis is None:
            return x.reshape(1, x.size, 1), [1] * x.ndim * keepdims
        axis = one_axis(name, axis, x.shape)
        shape = [*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :]]
        return x.reshape(self.axis_layout(x.shape, axis)), shape

    @staticmethod
    def _require_choice(name: str, t: TensorLike, axis: int | None) -> None:
        shape = as_array(t).shape
        if 0 in (shape if axis is None else [shape[one_axis(name, axis, shape)]]):
            raise ValueError(f"{name}: there is nothing to choose from in shape {shape} along axis {axis}.")


def _mapped(function: Callable[..., Any], *arrays: Array) -> Array:
    with np.errstate(all="ignore"):
        if arrays[0].size > 1:  # a single element would pass for a number
            try:
                if (result := np.asarray(function(*arrays))).shape == arrays[0].shape:
                    return result
            except (TypeError, ValueError):
                pass
        each = [function(*numbers) for numbers in zip(*(array.flat for array in arrays), strict=True)]
        return np.array(each, None if each else arrays[0].dtype).reshape(arrays[0].shape)
