"""Calling the callbacks of `fit`, and keeping their state in its checkpoint."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import vbtensor as vb

from ..checkpoints.saving import Savable
from .early_stopping import LISTED, EarlyStopping
from .history import History

Callback = Callable[[Any, History], object]


class Callbacks:
    """`fit` fills the history's `columns`, and also trains the tensors `outside` the model."""

    def __init__(
        self, callbacks: Sequence[Callback], columns: Sequence[str], outside: list[vb.Tensor]
    ) -> None:
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise TypeError(
                f"fit: callbacks is {callbacks!r}; give a list of functions callback(model, history)."
            )
        self._all, self._columns = list(callbacks), list(columns)
        self.stoppers = [callback for callback in callbacks if isinstance(callback, EarlyStopping)]
        self._stateful: list[Any] = [callback for callback in callbacks if isinstance(callback, Savable)]
        self._labels = [_label(callback) for callback in self._stateful]
        self._stopped_by: list[str] = []  # an `EarlyStopping` is not listed, as the history tells
        for stopper in self.stoppers:
            stopper._begin(outside, has_gaps=stopper.monitor not in columns)
        self.has_users_code = any(type(callback) is not EarlyStopping for callback in callbacks)
        if len(self.stoppers) == len(callbacks):
            self.check_monitors(columns)

    def check_monitors(self, names: Sequence[str] | History) -> None:
        for stopper in self.stoppers:
            if stopper.monitor not in names:
                raise ValueError(
                    f"fit: EarlyStopping watches {stopper.monitor!r}, but this run records {list(names)}. "
                    "Pass validation= or metrics=, or another monitor."
                )

    def call(self, model: vb.Module, history: History) -> None:
        """A stopper that watches a callback's figure goes last. A `model.eval()` is undone afterwards."""
        late = [stopper for stopper in self.stoppers if stopper._has_gaps]
        lengths = Counter({name: len(column) for name, column in history.items()})
        modes, self._stopped_by = _modes(model), []
        for callback in self._all:
            for stopper in self.stoppers:  # a callback may change the weights that have been scored
                added = len(history.get(stopper.monitor, ())) > lengths[stopper.monitor]
                if (added or stopper not in late) and stopper.restore_best and stopper._scored is None:
                    stopper._scored = stopper._snapshot(model)
            if not any(callback is stopper for stopper in late):
                if _is_true(self._ask(callback, model, history)) and not isinstance(callback, EarlyStopping):
                    self._stopped_by.append(_name(callback))
                modes = _modes(model) if model.training else modes
        for module, training in modes:
            module.training = training
        for name in history.keys() - self._columns:
            _line_up(history, name, lengths[name])
        for stopper in self.stoppers:
            if stopper in late and stopper.monitor in history:
                self._ask(stopper, model, history)
            stopper._scored = None

    def _ask(self, callback: Callback, model: vb.Module, history: History) -> object:
        token = LISTED.set(self.stoppers)
        try:
            return callback(model if callback in self.stoppers else model._stands_for(), history)
        finally:
            LISTED.reset(token)

    def have_stopped(self, history: History) -> bool:
        """Whether one of them has ended the run. Without that callback, or with more patience, it goes on."""
        waited = any(stopper._has_waited(history) for stopper in self.stoppers)
        return waited or any(_name(callback) in self._stopped_by for callback in self._all)

    def best_epochs(self) -> tuple[int, ...]:
        """Those whose weights the stoppers keep."""
        return tuple(stopper.best_epoch for stopper in self.stoppers if stopper._weights is not None)

    def objects(self) -> dict[str, Savable]:
        return {f"callback_{index}": callback for index, callback in enumerate(self._stateful)}

    def state_dict(self) -> dict[str, Any]:
        return {"labels": self._labels, "stopped_by": self._stopped_by}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stopped_by = state["stopped_by"]

    def matched(self, saved: Mapping[str, Any]) -> dict[str, Savable]:
        """Each callback under the keyword of its state among the `saved` objects. A new one has none."""
        keys = [key for key in saved if key.startswith("callback_")]
        labels = dict(zip(keys, saved.get("callbacks", {}).get("labels", ()), strict=False))
        waiting, found = list(zip(self._stateful, self._labels, strict=True)), {}

        def fits(key: str, callback: Savable, label: list[str], detail: int) -> bool:
            if key in labels:
                return bool(labels[key][:detail] == label[:detail])
            return _fields(saved[key]) == _fields(callback.state_dict())

        for detail in (2, 1):  # by class and settings, then by class alone
            for key in (key for key in keys if key not in found):
                if (i := next((i for i, w in enumerate(waiting) if fits(key, *w, detail)), None)) is not None:
                    found[key] = waiting.pop(i)[0]
        return found


def _is_true(answer: Any) -> bool:
    """Not any truthy value: a lambda often returns whatever its last call did, such as a figure."""
    is_flag = str(getattr(answer, "dtype", "")).endswith("bool") and math.prod(answer.shape) == 1
    return answer is True or (is_flag and bool(answer))


def _name(callback: Any) -> str:
    function = getattr(callback, "func", callback)
    name = str(getattr(function, "__qualname__", type(callback).__qualname__))
    if not name.endswith("<lambda>"):
        return name
    code = function.__code__  # what it mentions, and not its line, which any edit above would move
    constants = [x for x in code.co_consts if isinstance(x, int | float | str)]
    return f"{name} {[*code.co_names, *code.co_freevars, *constants]}"


def _label(callback: Savable) -> list[str]:
    """Its class, and the settings that tell it from another of that class."""
    state = _fields(callback.state_dict())
    attributes = getattr(callback, "__dict__", {}).items()
    settings = {
        k: v for k, v in attributes if isinstance(v, int | float | str) and k.lstrip("_") not in state
    }
    return [_name(callback), repr(settings)]


def _fields(state: Any) -> set[Any]:
    return set(state) if isinstance(state, Mapping) else set()


def _modes(model: vb.Module) -> list[tuple[vb.Module, bool]]:
    return [(module, module.training) for module in model.modules()]


def _line_up(history: History, name: str, before: int) -> None:
    """Give a callback's column one value for each epoch: NaN where it added none."""
    column, epochs = history[name], len(history["epoch"])
    if not isinstance(column, list) or len(column) > epochs:
        raise ValueError(
            f"fit: a callback made history[{name!r}] {column!r:.60}, but it must be a list with at most "
            f"one value for each epoch. Write history.setdefault({name!r}, []).append(value)."
        )
    column[before:] = [math.nan] * (epochs - len(column)) + list(map(_as_it_is_now, column[before:]))


def _as_it_is_now(figure: Any) -> Any:
    if getattr(figure, "shape", None) == ():
        return figure.item()
    return vb.tensor(figure) if isinstance(figure, vb.Tensor) else copy.copy(figure)
