"""What `fit`, `evaluate` and `predict` take their batches from."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import jax
import numpy as np

import vbtensor as vb

from ..data.batches import readable
from ..data.loader import DataLoader
from .joining import lengths_in
from .nested import each_leaf, leaves_of, tensors_in


def check_arguments(caller: str, model: object, *sources: object) -> None:
    if not isinstance(model, vb.Module):
        raise TypeError(
            f"{caller}: the first argument is a {type(model).__name__}; give the model, a Module."
        )
    for data in sources:
        arrays = isinstance(data, tuple | list) and any(hasattr(part, "shape") for part in data)
        if arrays or hasattr(data, "shape") or isinstance(data, Mapping) or not isinstance(data, Iterable):
            raise TypeError(
                f"{caller}: the data is a {type(data).__name__} and not a source of batches. Wrap it: "
                "training.DataLoader((x, y), batch_size=128)."
            )


def length_of(data: object) -> int | None:
    """The number of batches, if it is known. PyTorch's loader has `__len__` even where that raises."""
    with contextlib.suppress(TypeError):
        return len(data) if isinstance(data, Sized) else None
    return None


@contextlib.contextmanager
def batches_of(data: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """An iterator whose threads end with the block, even if a kept traceback refers to it."""
    if isinstance(data, DataLoader):
        with contextlib.closing(data._for_compiled_step()) as batches:
            yield batches
    else:
        yield (each_leaf(_traceable, dict(x) if isinstance(x, Mapping) else x) for x in data)


def _traceable(leaf: Any) -> Any:
    """Another library's array, as from PyTorch's loader, in NumPy."""
    foreign = hasattr(type(leaf), "__array__") and not isinstance(leaf, (vb.Tensor, jax.Array, np.generic))
    return readable(leaf) if foreign else leaf


def prediction_source(inputs: tuple[Any, ...], batch_size: int) -> tuple[Iterable[Any], bool]:
    """The batches, and whether those of several fields end with a target."""
    data = inputs[0] if len(inputs) == 1 else None
    parts = leaves_of(inputs)
    if parts and not isinstance(data, list) and all(hasattr(part, "shape") for part in parts):
        return DataLoader(inputs, batch_size), False
    if isinstance(data, Mapping | tuple | str) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise TypeError("predict: give arrays with one row for each sample, one data set or one DataLoader.")
    if isinstance(data, list) and data and not isinstance(data[0], tuple | list):
        raise TypeError(
            "predict: a list of single items could hold samples or batches. For samples, give arrays or "
            "training.DataLoader(samples, 256); for batches, a list of tuples, [(x,), ...]."
        )
    are_batches = isinstance(data, list) and _holds_batches(data)
    if not are_batches and hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return DataLoader(data, batch_size), True
    if not _keeps_order(data):
        raise ValueError(
            "predict: with shuffle, drop_last or a sampler that reorders or leaves out samples, the results "
            "would not line up with the samples. Give the data set itself."
        )
    return data, True  # type: ignore[return-value]


def _holds_batches(items: list[Any]) -> bool:
    """Whether a list of `(input, ..., target)` holds batches, as in `fit`, and not samples."""
    if not items or len(items[0]) < 2:
        return True
    first = items[0]
    if not (rows := lengths_in(first[-1])):
        return False
    if len({tuple(x.shape for x in tensors_in(item)) for item in items}) > 1:  # samples would stack
        return True
    inputs, target = tensors_in(first[:-1]), tensors_in(first[-1])[0]
    labelled_rows = math.prod(target.shape) == rows[0] and any(len(x.shape) > 1 for x in inputs)
    if rows[0] in lengths_in(inputs) and (labelled_rows or len(items) == 1 or isinstance(first, list)):
        return True
    raise TypeError(
        f"predict: the items of this list have shapes {[tuple(x.shape) for x in tensors_in(first)]}, and "
        "could be samples or batches. For samples, give training.DataLoader(samples, 256); for batches, "
        "iter(batches)."
    )


def _keeps_order(data: Any) -> bool:
    if getattr(data, "shuffle", False) is True or getattr(data, "drop_last", False):
        return False
    if isinstance(data, DataLoader) and data.sampler is not None:
        return list(data.sampler) == list(range(len(data.dataset)))
    # PyTorch's loader leaves the order to its samplers, unless the data set is a stream.
    batches, samples = getattr(data, "batch_sampler", None), getattr(data, "dataset", None)
    stream = any(kind.__name__ == "IterableDataset" for kind in type(samples).__mro__)
    if batches is None or stream or not isinstance(samples, Sized):
        return "Random" not in type(getattr(data, "sampler", None)).__name__
    return not isinstance(batches, Iterator) and [i for b in batches for i in b] == list(range(len(samples)))
