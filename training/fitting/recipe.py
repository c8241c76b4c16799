"""What a run of `fit` was started with, so that it refuses the checkpoint of another run."""

import contextlib
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

import vbtensor as vb
from vbtensor.extend import dry_run, nests

from ..optim.optimizer import Optimizer
from . import fingerprints
from .fields import called, inputs_of
from .metrics import Score
from .nested import skeleton, tensors_in
from .scoring import score_batch
from .steps import mode

# The loss behind each description and the loader behind each checksum, in this process. A callback may
# have changed their constants since.
_sources: weakref.WeakValueDictionary[tuple[str, str], Any] = weakref.WeakValueDictionary()


class Recipe:
    """Callbacks and schedules change settings, so a resumed run may give those of the start or the latest."""

    def __init__(
        self,
        path: object,
        model: vb.Module,
        optimizer: Optimizer,
        loss: Score | None,
        data: Iterable[Any],
        validation: Iterable[Any] | None,
        max_grad_norm: float | None,
        epochs: int,
        accumulate: int,
    ) -> None:
        self._path, self._model, self._optimizer = path, model, optimizer
        self._loss, self._data, self._epochs = loss, data, epochs
        self._given = {
            **fingerprints.of_data("training", data),
            **({} if validation is None else fingerprints.of_data("validation", validation)),
            **fingerprints.of_batching(data),
            **fingerprints.of_optimizer(optimizer),
            **fingerprints.of_model(model),
            "max_grad_norm": "None" if max_grad_norm is None else float(max_grad_norm),
            "accumulate": accumulate,
        }
        self._start, self._frozen = self._given, fingerprints.of_frozen(model, optimizer)
        self.first: dict[str, Any] | None = None  # what the first step showed
        self._batch: Any = None  # not read until a save, since that waits for the device

    def note_first_step(self, batch: Any, position: Any, loss: str) -> None:
        leaves: list[Any] = []
        self.first = {"loss": loss, "nesting": skeleton(nests.flatten(batch, leaves))}
        # A dry run has this host's part of a batch, where the step has all.
        if len(tensors_in(leaves)) == len(leaves) and jax.process_count() == 1:
            self.first["forms"] = [(x.shape, str(x.dtype).removeprefix("torch.")) for x in leaves]
        if fingerprints.can_repeat(self._data):
            salt = getattr(self._data, "_salt", None)  # making the first batch may have settled it
            self._batch, self.first["position"] = batch, {**position, "salt": salt}
        with contextlib.suppress(TypeError):  # not everything has weak references
            _sources[str(self._path), loss] = self._loss

    def state_dict(self) -> dict[str, Any]:
        if self.first is not None and self._batch is not None:
            self.first["checksum"], self._batch = fingerprints.checksum([self._batch]), None
            if getattr(self._data, "transform", None) is not None:
                _sources[str(self._path), self.first["checksum"]] = self._data
        latest = fingerprints.of_optimizer(self._optimizer) | fingerprints.of_model(self._model)
        frozen = fingerprints.of_frozen(self._model, self._optimizer)
        return {
            "start": self._start,
            "latest": latest,
            "first": self.first,
            "epochs": self._epochs,
            "groups": len(self._optimizer.param_groups),
            # Those that the run has changed, such as an average of the others, are its own to restore.
            "frozen": {name: value for name, value in self._frozen.items() if frozen.get(name) == value},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._start, self.first = state["start"], state["first"]
        self._frozen = state.get("frozen", {})

    def require_same(self, saved: Mapping[str, Any]) -> None:
        longer = self._epochs != saved["epochs"]  # schedules are often made from the number of epochs
        differences = [
            (name, then, now)
            for name, now in self._given.items()
            if not (longer and name.startswith("the schedule"))
            and not _agree(then := saved["start"].get(name), now)
            and not (name in saved["latest"] and _agree(saved["latest"][name], now))
        ]
        if not differences and (first := saved["first"]) is not None:
            differences = [d for d in self._first_step_again(first) if not _agree(*d[1:])]
        if differences:
            told = "; ".join(
                f"{name} was {then!s:.200} and is now {now!s:.200}" for name, then, now in differences[:5]
            )
            raise ValueError(
                f"fit: {self._path} holds another run: {told}. To train on from its weights, call "
                "training.load(path, model=model) and give fit another checkpoint."
            )
        if (groups := saved.get("groups", 0)) > len(self._optimizer.param_groups):
            raise ValueError(
                f"fit: the optimizer in {self._path} has {groups} parameter groups and this one has "
                f"{len(self._optimizer.param_groups)}. If a callback added the others, make the same calls "
                "of optimizer.add_param_group before fit. They then get their saved state."
            )
        for name, value in saved.get("frozen", {}).items():
            if self._frozen.get(name, value) != value:
                raise ValueError(
                    f"fit: {self._path} holds another run: {name}, which is not trained, has other values "
                    "there. Give fit another checkpoint, or to go on with the saved values, first call "
                    "training.load(path, model=model)."
                )

    def _first_step_again(self, first: Mapping[str, Any]) -> Iterable[tuple[str, Any, Any]]:
        known = _sources.get((str(self._path), first.get("checksum", ""))) is self._data
        if "checksum" in first and fingerprints.can_repeat(self._data) and not known:
            again = fingerprints.of_batch_again(self._data, first["position"], first["checksum"])
            yield "the checksum of the first batch of training data", first["checksum"], again
        if "forms" in first and _sources.get((str(self._path), first["loss"]), ()) is not self._loss:
            zeros = (np.zeros(shape, dtype) for shape, dtype in first["forms"])
            batch = nests.unflatten(nests.flatten(first["nesting"], []), zeros)
            with mode(self._model, training=True), vb.enable_grad():
                yield "the loss", first["loss"], dry_run(_described, self._model, self._loss, batch)


def _described(model: vb.Module, loss: Score | None, batch: Any) -> str | None:
    """None if the made-up batch will not do. Loading then tells whether it is the model that differs."""
    if loss is None:
        return fingerprints.OWN_LOSS
    with contextlib.suppress(Exception):
        prediction = called(model, inputs_of(batch))
        try:
            return fingerprints.of_loss(score_batch(loss, prediction, (), batch), prediction)
        except ValueError as error:
            return f"one that refuses its batches ({error})"
    return None


def _agree(then: Any, now: Any) -> bool:
    if then is None or now is None or isinstance(then, str) or isinstance(now, str):
        return then is None or now is None or bool(then == now)
    exact = isinstance(now, int)
    return np.shape(then) == np.shape(now) and np.allclose(then, now, 0 if exact else 1e-5, 0, equal_nan=True)
