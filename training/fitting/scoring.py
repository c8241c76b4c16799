"""The loss and the metrics of one batch, in a form that adds up to those of an epoch.

A score is split into *parts*, each a value with a weight: one for each built-in loss or metric in it, and one
for the rest. The epoch's score is the sum of the parts' weighted means.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax

import vbtensor as vb
from vbtensor.extend import nests, tally

from .fields import called, inputs_of, target_of
from .metrics import BatchMean, Score, in_order, one_figure
from .nested import each_tensor, tensors_in

TOTAL = -1.0  # the weight of a part that is summed over the batches and not averaged

Terms = Sequence[tally.Term]
Part = tuple[Any, Any]
StepMetrics = Sequence[Score | None]


class Outputs(NamedTuple):
    """What the metrics that need a whole epoch are given."""

    prediction: Any
    target: Any
    wanted: tuple[int, ...]  # the positions of those metrics
    needed: tuple[int, ...]  # those of them whose parts are no stand-in
    ignored: tuple[int, ...]  # the labels that the loss ignores


class Scored(NamedTuple):
    """One batch's loss, and what `Means` counts."""

    loss: vb.Tensor
    parts: vb.Tensor  # (1 + scores, parts, 2), one array since each costs a read; row 0 counts the samples
    outputs: Outputs | None
    terms: Terms


def checked_metrics(caller: str, loss: Score | None, metrics: Mapping[str, Score] | None) -> dict[str, Score]:
    if loss is None and metrics:
        raise TypeError(
            f"{caller}: with loss=None the model returns its loss, so metrics have no prediction."
        )
    if loss is not None and not callable(loss):
        raise TypeError(f"{caller}: loss is a {type(loss).__name__}; give a function, like layers.mse_loss.")
    if str(getattr(getattr(loss, "func", loss), "__module__", "")).startswith("torch."):
        raise TypeError(f"{caller}: the loss is PyTorch's. Give vbtensor's, such as layers.cross_entropy.")
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise TypeError(f'{caller}: metrics is {metrics!r}; write {{"accuracy": training.accuracy}}.')
    for name in metrics:
        if not isinstance(name, str) or name in ("epoch", "loss", "seconds") or name.startswith("val_"):
            raise ValueError(f"{caller}: {name!r} cannot name a metric, as the history uses it. Rename it.")
    return dict(metrics)


def predicted(model: vb.Module, loss: Score | None, batch: Any) -> tuple[Score, Any]:
    """The loss and the prediction. A model that gives its own loss runs as that, to have its count heard."""
    if loss is None:
        return lambda prediction, target: called(model, batch), ()
    return loss, called(model, inputs_of(batch))


def score_batch(loss: Score, prediction: Any, metrics: StepMetrics, batch: Any) -> Scored:
    """To be called while a step is traced."""
    target, shape = target_of(batch), _target_shape(prediction, batch)
    value, calls = _heard(loss, prediction, target)
    terms = [term for term in calls if term.reduced]
    if not isinstance(value, vb.Tensor) or value.size != 1:
        got = f"shape {value.shape}" if isinstance(value, vb.Tensor) else f"a {type(value).__name__}"
        raise ValueError(f"the loss function returned {got}; return one tensor, the mean over the batch.")
    size = math.prod(shape)
    rows = [[(shape[0], 0)], _parts(loss, value, terms, prediction, target, size)]
    prediction, wanted, needed = each_tensor(lambda x: x.detach(), prediction), [], []
    for position, metric in enumerate(metrics):
        if metric is not None and adds_up(metric, prediction, target, calls):
            result, own = _tallied(metric, prediction, target, calls)
            rows.append(_parts(metric, result, own, prediction, target, size))
            if isinstance(metric, BatchMean) or (
                own[-1].prediction is prediction and own[-1].target is target
            ):
                continue
        else:
            rows.append([])
            needed.append(position)
        wanted.append(position)
    ignored = tuple(term.ignore_index for term in calls if term.ignore_index is not None)
    outputs = None
    if wanted:  # a copy of the target is the step's own: the caller cannot reuse it, and it covers every host
        target = each_tensor(lambda x: x.clone().detach(), target)
        outputs = Outputs(prediction, target, tuple(wanted), tuple(needed), ignored)
    return Scored(value, _table(rows, _summing_dtype(value)), outputs, terms)


def _summing_dtype(value: vb.Tensor) -> Any:
    return vb.float64 if value.dtype == vb.float64 else vb.float32


def _target_shape(prediction: Any, batch: Any) -> tuple[int, ...]:
    """The shape that a mean over the batch is taken over. The inputs may be nodes, or time-major."""
    predictions, targets, inputs = (
        [x.shape for x in tensors_in(nest) if x.shape]
        for nest in (prediction, target_of(batch), inputs_of(batch))
    )
    matching = [shape for shape in targets if predictions and shape[0] == predictions[0][0]]
    return [*matching, *targets, *(shape[:1] for shape in predictions + inputs), (1,)][0]


def _heard(score: Score, prediction: Any, target: Any, loss: Terms = ()) -> tuple[Any, Terms]:
    with vb.enable_grad():
        return tally.listen(score, *in_order(score, prediction, target), loss=loss)


def _tallied(score: Score, prediction: Any, target: Any, loss: Terms = ()) -> tuple[Any, Terms]:
    """The score, and the means and sums in it."""
    value, calls = _heard(score, prediction, target, loss)
    return value, [term for term in calls if term.reduced]


def _tried(score: Score, prediction: Any, target: Any, loss: Terms = ()) -> tuple[Any, Terms]:
    """`_tallied` in a trace of its own, which can change no tensor. No terms if the score cannot run."""
    outcome: list[tuple[Any, Terms]] = []
    try:
        jax.eval_shape(lambda: outcome.append(_tallied(score, prediction, target, loss)))
    except Exception:  # NumPy code, for one. A real fault shows when the score is called in earnest.
        return None, ()
    return outcome[0]


def adds_up(metric: Score, prediction: Any, target: Any, loss: Terms = ()) -> bool:
    """Whether it is declared a mean, or returns just what a built-in loss or metric gave it."""
    if isinstance(metric, BatchMean):
        return True
    if in_order(metric, 0, 1) != (0, 1):
        return False
    value, terms = _tried(metric, prediction, target, loss)
    return bool(terms) and terms[-1].value is value


def _parts(score: Score, value: Any, terms: Terms, prediction: Any, target: Any, size: int) -> list[Part]:
    if terms and terms[-1].value is value:
        return [(value, TOTAL if terms[-1].count is None else terms[-1].count)]
    value = value if isinstance(value, vb.Tensor) else vb.tensor(one_figure(value))
    slopes = _slopes(value, terms)
    sums = any(term.count is None for term in terms)
    doubled = _slopes_when_doubled(score, prediction, target, len(terms)) if sums else slopes
    parts = []
    with vb.no_grad():
        for term, slope, other in zip(terms, slopes, doubled, strict=True):
            weight = term.count
            if weight is None:  # a sum: is it divided by something that grows with the batch?
                constant, averaged = slope == other, abs(slope - 2 * other) < 1e-2 * abs(slope)
                weight = vb.where(constant, TOTAL, vb.where(averaged, 1 / abs(slope), 0))
                slope = vb.where(constant | averaged, slope, 0)
            share = slope * term.value
            parts.append((vb.where(vb.isfinite(share), share, 0), weight))
        whole = value.astype(_summing_dtype(value)).mean()
        return [(whole - sum(share for share, _ in parts), size), *parts]


def _slopes(value: vb.Tensor, terms: Terms) -> list[vb.Tensor]:
    """By how much each term is scaled in `value`."""
    taped = [term.value for term in terms if term.value.requires_grad and value.requires_grad]
    seed = vb.ones_like(value) / value.size
    slopes = vb.grad(value, taped, seed, retain_graph=True, allow_unused=True) if taped else ()
    found = {
        id(x): slope.astype(vb.float32) for x, slope in zip(taped, slopes, strict=True) if slope is not None
    }
    return [found.get(id(term.value), vb.zeros(())) for term in terms]


def _slopes_when_doubled(score: Score, prediction: Any, target: Any, count: int) -> list[vb.Tensor]:
    """`_slopes` for the batch twice over, or NaN. XLA drops all of that but the scales."""
    doubled = each_tensor(lambda x: vb.concat([x, x]).detach() if x.ndim else x, (prediction, target))
    with vb.rng(0):
        if len(_tried(score, *doubled)[1]) == count:
            return _slopes(*_tallied(score, *doubled))
    return [vb.tensor(math.nan)] * count


@vb.no_grad
def _table(rows: Sequence[Sequence[Part]], dtype: Any) -> vb.Tensor:
    width = max(map(len, rows))
    cells: list[Any] = []
    nests.flatten([[*row, *[(0, 0)] * (width - len(row))] for row in rows], cells)
    numbers = [x.astype(dtype) if isinstance(x, vb.Tensor) else vb.tensor(x, dtype) for x in cells]
    return vb.stack(numbers).reshape(len(rows), width, 2)
