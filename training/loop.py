"""`fit`: the usual training loop, compiled, with checkpoints."""

import functools
import itertools
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

import vbtensor as vb

from .atomic import prepare_target
from .checkpoint import Stateful, load, save
from .clipping import clip_grad_norm_
from .early_stopping import EarlyStopping
from .evaluation import batches_of, check_arguments, evaluate, mode
from .history import History
from .interrupts import CtrlC
from .loader import DataLoader, whole_number
from .metrics import Score, batch_size, checked_metrics, score_batch
from .optimizers import Optimizer
from .progress import Progress

Callback = Callable[[Any, History], object]


def fit(
    model: vb.Module,
    optimizer: Optimizer,
    loss: Score,
    data: Iterable[Any],
    epochs: int = 1,
    *,
    validation: Iterable[Any] | None = None,
    metrics: Mapping[str, Score] | None = None,
    callbacks: Sequence[Callback] = (),
    max_grad_norm: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    resume: bool = True,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
) -> History:
    """Train `model` with a compiled step, and return each epoch's mean loss and metrics.

    Args:
        model: Called with all but the last item of a batch.
        optimizer: Stepped once for each batch.
        loss: `loss(prediction, target)`, the mean over a batch.
        data: A `DataLoader`, or anything else that gives batches `(input, ..., target)` in each epoch.
        epochs: The total, which includes the epochs of a resumed run.
        validation: Batches to `evaluate` after each epoch.
        metrics: Names and functions like `loss`, such as `{"accuracy": training.accuracy}`.
        callbacks: Each is called as `callback(model, history)` after an epoch, and stops the run by
            returning True. One with `state_dict` and `load_state_dict` is kept in the checkpoint.
        max_grad_norm: Clip the gradients to this total norm.
        checkpoint: A file to save the run in after each epoch, and on Ctrl-C.
        checkpoint_every: Also save after every so many steps.
        resume: Go on from `checkpoint` if it exists. False starts afresh and overwrites it.
        devices: Split each batch over these devices, as in `vb.jit`.
        progress: Show a progress bar. By default, only on a terminal or in a notebook.

    Raises:
        FloatingPointError: The loss or the weights stopped being finite. The checkpoint is the last good one.
    """
    check_arguments("fit", model, data)
    if validation is not None:
        check_arguments("fit", model, validation)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"fit: optimizer is a {type(optimizer).__name__}. Write fit(model, optimizer, loss, data)."
        )
    metrics, epochs = checked_metrics("fit", loss, metrics), whole_number("fit", "epochs", epochs, 0)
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
    state = Progress(data, ["loss", *metrics], validation is not None)
    _check_callbacks(callbacks, state.history)

    split = None if devices is None else tuple(devices)
    run = _Run(
        model,
        optimizer,
        step=_training_step(weakref.ref(model), loss, tuple(metrics.values()), max_grad_norm, split),
        validate=lambda: {} if validation is None else evaluate(model, loss, validation, metrics=metrics),
        callbacks=callbacks,
        state=state,
        path=None if checkpoint is None else prepare_target(checkpoint),
        save_every=checkpoint_every,
    )
    stop = run.resume(epochs) if resume else False
    optimizer.zero_grad()
    with mode(model, training=True), vb.enable_grad(), run.ctrl_c.installed():
        try:
            while state.epoch <= epochs and not stop:
                stop = run.epoch(data, f"epoch {state.epoch}/{epochs}", progress)
        except KeyboardInterrupt:
            run.save_on_interrupt()
            raise
    for callback in callbacks:
        if isinstance(callback, EarlyStopping):
            callback._restore(model)
    return state.history


def _check_callbacks(callbacks: Sequence[Callback], history: History) -> None:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise TypeError(
            f"fit: callbacks is {callbacks!r}; give a list of functions callback(model, history)."
        )
    for callback in callbacks:
        if isinstance(callback, EarlyStopping) and callback.monitor not in history:
            raise ValueError(
                f"fit: EarlyStopping watches {callback.monitor!r}, but this run records {list(history)}. "
                "Pass validation= or metrics=, or another monitor."
            )


# Kept so that a later call goes on without compiling. The weak reference gives each model a step of its
# own without keeping it alive.
@functools.lru_cache(maxsize=8)
def _training_step(
    _: object, loss: Score, metrics: tuple[Score, ...], max_norm: float | None, devices: Sequence[Any] | None
) -> Callable[..., Any]:
    def fit_step(model: vb.Module, optimizer: Optimizer, batch: Any) -> vb.Tensor:
        value, scores = score_batch(model, loss, metrics, batch)
        value.backward()
        if max_norm is not None:
            clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], max_norm)
        optimizer.step()
        optimizer.zero_grad()
        return scores

    return vb.jit(fit_step, devices=devices)


@dataclass
class _Run:
    model: vb.Module
    optimizer: Optimizer
    step: Callable[..., vb.Tensor]
    validate: Callable[[], dict[str, float]]
    callbacks: Sequence[Callback]
    state: Progress
    path: Path | None
    save_every: int | None
    ctrl_c: CtrlC = field(default_factory=CtrlC)
    saved_steps: int | None = None

    def epoch(self, data: Iterable[Any], title: str, progress: bool | None) -> bool:
        """Train, validate, call back and save. Returns whether to stop."""
        state, total = self.state, len(data) if isinstance(data, Sized) else None
        started = time.perf_counter() - state.seconds
        hidden = None if progress is None else not progress
        with tqdm(desc=title, total=total, initial=state.means.batches, unit="step", disable=hidden) as bar:
            self._train(data, bar, started)
            self._require_finite()
            if not state.means.samples:
                raise ValueError(f"fit: the data gave no samples in {title}.")
            validation = self.validate()
            state.seconds = time.perf_counter() - started
            bar.set_postfix(
                state.running_means() | {f"val_{name}": value for name, value in validation.items()}
            )
        with self.ctrl_c.held():
            state.finish_epoch(validation.values())
            answers = [callback(self.model, state.history) for callback in self.callbacks]
            self.save()
        # Not any truthy value: a lambda often returns whatever its last call did, such as a figure.
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    def _train(self, data: Iterable[Any], bar: "tqdm[Any]", started: float) -> None:
        state = self.state
        with batches_of(data) as batches:
            state.mark_position()
            done = 0 if isinstance(data, DataLoader) else state.means.batches  # a loader skips them itself
            for batch in itertools.islice(batches, done, None):
                size = batch_size("fit", batch)
                with self.ctrl_c.held():
                    state.means.add(self.step(self.model, self.optimizer, batch), size)
                    state.steps, state.seconds = state.steps + 1, time.perf_counter() - started
                    state.mark_position()
                if state.means.diverged:
                    return
                if self.save_every and state.steps % self.save_every == 0:
                    self.save()
                if bar.update() and state.means.samples:  # true when the bar was drawn again
                    bar.set_postfix(state.running_means(), refresh=False)

    def _objects(self) -> dict[str, Any]:
        stateful = [callback for callback in self.callbacks if isinstance(callback, Stateful)]
        callbacks = {f"callback_{index}": callback for index, callback in enumerate(stateful)}
        return {"model": self.model, "optimizer": self.optimizer, "fit": self.state, **callbacks}

    def save(self) -> None:
        if self.path is not None:
            self._require_finite()
            save(self.path, **self._objects())
            self.saved_steps = self.state.steps

    def save_on_interrupt(self) -> None:
        if self.path is not None:
            if not self.ctrl_c.cut_short and self.state.steps:
                self.save()
            print(f"fit: interrupted. {self._what_is_saved()}", file=sys.stderr)

    def resume(self, epochs: int) -> bool:
        """Load the checkpoint if there is one. Returns whether that run had stopped early."""
        if self.path is None or not self.path.exists():
            return False
        try:
            load(self.path, **self._objects())
        except ValueError as error:
            error.add_note("fit was resuming from this file. To start afresh over it, pass resume=False.")
            raise
        state, self.saved_steps = self.state, self.state.steps
        stoppers = [callback for callback in self.callbacks if isinstance(callback, EarlyStopping)]
        stopped = any(stopper._has_waited(state.history) for stopper in stoppers)
        if stopped or state.epoch > epochs:
            news = f"finished after epoch {state.epoch - 1}; pass resume=False to train afresh"
        else:
            news = f"resumes in epoch {state.epoch}, after {state.steps:,} steps"
        print(f"fit: the run in {self.path} {news}.", file=sys.stderr)
        return stopped

    def _require_finite(self) -> None:
        """The last step can spoil the weights while its own loss is still finite."""
        means = self.state.means
        means.wait()
        spoiled = (name for name, p in self.model.named_parameters() if not np.isfinite(p.numpy()).all())
        if means.diverged:
            problem = f"the loss became {means.diverged[1]} at batch {means.diverged[0]}"
        elif (name := next(spoiled, None)) is not None:
            problem = f"{name} is not finite after batch {means.batches}"
        else:
            return
        raise FloatingPointError(
            f"fit: {problem} of epoch {self.state.epoch}. Check the data for NaN, lower the learning rate or "
            f"pass max_grad_norm; vb.detect_anomaly() finds the op. {self._what_is_saved()}"
        )

    def _what_is_saved(self) -> str:
        if self.saved_steps is None:
            return "No checkpoint has been written."
        return f"The run can resume from {self.path}, saved after {self.saved_steps:,} steps."
