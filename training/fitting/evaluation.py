"""Scoring a model on data without training it."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import vbtensor as vb
from vbtensor.extend import as_native, random_state_kept

from ..datasets.images import require_labels
from .fields import check_batch
from .means import Means
from .metrics import Score
from .scoring import checked_metrics
from .settings import modules_in
from .sources import batches_of, check_arguments, length_of
from .steps import for_evaluation, mode, step_for


def evaluate(
    model: vb.Module, loss: Score | None, data: Iterable[Any], *, metrics: Mapping[str, Score] | None = None
) -> dict[str, float]:
    """`"loss"` and each metric over all samples, as one batch would give them, compiled and in eval mode.

    `loss`, `data` and `metrics` are as in `fit`. The model's mode and the random state are left as they were.
    """
    metrics = checked_metrics("evaluate", loss, metrics)
    check_arguments("evaluate", model, data)
    require_labels("evaluate", data)
    model = as_native(model)
    step = step_for(model, for_evaluation, metrics, None if loss is None else model._native_score(loss))
    means = Means(metrics, length_of(data))
    # How often a run is validated must not change what it learns.
    with random_state_kept(), contextlib.ExitStack() as modes, vb.no_grad(), batches_of(data) as batches:
        for module in model, *modules_in(loss, *metrics.values()):
            if module is model or module.training:
                modes.enter_context(mode(module, training=False))
        for batch in batches:
            check_batch("evaluate", batch, loss)
            parts, outputs = step(model, batch)
            means.add(parts, outputs, step.axes)
        scores = means.final()
    if not means.samples:
        raise ValueError("evaluate: the data is empty, so there is nothing to average.")
    return scores
