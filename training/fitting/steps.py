"""The compiled steps of `fit` and `evaluate`, kept so that a later call does not compile."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import vbtensor as vb
from vbtensor.extend import buffers_if_deferred, dry_run, random_state_kept, update_if_finite

from ..optim.averaging import EMA
from ..optim.clipping import clip_grad_norm_
from ..optim.optimizer import Optimizer
from . import fingerprints
from .epoch_metrics import OVER_AN_EPOCH
from .fields import called, inputs_of, target_of
from .joining import growing_axes, lengths_in
from .metrics import Score
from .nested import each_leaf
from .scoring import Scored, StepMetrics, adds_up, predicted, score_batch


class Step:
    """Called as `step(model, ..., batch)`. The first batch tells which metrics can be compiled into it.

    Left in, the others would be guarded, and one that counts its calls would have it traced at every step.
    """

    def __init__(self, make: Callable[..., Any], metrics: Sequence[Score], *settings: Any) -> None:
        self._make, self._metrics, self._settings = make, metrics, settings
        self._compiled: Callable[..., Any] | None = None
        self.axes: Sequence[Sequence[int]] = ()  # `growing_axes` of the prediction, where they are known

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            self._compiled = self._make(self._usable(arguments[0], arguments[-1]), *self._settings)
        return self._compiled(*arguments)

    def _usable(self, model: vb.Module, batch: Any) -> StepMetrics:
        metrics = self._metrics
        plain = [getattr(metric, "func", metric) for metric in metrics]
        if all(
            getattr(m, "__module__", "").startswith("vbtensor.") and m not in OVER_AN_EPOCH for m in plain
        ):
            return metrics

        def usable(model: vb.Module, batch: Any) -> list[bool]:
            prediction = called(model, inputs_of(batch))
            return [adds_up(metric, prediction, target_of(batch)) for metric in metrics]

        try:
            kept = dry_run(usable, model, batch)
        except RuntimeError:  # the model reads values
            with mode(model, training=False), vb.no_grad(), random_state_kept():
                kept = usable(model, each_leaf(lambda x: vb.tensor(x) if hasattr(x, "shape") else x, batch))
        self.axes = growing_axes(model, inputs_of(batch), [*lengths_in(target_of(batch)), 0][0]) or ()
        return tuple(metric if keep else None for metric, keep in zip(metrics, kept, strict=True))


def step_for(
    model: vb.Module, make: Callable[..., Any], metrics: Mapping[str, Score], *settings: Any
) -> Step:
    """The step that `make(metrics, *settings)` compiles. An unhashable score gets a new one each time."""
    arguments: tuple[Any, ...] = (make, tuple(metrics.values()), *settings)
    try:
        return _kept(weakref.ref(model), *arguments)
    except TypeError:
        return Step(*arguments)


@functools.lru_cache(maxsize=16)
def _kept(_model: object, *arguments: Any) -> Step:
    """The weak reference gives each model a step of its own without keeping it alive."""
    return Step(*arguments)


def for_evaluation(metrics: StepMetrics, loss: Score | None) -> Callable[..., Any]:
    def evaluate_step(model: vb.Module, batch: Any) -> Any:
        scored = score_batch(*predicted(model, loss, batch), metrics, batch)
        return scored.parts, scored.outputs

    return vb.jit(evaluate_step)


def for_training(
    metrics: StepMetrics, loss: Score | None, max_norm: float | None, devices: Any
) -> Callable[..., Any]:
    def fit_step(model: vb.Module, optimizer: Optimizer, ema: EMA | None, batch: Any) -> Any:
        buffers = buffers_if_deferred(model)
        description, scored = described_and_scored(model, loss, metrics, batch, buffers is None)
        scored.loss.backward()
        finish_step(model, optimizer, ema, scored.loss, max_norm, buffers or ())
        return scored.parts, scored.outputs, description

    return vb.jit(fit_step, devices=devices)


def described_and_scored(
    model: vb.Module, loss: Score | None, metrics: StepMetrics, batch: Any, is_traced: bool
) -> tuple[str | None, Scored]:
    """Only a trace shows which of the loss's operands are constants, as its description must."""
    score, prediction = predicted(model, loss, batch)
    scored = score_batch(score, prediction, metrics, batch)
    if loss is None:
        return fingerprints.OWN_LOSS, scored
    return fingerprints.of_loss(scored, prediction) if is_traced else None, scored


def finish_step(
    model: vb.Module,
    optimizer: Optimizer,
    ema: EMA | None,
    loss: vb.Tensor,
    max_norm: Any,
    buffers: Sequence[Any],
) -> None:
    if max_norm is not None:
        clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], max_norm)
    step_if_finite(model, optimizer, loss, buffers)
    optimizer.zero_grad()
    if ema is not None:
        ema.update()


def step_if_finite(
    model: vb.Module, optimizer: Optimizer, loss: vb.Tensor, buffers: Sequence[Any] = ()
) -> None:
    groups = optimizer.param_groups if type(optimizer).step is Optimizer.step else ()  # it may be overridden
    update_if_finite(optimizer.step, groups, model, loss, buffers)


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
