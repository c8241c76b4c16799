"""`predict`: a model's results for many samples, joined from those of batches."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import vbtensor as vb
from vbtensor.extend import as_native, dry_run, nests, wait_for_checks

from ..data.loader import DataLoader
from .fields import called, inputs_of, names_arguments
from .joining import Shape, axes_of_length, fit_along, growing_axes, lengths_in
from .nested import leaves_of, on_host, tensors_in
from .sources import batches_of, check_arguments, prediction_source
from .steps import mode

Axes = list[list[int]] | None


def predict(model: vb.Module, *inputs: Any, batch_size: int = 256) -> Any:
    """`model(*inputs)`, worked out `batch_size` rows at a time, compiled and in eval mode.

    In place of arrays, give one data set, or one source of batches that keeps the samples' order. Its items
    are single inputs, or end with a target as in `fit`. The result is nested as the model's is, and each
    tensor in it is joined along the axis that grows with the batch.
    """
    model = as_native(model)
    if len(inputs) == 1 and _is_tuple_of_batches(model, inputs[0], batch_size):
        inputs = (list(inputs[0]),)
    data, targets = prediction_source(inputs, batch_size)
    check_arguments("predict", model, data)
    (step, probes), results, lengths, samples = _kept(weakref.ref(model)), list[Any](), [], []
    with mode(model, training=False), vb.no_grad(), batches_of(data) as batches:
        for batch in batches:
            fields = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
            given: Any = fields[: max(1, len(fields) - 1)] if targets else fields
            if names_arguments(batch, model):
                given, fields = inputs_of(batch), ()
            try:
                if not results and len(inputs) == 1 and isinstance(inputs[0], tuple):
                    _require_taken_apart(model, given)
                results.append(step(model, given))
            except (TypeError, AttributeError, RuntimeError) as error:
                if results or len(inputs) > 1 or not isinstance(inputs[0], tuple):
                    raise
                raise TypeError(
                    "predict: the model failed on a tuple of arrays as its one input. Leave out the targets, "
                    "predict(model, x), and give several inputs one by one, predict(model, a, b)."
                ) from error
            lengths.append(lengths_in(given))
            samples.append([*lengths_in(fields[len(given) :]), *lengths[-1], 1][0])
            if len(results) == 1:
                first = given
        if not results:
            raise ValueError("predict: the data is empty. Give at least one sample.")
        if isinstance(data, DataLoader) and len(results) == len(data) and data.collate_fn is not None:
            samples = [
                min(data.batch_size, len(data.dataset) - i * data.batch_size) for i in range(len(data))
            ]
        wait_for_checks()
        if len(results) == 1:
            return results[0]

        def growing() -> Axes:
            if (shapes := tuple(x.shape for x in tensors_in((first, results[0])))) not in probes:
                probes[shapes] = growing_axes(model, first, samples[0])
            return probes[shapes]

        return _joined(results, samples, lengths, growing)


def _is_tuple_of_batches(model: vb.Module, data: Any, batch_size: int) -> bool:
    """Whether it is a tuple of tuples that cannot be the model's one input."""
    if not (isinstance(data, tuple) and data and all(isinstance(item, tuple | list) for item in data)):
        return False
    if not all(getattr(leaf, "shape", ()) for leaf in leaves_of(data)):
        return False
    if len(set(lengths_in(data))) == 1:
        with contextlib.suppress(Exception), mode(model, training=False), vb.no_grad():
            dry_run(lambda model, x: model(x) is None, model, next(iter(DataLoader(data, batch_size))))
            return False
    return True


def _joined(
    results: list[Any], samples: list[int], lengths: list[list[int]], growing: Callable[[], Axes]
) -> Any:
    rows: list[list[Any]] = [[] for _ in results]
    structures = [nests.flatten(result, row) for result, row in zip(on_host(results), rows, strict=True)]
    if any(structure != structures[0] for structure in structures):
        raise ValueError("predict: the model's results are nested differently from batch to batch.")

    def join(position: int, parts: Sequence[Any]) -> Any:
        if all(part is None or isinstance(part, str) for part in parts) and len(set(parts)) == 1:
            return parts[0]
        if np.ndim(parts[-1]) < np.ndim(parts[0]) and samples[-1] == 1 and (probe := growing()) is not None:
            # `squeeze()` also takes the batch's axis from a last batch of one.
            one = [1 if axis in probe[position] else n for axis, n in enumerate(np.shape(parts[0]))]
            if [n for n in one if n != 1] == [n for n in np.shape(parts[-1]) if n != 1]:
                parts = [*parts[:-1], np.reshape(parts[-1], one)]
        shapes = [np.shape(part) for part in parts]
        axes = axes_of_length(shapes, samples)
        if (len(axes) != 1 or len(set(samples)) == 1) and (probe := growing()) is not None:
            axes = [axis for axis in probe[position] if fit_along(shapes, axis)]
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


@functools.lru_cache(maxsize=8)
def _kept(_model: object) -> tuple[Callable[..., Any], dict[tuple[Shape, ...], Axes]]:
    """A model's step, and a place for the results of `growing_axes`, each of which costs a trace."""

    def predict_step(model: vb.Module, inputs: Any) -> Any:
        return called(model, inputs)

    return vb.jit(predict_step), {}


def _require_taken_apart(model: vb.Module, given: Any) -> None:
    """A trace refuses to stack a tuple of arrays into one input, which a deferred call would do."""
    try:
        dry_run(lambda *x: [model(*x)][:0], *given)
    except RuntimeError as error:
        if str(error).startswith("NumPy needs"):  # any other value, the model may read
            raise
