"""Scores of one batch, and their means over many."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

import vbtensor as vb

Score = Callable[[Any, Any], vb.Tensor]
"""A loss or a metric: `score(prediction, target)`, the mean over a batch."""

_STEPS_IN_FLIGHT = 8


def accuracy(prediction: Any, target: Any) -> vb.Tensor:
    """The share of samples whose largest logit, along the last axis, is at the target class.

    `target` holds classes, or has the prediction's shape and is one-hot or soft. For one logit per sample,
    the class is 1 where it is positive.
    """
    prediction, target = (x if isinstance(x, vb.Tensor) else vb.tensor(x) for x in (prediction, target))
    if prediction.shape[1:] in ((), (1,)) and target.shape in (prediction.shape, prediction.shape[:1]):
        right = (prediction.reshape(-1) > 0) == (target.reshape(-1) > 0.5)
    elif target.shape == prediction.shape[:-1]:
        right = prediction.argmax(-1) == target
    elif target.shape == prediction.shape:
        right = prediction.argmax(-1) == target.argmax(-1)
    else:
        raise ValueError(
            f"accuracy: the prediction is {prediction.shape} and the target {target.shape}. Classes go on "
            f"the last axis, so the target should be {prediction.shape[:-1]}."
        )
    return right.astype(vb.float32).mean()  # type: ignore[no-any-return]


def checked_metrics(caller: str, loss: Score, metrics: Mapping[str, Score] | None) -> dict[str, Score]:
    if not callable(loss):
        raise TypeError(f"{caller}: loss is a {type(loss).__name__}; give a function, like layers.mse_loss.")
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise TypeError(f'{caller}: metrics is {metrics!r}; write {{"accuracy": training.accuracy}}.')
    for name in metrics:
        if not isinstance(name, str) or name in ("epoch", "loss", "seconds") or name.startswith("val_"):
            raise ValueError(f"{caller}: {name!r} cannot name a metric, as the history uses it. Rename it.")
    return dict(metrics)


def score_batch(
    model: vb.Module, loss: Score, metrics: Sequence[Score], batch: Sequence[Any]
) -> tuple[vb.Tensor, vb.Tensor]:
    """The loss, and the loss and the metrics in one vector, which costs the host a single read."""
    *inputs, target = batch
    prediction = model(*inputs)
    value = loss(prediction, target)
    if not isinstance(value, vb.Tensor) or value.size != 1:
        got = f"shape {value.shape}" if isinstance(value, vb.Tensor) else f"a {type(value).__name__}"
        raise ValueError(f"the loss function returned {got}; return one tensor, the mean over the batch.")
    dtype = vb.float64 if value.dtype == vb.float64 else vb.float32
    with vb.no_grad():
        scores = [value, *(metric(prediction, target) for metric in metrics)]
        tensors = (score if isinstance(score, vb.Tensor) else vb.tensor(score) for score in scores)
        return value, vb.stack([score.astype(dtype).mean() for score in tensors])


def batch_size(caller: str, batch: object) -> int:
    if isinstance(batch, tuple | list) and len(batch) >= 2:
        for part in (batch[0], *jax.tree.leaves(batch)):  # the first nearly always answers
            if shape := getattr(part, "shape", ()):
                return int(shape[0])
    raise TypeError(
        f"{caller}: a batch is a {type(batch).__name__}, but must be a tuple of arrays, (input, target) or "
        "(input, ..., target). For an autoencoder, use DataLoader((x, x), ...)."
    )


class Means:
    """Means of per-batch scores, weighted by batch size and summed in order in float64.

    A batch's scores are read some steps after it was started, so that the device never waits for the host.
    """

    def __init__(self, count: int) -> None:
        self.sums, self.samples, self.batches = [0.0] * count, 0, 0
        self.diverged: tuple[int, float] | None = None  # the first batch without a finite loss, and its loss
        self._unread: collections.deque[tuple[vb.Tensor, int]] = collections.deque()

    def add(self, scores: vb.Tensor, size: int) -> None:
        self._unread.append((scores, size))
        self.batches += 1
        if len(self._unread) > _STEPS_IN_FLIGHT:
            # Every public way to read waits for the range checks of the newest step.
            self._count(np.asarray(self._unread[0][0]._read()).tolist())

    def wait(self) -> None:
        """Count every batch added so far, and raise what the checks in its step have found."""
        while self._unread:
            self._count(self._unread[0][0].numpy().tolist())

    def values(self) -> list[float]:
        return [total / max(self.samples, 1) for total in self.sums]

    def _count(self, values: list[float]) -> None:
        _, size = self._unread.popleft()
        self.sums = [total + value * size for total, value in zip(self.sums, values, strict=True)]
        self.samples += size
        if self.diverged is None and not math.isfinite(values[0]):
            self.diverged = self.batches - len(self._unread), values[0]
