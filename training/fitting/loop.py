"""`fit`: the usual training loop, compiled, with checkpoints."""

import contextlib
import copy
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm.auto import tqdm

import vbtensor as vb
from vbtensor.extend import Diverged, as_native, is_split

from ..data.loader import DataLoader, whole_number
from ..datasets.images import require_labels
from ..optim.averaging import EMA
from ..optim.optimizer import Optimizer
from .accumulation import Accumulator, for_accumulating
from .callbacks import Callback, Callbacks
from .evaluation import evaluate
from .fields import check_batch
from .history import History
from .interrupts import CtrlC
from .metrics import Score
from .progress import Progress
from .recipe import Recipe
from .run_file import RunFile, Surroundings, prepared_path, trained_outside
from .scoring import checked_metrics
from .settings import Settings
from .sources import batches_of, check_arguments, length_of
from .steps import Step, for_training, mode, step_for


def fit(
    model: vb.Module,
    optimizer: Optimizer,
    loss: Score | None,
    data: Iterable[Any],
    epochs: int = 1,
    *,
    validation: Iterable[Any] | None = None,
    metrics: Mapping[str, Score] | None = None,
    callbacks: Sequence[Callback] = (),
    max_grad_norm: float | None = None,
    accumulate: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    resume: bool = True,
    devices: Any = None,
    progress: bool | None = None,
    ema: EMA | None = None,
) -> History:
    """Train `model` with a compiled step, and return each epoch's loss and metrics.

    Args:
        model: Called with all but the last item of a batch.
        optimizer: Stepped once for each batch, or for `accumulate` of them.
        loss: `loss(prediction, target)`, the mean over a batch. With None, the model is given the whole batch
            and returns the loss.
        data: A `DataLoader`, or anything else that gives batches `(input, ..., target)` in each epoch. A
            batch may be a dict of the model's arguments by name, and the target as "labels" or "target".
        epochs: The total, which includes the epochs of a resumed run.
        validation: Batches to `evaluate` after each epoch.
        metrics: Names and functions `metric(prediction, target)`, such as `{"accuracy": training.accuracy}`.
            One of your own is called once an epoch, on all predictions and targets, and may use NumPy.
        callbacks: Each is called as `callback(model, history)` after an epoch, and stops the run by
            returning True. One with `state_dict` and `load_state_dict` is kept in the checkpoint.
        max_grad_norm: Clip the gradients to this total norm.
        accumulate: Make each step from this many batches, as if they were one. Each weighs as much as the
            targets that its loss counts, such as the tokens that are not ignored.
        checkpoint: A file to save the run in after each epoch, and on Ctrl-C.
        checkpoint_every: Also save after every so many steps.
        resume: Go on from `checkpoint` if it exists. False starts afresh and overwrites it.
        devices: Split each batch over these devices or this mesh, as in `vb.jit`.
        progress: Show a progress bar. By default, only on a terminal or in a notebook.
        ema: An average of this model, to update after each step and keep in the checkpoint.

    Raises:
        ValueError: `checkpoint` holds a run with other data or settings. Nothing has changed.
        FloatingPointError: A step would have left something that is not finite. The model is as before it.
            Or a NaN in the figure that an `EarlyStopping` watches ended the run.
    """
    check_arguments("fit", model, data, *([] if validation is None else [validation]))
    require_labels("fit", data, validation)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"fit: optimizer is a {type(optimizer).__name__}. Write fit(model, optimizer, loss, data), "
            "with one of `training`'s optimizers."
        )
    if ema is not None and getattr(ema, "model", None) is not model:
        raise ValueError("fit: ema must be an average of this model. Write ema=training.EMA(model).")
    metrics, epochs = checked_metrics("fit", loss, metrics), whole_number("fit", "epochs", epochs, 0)
    model, accumulate = as_native(model), whole_number("fit", "accumulate", accumulate, 1)
    if epochs > 1 and (isinstance(data, Iterator) or isinstance(validation, Iterator)):
        raise TypeError(
            "fit: a generator or iterator is used up after one epoch. Give a DataLoader or a list."
        )
    if validation is data:
        raise ValueError("fit: data and validation are one object, with one position. Make a second loader.")
    if checkpoint_every is not None:
        whole_number("fit", "checkpoint_every", checkpoint_every, 1)
        if checkpoint is None:
            raise ValueError("fit: checkpoint_every needs a file to save in. Pass checkpoint=path too.")
    state = Progress(data, metrics, validation is not None)
    hooks, file = Callbacks(callbacks, state.columns, trained_outside(model, optimizer)), None
    if checkpoint is not None:
        path = prepared_path(checkpoint, model)
        recipe = Recipe(path, model, optimizer, loss, data, validation, max_grad_norm, epochs, accumulate)
        parts = {
            name: getattr(data, name, None)
            for name in ("dataset", "collate_fn", "transform", "sampler", "batch_sampler")
        }
        settings = Settings(
            model,
            {
                "loss": loss,
                "metrics": metrics,
                **parts,
                "data": data if isinstance(data, DataLoader) else None,
            },
        )
        file = RunFile(
            path,
            model,
            optimizer,
            state,
            hooks,
            recipe,
            Surroundings(model, optimizer, callbacks),
            settings,
            ema,
        )

    split = tuple(devices) if isinstance(devices, Iterable) else devices
    score = None if loss is None else model._native_score(loss)
    kind: Any = (
        (for_training, metrics, score, max_grad_norm)
        if accumulate == 1
        else (for_accumulating, metrics, score)
    )
    run = _Run(
        model,
        optimizer,
        loss,
        step=step_for(model, *kind, split),
        accumulator=None if accumulate == 1 else Accumulator(accumulate, max_grad_norm, split),
        validate=lambda: {} if validation is None else evaluate(model, loss, validation, metrics=metrics),
        callbacks=hooks,
        state=state,
        file=file,
        save_every=checkpoint_every,
        ema=ema,
    )
    with mode(model, training=True), vb.enable_grad(), run.ctrl_c.installed():
        if resume:
            run.resume(epochs)
        optimizer.zero_grad()
        try:
            while not run.is_over(epochs):
                run.epoch(data, f"epoch {state.epoch}/{epochs}", progress)
        except KeyboardInterrupt:
            run.save_on_interrupt()
            raise
        except Diverged as cause:
            raise run.divergence(cause) from None
    run.keep_best_weights()
    if state.history["epoch"]:  # only now, as a callback may record its figure late
        hooks.check_monitors(state.history)
        for stopper in hooks.stoppers:
            stopper._require_numbers(state.history)
    return state.history


@dataclass
class _Run:
    model: vb.Module
    optimizer: Optimizer
    loss: Score | None
    step: Step
    accumulator: Accumulator | None
    validate: Callable[[], dict[str, float]]
    callbacks: Callbacks
    state: Progress
    file: RunFile | None
    save_every: int | None
    ema: EMA | None
    ctrl_c: CtrlC = field(default_factory=CtrlC)

    def is_over(self, epochs: int) -> bool:
        return self.state.epoch > epochs or self.callbacks.have_stopped(self.state.history)

    def epoch(self, data: Iterable[Any], title: str, progress: bool | None) -> None:
        """Train, validate, call back and save."""
        state, total = self.state, length_of(data)
        started = time.perf_counter() - state.seconds
        hidden = None if progress is None else not progress
        with tqdm(desc=title, total=total, initial=state.means.batches, unit="step", disable=hidden) as bar:
            shown = not bar.disable
            self._train(data, bar, started)
            self._wait()
            if not state.means.samples:
                raise ValueError(f"fit: the data gave no samples in {title}.")
            scores = state.means.final() | {f"val_{name}": value for name, value in self.validate().items()}
            state.seconds = time.perf_counter() - started
            bar.set_postfix(scores)
        with self.ctrl_c.held():
            state.finish_epoch(scores.values())
            with self.file.noting_changes() if self.file else contextlib.nullcontext():
                self.callbacks.call(self.model, state.history)
            self.save()
        own = [f"{name}={column[-1]}" for name, column in state.history.items() if name not in state.columns]
        if shown and own:  # on a line of their own: the bar has closed, so that a callback can print
            print(f"{title}: {', '.join(own)}", file=sys.stderr)

    def _train(self, data: Iterable[Any], bar: "tqdm[Any]", started: float) -> None:
        state, file = self.state, self.file
        with batches_of(data) as batches:
            state.mark_position()
            done = 0 if isinstance(data, DataLoader) else state.means.batches  # a loader skips them itself
            left, count = itertools.islice(batches, done, None), getattr(self.accumulator, "count", 1)
            for batch in left:
                with self.ctrl_c.held():
                    taken, loss = self._step(batch, itertools.islice(left, count - 1))
                    state.steps, state.seconds = state.steps + 1, time.perf_counter() - started
                    if file is not None:
                        if file.recipe.first is None:
                            file.recipe.note_first_step(batch, state.position, loss)
                        state.mark_position()
                if state.means.diverged:
                    return
                if self.save_every and state.steps % self.save_every == 0:
                    self.save()
                if bar.update(taken) and state.means.samples:  # true when the bar was drawn again
                    bar.set_postfix(state.means.running(), refresh=False)

    def _step(self, first: Any, others: Iterable[Any]) -> tuple[int, str]:
        """Gives how many batches it took, and a description of the loss."""
        model, optimizer, reached = self.model, self.optimizer, []
        extra = self.ema if self.accumulator is None else self.accumulator.sums_for(optimizer)
        for batch in itertools.chain([first], others):
            check_batch("fit", batch, self.loss)
            parts, outputs, loss, *used = self.step(model, optimizer, extra, batch)
            self.state.means.add(parts, outputs, self.step.axes)
            reached += used
        if self.accumulator is not None:
            self.accumulator.finish(model, optimizer, self.ema, reached)
        return len(reached) or 1, loss

    def save(self) -> None:
        if self.file is not None:
            self._wait()
            for name, parameter in self.model.named_parameters():  # a callback may have written to one
                if not (
                    vb.isfinite(parameter.detach()) if is_split(parameter) else np.isfinite(parameter.numpy())
                ).all():
                    raise FloatingPointError(f"fit: {name} is not finite. {self._what_is_saved()}")
            self.file.save()

    def save_on_interrupt(self) -> None:
        if self.file is not None:
            if not self.ctrl_c.cut_short and self.state.steps:
                with contextlib.suppress(Diverged):  # the last checkpoint stays
                    self.save()
            print(f"fit: interrupted. {self._what_is_saved()}", file=sys.stderr)

    def resume(self, epochs: int) -> None:
        """Load the checkpoint if there is one."""
        if self.file is None or not self.file.exists():
            return
        self.file.resume()
        if self.is_over(epochs):
            news = f"finished after epoch {self.state.epoch - 1}; pass resume=False to train afresh"
        else:
            news = f"resumes in epoch {self.state.epoch}, after {self.state.steps:,} steps"
        print(f"fit: the run in {self.file.path} {news}.", file=sys.stderr)

    def keep_best_weights(self) -> None:
        """Put a stopper's best weights in the model, and in the checkpoint."""
        best = [s for s in self.callbacks.stoppers if s.restore_best and s._weights is not None]
        last = copy.deepcopy(self.model.state_dict()) if best else None
        if best:
            best[-1]._restore_model(self.model)
        if self.file is not None and self.file.best_epochs != self.callbacks.best_epochs():
            self.file.save(last)
        if best:  # after the save, since the file has these only to go on from
            best[-1]._restore_outside()

    def _wait(self) -> None:
        means = self.state.means
        means.wait()
        if means.diverged:  # where no step was compiled
            raise Diverged(f"the loss became {means.diverged[1]}")

    def divergence(self, cause: Diverged) -> FloatingPointError:
        means = self.state.means
        means.wait()
        # A compiled step that is called off gives NaN, and a deferred one raises before it is counted.
        batch = means.diverged[0] if means.diverged else means.batches + 1
        return FloatingPointError(
            f"fit: {cause} at batch {batch} of epoch {self.state.epoch}, so the model and the "
            "optimizer are as they were before that step. Check the data for NaN, lower the learning rate or "
            f"pass max_grad_norm; vb.detect_anomaly() finds the op. {self._what_is_saved()}"
        )

    def _what_is_saved(self) -> str:
        if self.file is None or self.file.steps is None:
            return "No checkpoint has been written."
        return f"The run can resume from {self.file.path}, saved after {self.file.steps:,} steps."
