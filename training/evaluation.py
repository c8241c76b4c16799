"""Scoring a model on data without training it."""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import jax
import numpy as np

import vbtensor as vb
from vbtensor.ops.random import random_state_kept

from .batches import readable
from .datasets.images import require_labels
from .loader import DataLoader
from .means import Means
from .metrics import Score
from .nested import each_leaf
from .scoring import StepMetrics, cached_step, check_batch, checked_metrics, compiled_lazily, score_batch


def evaluate(
    model: vb.Module, loss: Score, data: Iterable[Any], *, metrics: Mapping[str, Score] | None = None
) -> dict[str, float]:
    """`"loss"` and each metric over all samples, as one batch would give them, compiled and in eval mode.

    `loss`, `data` and `metrics` are as in `fit`. The model's mode and the random state are left as they were.
    """
    metrics = checked_metrics("evaluate", loss, metrics)
    check_arguments("evaluate", model, data)
    require_labels("evaluate", data)
    step = _scoring_step(weakref.ref(model), loss, tuple(metrics.values()))
    means = Means(metrics, length_of(data))
    # How often a run is validated must not change what it learns.
    with random_state_kept(), mode(model, training=False), vb.no_grad(), batches_of(data) as batches:
        for batch in batches:
            check_batch("evaluate", batch)
            means.add(*step(model, batch))
        scores = means.final()
    if not means.samples:
        raise ValueError("evaluate: the data is empty, so there is nothing to average.")
    return scores


# The weak reference gives each model a step of its own without keeping it alive.
@cached_step
def _scoring_step(_: object, loss: Score, metrics: tuple[Score, ...]) -> Callable[..., Any]:
    def make(metrics: StepMetrics) -> Callable[..., Any]:
        def evaluate_step(model: vb.Module, batch: Any) -> Any:
            scored = score_batch(loss, metrics, model(*batch[:-1]), batch)
            return scored.parts, scored.outputs

        return vb.jit(evaluate_step)

    return compiled_lazily(make, metrics)


def length_of(data: object) -> int | None:
    """The number of batches, if it is known. PyTorch's loader has `__len__` even where that raises."""
    with contextlib.suppress(TypeError):
        return len(data) if isinstance(data, Sized) else None
    return None


def check_arguments(caller: str, model: object, data: object) -> None:
    if not isinstance(model, vb.Module):
        raise TypeError(
            f"{caller}: the first argument is a {type(model).__name__}; give the model, a Module."
        )
    arrays = isinstance(data, tuple | list) and any(hasattr(part, "shape") for part in data)
    if arrays or hasattr(data, "shape") or isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise TypeError(
            f"{caller}: the data is a {type(data).__name__} and not a source of batches. Wrap it: "
            "training.DataLoader((x, y), batch_size=128)."
        )


@contextlib.contextmanager
def mode(model: vb.Module, training: bool) -> Iterator[None]:
    """Switch mode for a block. A training model keeps the parts in eval mode that its user put there."""
    before = [(module, module.training) for module in model.modules()]
    if not (training and model.training):
        model.train(training)
    try:
        yield
    finally:
        for module, flag in before:
            module.training = flag


@contextlib.contextmanager
def batches_of(data: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """An iterator whose threads end with the block, even if a kept traceback refers to it."""
    if isinstance(data, DataLoader):
        with contextlib.closing(data._for_compiled_step()) as batches:
            yield batches
    else:
        yield (each_leaf(_traceable, batch) for batch in data)


def _traceable(leaf: Any) -> Any:
    """Another library's array, as from PyTorch's loader, in NumPy."""
    foreign = hasattr(type(leaf), "__array__") and not isinstance(leaf, vb.Tensor | jax.Array | np.generic)
    return readable(leaf) if foreign else leaf
