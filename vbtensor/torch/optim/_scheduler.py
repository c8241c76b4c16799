"""`LRScheduler`, and the schedulers that are made of others. Their attributes are their saved state."""

from __future__ import annotations

import warnings
from bisect import bisect_right
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from ...core.stateful import Stateful
from .._core.state import run_python_each_time
from .._tensor import Tensor
from .optimizer import Optimizer, StateDict


def copied(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def for_each_group(name: str, optimizer: Optimizer, given: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    if isinstance(given, list | tuple) and len(given) != count:
        raise ValueError(f"{name} has {len(given)} values, but the optimizer has {count} groups.")
    return list(map(copied, given if isinstance(given, list | tuple) else [given] * count))


def set_rate(group: dict[str, Any], rate: Any) -> None:
    """A rate that is a tensor stays that tensor."""
    run_python_each_time("it steps a scheduler")
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(rate.squeeze() if isinstance(rate, Tensor) else rate)
    else:
        group["lr"] = rate


def fields_of(function: Any) -> dict[str, Any] | None:
    """What is saved of a callable: nothing of a function, and the attributes of any other."""
    return None if function is None or isinstance(function, FunctionType) else dict(vars(function))


def require_optimizer(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
    return optimizer


class LRScheduler(Stateful):
    """The base of every scheduler. A subclass writes `get_lr`, which gives each group's next rate."""

    _get_lr_called_within_step = _is_initial = False
    _last_lr: list[Any]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = require_optimizer(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", copied(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"To resume, param_groups[{index}] needs 'initial_lr'. Load the optimizer first."
                )
        self.base_lrs, self.last_epoch = self._rates("initial_lr"), last_epoch
        self._initial_step()

    def _rates(self, key: str = "lr") -> list[Any]:
        return [copied(group[key]) for group in self.optimizer.param_groups]

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def get_lr(self) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr().")

    def get_last_lr(self) -> list[Any]:
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        self._step_count += 1
        if epoch is not None:
            warnings.warn("The epoch argument of scheduler.step() is deprecated.", stacklevel=2)
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._apply(self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr))

    def _apply(self, rates: Any) -> None:
        self._get_lr_called_within_step = True
        try:
            for group, rate in zip(self.optimizer.param_groups, rates(), strict=True):
                set_rate(group, rate)
        finally:
            self._get_lr_called_within_step = False
        self._last_lr = self._rates()

    def state_dict(self) -> StateDict:
        return {key: value for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: StateDict) -> None:
        self._load(state_dict)

    def _load(self, saved: StateDict, but: str = "") -> None:
        vars(self).update({key: value for key, value in saved.items() if key != but})


class _LRScheduler(LRScheduler):
    """Its name before PyTorch 2."""


class _OfOthers(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        me = type(self).__name__
        if not schedulers:
            raise ValueError(f"{me} needs at least one scheduler.")
        if not all(hasattr(each, "optimizer") for each in schedulers):
            raise TypeError(f"{me} takes schedulers, got {schedulers}.")
        self._schedulers, self.optimizer = schedulers, optimizer or schedulers[0].optimizer
        if any(hasattr(each, "in_cooldown") for each in schedulers):
            raise ValueError(f"{me} cannot hold a ReduceLROnPlateau, whose step() takes a metric.")
        if any(each.optimizer is not self.optimizer for each in schedulers):
            raise ValueError(f"{me}: all the schedulers must have the same optimizer.")

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        self._load(state_dict, but="_schedulers")
        for index, saved in enumerate(state_dict["_schedulers"]):
            self._schedulers[index].load_state_dict(saved)


class ChainedScheduler(_OfOthers):
    """Each step is one of every scheduler."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


class SequentialLR(_OfOthers):
    """At each milestone the next scheduler takes over, from its own start."""

    def __init__(
        self, optimizer: Optimizer, schedulers: list[LRScheduler], milestones: list[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"{len(schedulers)} schedulers need one milestone fewer, got {milestones}.")
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        # Each has taken a step when it was made, and only the first should have.
        for group in optimizer.param_groups:
            set_rate(group, group["initial_lr"])
        self.recursive_undo()
        first = schedulers[bisect_right(milestones, 0)]
        first._initial_step()
        self._last_lr = first.get_last_lr()

    def recursive_undo(self, sched: Any = None) -> None:
        if hasattr(sched := sched or self, "_schedulers"):
            for each in sched._schedulers:
                self.recursive_undo(each)
        elif hasattr(sched, "last_epoch"):
            sched.last_epoch -= 1

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        scheduler._update_lr(0) if self.last_epoch in self._milestones else scheduler.step()
        self._last_lr = scheduler.get_last_lr()
