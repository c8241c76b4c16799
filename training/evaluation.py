"""Running a model over data without training it."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

import vbtensor as vb

from .batches import map_leaves
from .loader import DataLoader
from .metrics import Means, Score, batch_size, checked_metrics, score_batch


def evaluate(
    model: vb.Module, loss: Score, data: Iterable[Any], *, metrics: Mapping[str, Score] | None = None
) -> dict[str, float]:
    """The mean of `"loss"` and of each metric over all samples, compiled and in eval mode.

    `loss`, `data` and `metrics` are as in `fit`. The model's mode and the random state are left as they were.
    """
    metrics = checked_metrics("evaluate", loss, metrics)
    check_arguments("evaluate", model, data)
    step, means = _scoring_step(weakref.ref(model), loss, tuple(metrics.values())), Means(1 + len(metrics))
    random_state = vb.get_rng_state()  # how often a run is validated must not change what it learns
    try:
        with mode(model, training=False), vb.no_grad(), batches_of(data) as batches:
            for batch in batches:
                size = batch_size("evaluate", batch)
                means.add(step(model, batch), size)
            means.wait()
    finally:
        vb.set_rng_state(random_state)
    if not means.samples:
        raise ValueError("evaluate: the data is empty, so there is nothing to average.")
    return dict(zip(["loss", *metrics], means.values(), strict=True))


def predict(model: vb.Module, *inputs: Any, batch_size: int = 256) -> Any:
    """`model(*inputs)`, worked out `batch_size` rows at a time, compiled and in eval mode.

    In place of arrays, give one `DataLoader` that does not shuffle. Its batches are single inputs, or end
    with a target as in `fit`. The result is a tensor, or a tuple or dict of them if the model returns one.
    """
    loader = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], DataLoader) else None
    if loader is None:
        parts = jax.tree.leaves(inputs, lambda part: isinstance(part, vb.Tensor | list))
        if not parts or not all(hasattr(part, "shape") for part in parts):
            raise TypeError("predict: give arrays with one row for each sample, or one DataLoader.")
    elif loader.shuffle or loader.drop_last:
        raise ValueError(
            "predict: with shuffle or drop_last, the results would not line up with the samples."
        )
    data = DataLoader(inputs, batch_size) if loader is None else loader
    check_arguments("predict", model, data)
    step, results = _predicting_step(weakref.ref(model)), []
    with mode(model, training=False), vb.no_grad(), batches_of(data) as batches:
        for batch in batches:
            if loader is not None:
                batch = batch[: max(1, len(batch) - 1)] if isinstance(batch, tuple) else (batch,)
            results.append(step(model, batch))
    if not results:
        raise ValueError("predict: the data is empty. Give at least one sample.")
    return map_leaves(_joined, *results)


def _joined(*parts: Any) -> Any:
    if isinstance(parts[0], list):
        return [map_leaves(_joined, *column) for column in zip(*parts, strict=True)]
    if not getattr(parts[0], "ndim", 0):
        raise ValueError(f"predict: the model returned {parts[0]!r}, which has no row for each sample.")
    # On the host, since a device would compile a program for each number of parts.
    return vb.tensor(np.concatenate([part.numpy() for part in parts]))


# Kept so that a call in each epoch compiles once. The weak reference gives each model a step of its own
# without keeping it alive.
@functools.lru_cache(maxsize=8)
def _scoring_step(_: object, loss: Score, metrics: tuple[Score, ...]) -> Callable[..., Any]:
    def evaluate_step(model: vb.Module, batch: Any) -> vb.Tensor:
        return score_batch(model, loss, metrics, batch)[1]

    return vb.jit(evaluate_step)


@functools.lru_cache(maxsize=8)
def _predicting_step(_: object) -> Callable[..., Any]:
    def predict_step(model: vb.Module, inputs: Any) -> Any:
        return model(*inputs)

    return vb.jit(predict_step)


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
        yield iter(data)
