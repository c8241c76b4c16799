"""The argument checks that every kernel makes. They look at shapes and types, and compute nothing."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dispatch import TensorLike
from ..core.dtypes import FLOATS, INTEGERS
from ..core.variable import Variable
from ..ops.arguments import as_array, as_int, one_axis
from ..sparse import SparseCsr


def same_shape(name: str, first: TensorLike, *others: TensorLike) -> None:
    shape = as_array(first).shape
    for other in others:
        if (found := as_array(other).shape) != shape:
            raise ValueError(
                f"{name}: shapes {shape} and {found} must be equal. A kernel does not broadcast; use "
                "vb.broadcast_to first."
            )


def rank(name: str, what: str, shape: Sequence[int], *axes: str) -> None:
    if len(shape) != len(axes):
        raise ValueError(
            f"{name}: {what} must have rank {len(axes)}, ({', '.join(axes)}), but its shape is "
            f"{tuple(shape)}. Reshape it first."
        )


def matrices(a: TensorLike, b: TensorLike) -> None:
    left, right = as_array(a).shape, as_array(b).shape
    rank("matmul", "a", left, "rows", "inner")
    rank("matmul", "b", right, "inner", "columns")
    if left[1] != right[0]:
        raise ValueError(
            f"matmul: shapes {left} and {right} do not fit, as {left[1]} is not {right[0]}. Transpose one."
        )


def number(name: str, what: str, value: Any) -> Any:
    """A Python number, or the scalar tensor that `vb.jit` makes of one."""
    if isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and not value.ndim):
        return value.item() if isinstance(value, np.generic | np.ndarray) else value
    if getattr(value, "shape", None) != ():
        raise TypeError(f"{name}: {what} must be one number, got {value!r:.60}.")
    return value


def huber_delta(delta: Any) -> Any:
    delta = number("huber_loss", "delta", delta)
    if isinstance(delta, int | float) and not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}.")
    return delta


def span(t: TensorLike, axis: int, start: int, length: int) -> tuple[slice, ...]:
    """The index that a kernel's `slice` stands for."""
    shape = as_array(t).shape
    axis = one_axis("slice", axis, shape)
    start, length = as_int("slice", "start", start, 0), as_int("slice", "length", length, 0)
    if start + length > shape[axis]:
        raise ValueError(
            f"slice: start {start} and length {length} run past the end of axis {axis} of shape {shape}. "
            f"They may add up to {shape[axis]}."
        )
    return (slice(None),) * axis + (slice(start, start + length),)


def joinable(parts: Sequence[TensorLike], axis: int) -> int:
    if not isinstance(parts, Sequence) or not parts:
        raise ValueError("concat: pass a non-empty list of tensors, as in concat([a, b], axis).")
    shapes = [as_array(part).shape for part in parts]
    axis = one_axis("concat", axis, shapes[0])
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"concat: shapes {shapes} must be equal along every axis but {axis}.")
    return axis


def sparse_product(csr: SparseCsr, dense: TensorLike) -> None:
    if not isinstance(csr, SparseCsr):
        raise TypeError(f"spmm: the vb.SparseCsr comes first, got {type(csr).__name__}.")
    if len(shape := as_array(dense).shape) != 2 or shape[1] != csr.shape[0]:
        raise ValueError(
            f"spmm computes dense @ csr, so for a {csr.shape} matrix dense must be (batch, {csr.shape[0]}), "
            f"got {shape}."
        )


def labelled_rows(logits: TensorLike, targets: TensorLike, mask: TensorLike | None) -> None:
    name, shape = "masked_cross_entropy", as_array(logits).shape
    rank(name, "logits", shape, "rows", "vocabulary")
    if not shape[1]:
        raise ValueError(f"{name}: logits are {shape}, but the vocabulary needs at least one entry.")
    for what, values in ("targets", targets), ("mask", mask):
        if values is not None and (found := as_array(values).shape) != shape[:1]:
            raise ValueError(f"{name}: {what} must be {shape[:1]}, one per row of {shape}, got {found}.")
    if shape[0] and (dtype := as_array(targets).dtype) not in INTEGERS:
        raise TypeError(f"{name}: targets must be integers, got {dtype}. Convert with .astype(vb.int32).")


def tensor(name: str, what: str, value: Any) -> None:
    if not isinstance(value, Variable):
        raise TypeError(
            f"{name} works in place, so {what} must be a tensor, got {type(value).__name__}. Make one with "
            "vb.tensor, or share a NumPy buffer with vb.scibasic.Tensor.wrap."
        )


def adamw_state(**tensors: Any) -> None:
    name = "try_adamw_step"
    for what, value in tensors.items():
        tensor(name, what, value)
        if value.dtype not in FLOATS:
            raise TypeError(f"{name}: {what} must hold floats, got {value.dtype}.")
        if value.shape != (shape := tensors["param"].shape):
            raise ValueError(f"{name}: {what} is {value.shape} but param is {shape}. They must match.")
    if len({id(getattr(value, "_storage", value)) for value in tensors.values()}) < len(tensors):
        raise ValueError(f"{name}: {', '.join(tensors)} are all written, so each needs a storage of its own.")


def adamw_settings(**settings: Any) -> list[Any]:
    name = "try_adamw_step"
    values = {what: number(name, what, value) for what, value in settings.items()}
    for what in "bias_correction1", "bias_correction2":
        if isinstance(values[what], int | float) and not values[what] > 0:
            raise ValueError(
                f"{name}: {what} must be positive, got {values[what]}. Pass 1 - beta ** step, and count "
                "steps from 1."
            )
    return [float(value) if isinstance(value, int) else value for value in values.values()]
