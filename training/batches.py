"""From a data set to a batch: picking rows of arrays, stacking samples, and making tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import vbtensor as vb
from vbtensor.core.context import x64
from vbtensor.core.dtypes import as_dtype, host_array
from vbtensor.core.variable import wrap


def map_leaves(fn: Callable[..., Any], *trees: Any) -> Any:
    """Apply `fn` across nested tuples and dicts. Unlike in JAX, a list is data and dicts keep order."""
    first = trees[0]
    if isinstance(first, Mapping):
        if not all(isinstance(tree, Mapping) and tree.keys() == first.keys() for tree in trees):
            raise ValueError(f"DataLoader: one sample has the keys {list(first)} and another does not.")
        return {key: map_leaves(fn, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple):
        if not all(isinstance(tree, tuple) and len(tree) == len(first) for tree in trees):
            raise ValueError(f"DataLoader: one sample is a tuple of {len(first)} and another is not.")
        items = [map_leaves(fn, *column) for column in zip(*trees, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else tuple(items)
    return fn(*trees)


class Columns:
    """Arrays with one row for each sample, alone or in a tuple or dict. Indexing picks rows of each."""

    def __init__(self, arrays: Any) -> None:
        self.arrays = map_leaves(_as_numpy, arrays)
        self.on_disk = any(
            isinstance(array, np.memmap) for array in jax.tree.leaves(arrays, lambda x: isinstance(x, list))
        )
        shapes = [array.shape for array in jax.tree.leaves(self.arrays)]
        if not shapes or not all(shapes) or len({shape[0] for shape in shapes}) > 1:
            raise ValueError(
                f"DataLoader: the arrays have shapes {shapes}, but need the same length along axis 0. Give "
                "one split, such as (images, labels), or a list of samples."
            )
        self.length: int = shapes[0][0]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: int | NDArray[np.intp]) -> Any:
        return map_leaves(lambda array: array[rows], self.arrays)


def collate(samples: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field."""
    return map_leaves(_stack, *samples)


def as_tensors(batch: Any) -> Any:
    """Numeric arrays become tensors, and arrays of strings or objects become lists."""
    return map_leaves(_as_tensor, batch)


def as_step_arguments(rows: Any) -> Any:
    """Tensors round freshly picked rows, left in NumPy for the compiled step that transfers them."""
    return map_leaves(
        lambda x: wrap(np.asarray(x, as_dtype(x.dtype))) if x.dtype.kind in "biuf" else _as_tensor(x), rows
    )


def _stack(*values: Any) -> Any:
    first = values[0]
    if isinstance(first, list) and any(getattr(item, "ndim", 0) for item in first):
        return collate([tuple(value) for value in values])  # [image, label], and not a list of numbers
    if not (isinstance(first, int | float | list) or hasattr(first, "__array__")) or isinstance(first, str):
        if hasattr(first, "__array_interface__"):
            raise TypeError(
                f"DataLoader: a sample holds a {type(first).__name__}. Return an array instead, such as "
                "np.asarray(image, np.float32) / 255."
            )
        return list(values)
    if hasattr(first, "__array__"):
        values = tuple(map(_as_numpy, values))
    if len(shapes := {np.shape(value) for value in values}) > 1:
        raise ValueError(
            f"DataLoader: cannot stack samples of shapes {sorted(shapes)[:4]}. Give them one size, or pad "
            "them in a collate_fn. Whole arrays go in a tuple, (x, y), not in a list."
        )
    return np.stack(values) if hasattr(first, "__array__") else _as_numpy(list(values))


def _as_numpy(values: Any) -> NDArray[Any]:
    """A view of an array, so that a memory map stays on disk. Lists give 32 bits, as in `vb.tensor`."""
    if isinstance(values, vb.Tensor):
        return values.numpy()
    if not isinstance(values, list | range):
        return np.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError:  # of different lengths: a collate_fn can pad them
        return np.fromiter(values, object)
    if array.dtype.kind in "US":  # NumPy would turn the numbers among strings into strings
        return np.asarray(values, object)
    if len(values) and hasattr(values[0], "dtype"):
        return array
    if array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
        return array.astype(np.int32)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _as_tensor(value: Any) -> Any:
    if isinstance(value, list):
        return [as_tensors(item) for item in value]
    if isinstance(value, vb.Tensor | str) or not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "OUSMm":
        return array.tolist()
    with x64(array.dtype.itemsize == 8):
        return wrap(_to_device(host_array(value)))


@jax.jit
def _to_device(array: Any) -> Any:
    """A compiled call takes a NumPy argument in C++, several times faster than `jax.device_put` does."""
    return array
