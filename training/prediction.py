"""`predict`: a model's results for many samples, joined from those of batches."""

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import vbtensor as vb
from vbtensor.core import faults, nests

from .dry_run import dry_run
from .evaluation import batches_of, check_arguments, mode
from .joining import Shape, axes_of_length, fit_along
from .loader import DataLoader
from .nested import leaves_of, on_host, tensors_in


def predict(model: vb.Module, *inputs: Any, batch_size: int = 256) -> Any:
    """`model(*inputs)`, worked out `batch_size` rows at a time, compiled and in eval mode.

    In place of arrays, give one data set, or one source of batches that keeps the samples' order. Its items
    are single inputs, or end with a target as in `fit`. The result is nested as the model's is, and each
    tensor in it is joined along the axis that grows with the batch.
    """
    data, targets = _source(inputs, batch_size)
    check_arguments("predict", model, data)
    step, results, lengths, samples = _predicting_step(weakref.ref(model)), [], [], []
    with mode(model, training=False), vb.no_grad(), batches_of(data) as batches:
        for batch in batches:
            fields = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
            given = fields[: max(1, len(fields) - 1)] if targets else fields
            results.append(step(model, given))
            lengths.append(_lengths(given))
            samples.append([*_lengths(fields[len(given) :]), *lengths[-1], 1][0])
            if len(results) == 1:
                first = given
        if not results:
            raise ValueError("predict: the data is empty. Give at least one sample.")
        if isinstance(data, DataLoader) and len(results) == len(data) and data.collate_fn is not None:
            samples = [
                min(data.batch_size, len(data.dataset) - i * data.batch_size) for i in range(len(data))
            ]
        faults.settle()
        if len(results) == 1:
            return results[0]
        by_rows = set(lengths[0]) == {samples[0]}
        known = _probes(weakref.ref(model), tuple(x.shape for x in tensors_in((first, results[0]))))

        def wider() -> list[Shape] | None:
            if by_rows and not known:
                known.append(_shapes_with_another_row(model, first))
            return known[0] if by_rows else None

        return _joined(results, samples, lengths, wider)


def _source(inputs: tuple[Any, ...], batch_size: int) -> tuple[Iterable[Any], bool]:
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
    # A list holds batches, as in `fit`, unless a target in it is a single number.
    are_batches = isinstance(data, list) and (not data or len(data[0]) < 2 or _lengths(data[0][-1]))
    if not are_batches and hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return DataLoader(data, batch_size), True
    # PyTorch's loader keeps its `shuffle` as the class of its sampler.
    shuffled = (
        getattr(data, "shuffle", False) is True or "Random" in type(getattr(data, "sampler", 0)).__name__
    )
    if shuffled or getattr(data, "drop_last", False):
        raise ValueError(
            "predict: with shuffle or drop_last, the results would not line up with the samples."
        )
    return data, True  # type: ignore[return-value]


def _lengths(nest: Any) -> list[int]:
    return [x.shape[0] for x in tensors_in(nest) if x.shape]


def _shapes_with_another_row(model: vb.Module, inputs: Any) -> list[Shape] | None:
    """Shapes alone cannot tell the batch's axis from another of that length, such as an LSTM's layers."""

    def shapes(model: vb.Module, inputs: Any) -> list[Shape]:
        leaves: list[Any] = []
        structure = nests.flatten(inputs, leaves)
        grown = (vb.concat([x, x[:1]]) if getattr(x, "shape", ()) else x for x in leaves)
        return [getattr(x, "shape", ()) for x in leaves_of(model(*nests.unflatten(structure, grown)))]

    try:
        return dry_run(shapes, model, inputs)  # type: ignore[no-any-return]
    except (ValueError, TypeError, IndexError, AssertionError):  # the model takes only some batch sizes
        return None


def _joined(
    results: list[Any], samples: list[int], lengths: list[list[int]], wider: Callable[[], list[Shape] | None]
) -> Any:
    rows: list[list[Any]] = [[] for _ in results]
    structures = [nests.flatten(result, row) for result, row in zip(on_host(results), rows, strict=True)]
    if any(structure != structures[0] for structure in structures):
        raise ValueError("predict: the model's results are nested differently from batch to batch.")

    def join(position: int, parts: Sequence[Any]) -> Any:
        if all(part is None or isinstance(part, str) for part in parts) and len(set(parts)) == 1:
            return parts[0]
        shapes = [np.shape(part) for part in parts]
        axes = axes_of_length(shapes, samples)
        if (len(axes) != 1 or len(set(samples)) == 1) and (probe := wider()) is not None:
            axes = _grown_axes(shapes, probe[position], samples[0])
        elif not axes and fit_along(shapes, 0):  # a row for each node of a batch of graphs, say
            axes = [0] if tuple(shape[0] for shape in shapes) in zip(*lengths, strict=False) else []
        if len(axes) != 1:
            raise ValueError(
                f"predict: for batches of {samples[0]} to {samples[-1]} samples the model returned shapes "
                f"{list(dict.fromkeys(shapes))[:4]}, which have no single axis with a row for each sample. "
                "Return only what has one, or raise batch_size to take all samples at once."
            )
        # On the host, since a device would compile a program for each number of parts.
        return vb.tensor(np.concatenate(parts, axes[0]))

    return nests.unflatten(structures[0], (join(*column) for column in enumerate(zip(*rows, strict=True))))


def _grown_axes(shapes: Sequence[Shape], wider: Shape, rows: int) -> list[int]:
    """The axes that alone grew, and in proportion, when the first batch was given another row."""
    axes = (axis for axis in range(len(wider)) if fit_along([*shapes, wider], axis))
    return [axis for axis in axes if shapes[0][axis] and wider[axis] * rows == shapes[0][axis] * (rows + 1)]


@functools.lru_cache(maxsize=64)
def _probes(_model: object, _shapes: tuple[Shape, ...]) -> list[list[Shape] | None]:
    """A place for the result of `_shapes_with_another_row`, which costs a trace."""
    return []


@functools.lru_cache(maxsize=8)  # as for the step of `evaluate`
def _predicting_step(_: object) -> Callable[..., Any]:
    def predict_step(model: vb.Module, inputs: Any) -> Any:
        return model(*inputs)

    return vb.jit(predict_step)
