"""How far a run of `fit` has come: the part of a checkpoint that is neither model nor optimizer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .history import History
from .loader import DataLoader
from .metrics import Means


class Progress:
    """The finished epochs, and the finished steps of the epoch under way."""

    def __init__(self, data: Iterable[Any], scores: Sequence[str], validated: bool) -> None:
        self.scores = list(scores)
        validation = [f"val_{name}" for name in scores] if validated else []
        self.history = History({name: [] for name in ("epoch", *scores, *validation, "seconds")})
        self.means, self.seconds, self.steps = Means(len(scores)), 0.0, 0
        self._loader = data if isinstance(data, DataLoader) else None
        self.mark_position()

    @property
    def epoch(self) -> int:
        """The number of the epoch under way, from 1."""
        return len(self.history["epoch"]) + 1

    def running_means(self) -> dict[str, float]:
        return dict(zip(self.scores, self.means.values(), strict=True))

    def mark_position(self) -> None:
        """Note where the loader is. By the time of a save it may be a batch, or an epoch, further on."""
        self._position = None if self._loader is None else self._loader.state_dict()

    def finish_epoch(self, validation: Iterable[float]) -> None:
        row = [self.epoch, *self.means.values(), *validation, self.seconds]
        for column, value in zip(self.history.values(), row, strict=True):
            column.append(value)
        self.means, self.seconds = Means(len(self.scores)), 0.0
        self.mark_position()

    def state_dict(self) -> dict[str, Any]:
        self.means.wait()
        return {
            "history": {name: list(column) for name, column in self.history.items()},
            "steps": self.steps,
            "batches": self.means.batches,
            "samples": self.means.samples,
            "sums": self.means.sums,
            "seconds": self.seconds,
            "loader": self._position,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if list(state["history"]) != list(self.history):
            raise ValueError(f"It records {list(state['history'])}, and this run {list(self.history)}.")
        if (state["loader"] is None) != (self._loader is None):
            raise ValueError(
                "One of the two runs takes its batches from a DataLoader and the other does not."
            )
        if self._loader is not None:
            self._loader.load_state_dict(state["loader"])
        self.history.update(state["history"])
        self.steps, self.seconds, self._position = state["steps"], state["seconds"], state["loader"]
        self.means.batches, self.means.samples, self.means.sums = (
            state["batches"],
            state["samples"],
            state["sums"],
        )
