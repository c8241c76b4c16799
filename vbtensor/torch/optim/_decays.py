"""Schedulers that work from the present rate, so that they chain, and those given by a function."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ._scheduler import LRScheduler, fields_of, for_each_group, require_optimizer, set_rate
from .optimizer import Optimizer, StateDict

Factor = Callable[[int], Any]


class _ByFunction(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas = for_each_group("lr_lambda", require_optimizer(optimizer), lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"lr_lambda must be a function, or one for each group, got {lr_lambda!r}.")
        super().__init__(optimizer, last_epoch)

    def _times(self, rates: list[Any]) -> list[Any]:
        return [rate * factor(self.last_epoch) for rate, factor in zip(rates, self.lr_lambdas, strict=True)]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"lr_lambdas": list(map(fields_of, self.lr_lambdas))}

    def load_state_dict(self, state_dict: StateDict) -> None:
        self._load(state_dict, but="lr_lambdas")
        for index, fields in enumerate(state_dict["lr_lambdas"]):
            if fields is not None:
                vars(self.lr_lambdas[index]).update(fields)


class LambdaLR(_ByFunction):
    def get_lr(self) -> list[Any]:
        return self._times(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    def get_lr(self) -> list[Any]:
        return self._rates() if self._is_initial else self._times(self._rates())


class _ByFactor(LRScheduler):
    def _change(self, epoch: int) -> float:
        """The rate at that epoch over the one before."""
        raise NotImplementedError

    def _level(self, epoch: int) -> float:
        """The rate at that epoch over the initial one."""
        raise NotImplementedError

    def get_lr(self) -> list[Any]:
        return [rate * self._change(self.last_epoch) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [rate * self._level(self.last_epoch) for rate in self.base_lrs]


class StepLR(_ByFactor):
    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma if epoch and not epoch % self.step_size else 1

    def _level(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_ByFactor):
    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch] if epoch in self.milestones else 1

    def _level(self, epoch: int) -> float:
        return self.gamma ** sum(count for at, count in self.milestones.items() if at <= epoch)


class ExponentialLR(_ByFactor):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma

    def _level(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_ByFactor):
    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"factor must be from 0 to 1, got {factor}.")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        return self.factor if epoch == 0 else 1 / self.factor if epoch == self.total_iters else 1

    def _level(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_ByFactor):
    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0,
        total_iters: int = 5, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                f"The factors must be in (0, 1] and [0, 1], got {start_factor} and {end_factor}."
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _change(self, epoch: int) -> float:
        if epoch == 0:
            return self.start_factor
        if self._is_initial or epoch > self.total_iters:
            return 1
        rise = self.end_factor - self.start_factor
        return 1 + rise / (self.total_iters * self.start_factor + (epoch - 1) * rise)

    def _level(self, epoch: int) -> float:
        rise = self.end_factor - self.start_factor
        return self.start_factor + rise * min(epoch, self.total_iters) / self.total_iters


class PolynomialLR(_ByFactor):
    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _left(self, epoch: int) -> float:
        return 1 - min(epoch, self.total_iters) / self.total_iters

    def _change(self, epoch: int) -> float:
        if self._is_initial or epoch > self.total_iters:
            return 1
        return math.pow(self._left(epoch) / self._left(epoch - 1), self.power)

    def _level(self, epoch: int) -> float:
        return math.pow(self._left(epoch), self.power)


class ReduceLROnPlateau(LRScheduler):
    """`step(metric)` lowers the rate once the metric has not improved for more than `patience` steps."""

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10,
        threshold: float = 1e-4, threshold_mode: str = "rel", cooldown: int = 0,
        min_lr: float | Sequence[float] = 0, eps: float = 1e-8,
    ) -> None:  # fmt: skip
        if factor >= 1:
            raise ValueError(f"factor must be below 1, got {factor}.")
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                f"mode is min or max and threshold_mode rel or abs, got {mode}, {threshold_mode}."
            )
        self.factor, self.optimizer = factor, require_optimizer(optimizer)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.min_lrs = for_each_group("min_lr", optimizer, min_lr)
        self.patience, self.cooldown, self.eps, self.last_epoch = patience, cooldown, eps, 0
        self._last_lr, self.mode_worse = self._rates(), math.inf if mode == "min" else -math.inf
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self._reset()

    def _reset(self) -> None:
        self.best, self.cooldown_counter, self.num_bad_epochs = self.mode_worse, 0, 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _is_better(self, a: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return a < bar if self.mode == "min" else a > bar

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(metric := float(metrics), self.best):
            self.best, self.num_bad_epochs = metric, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()

    def _reduce_lr(self, epoch: int) -> None:
        groups = self.optimizer.param_groups
        if len(groups) != len(self.min_lrs):
            if self.default_min_lr is None:
                raise RuntimeError(f"There are now {len(groups)} groups, so give min_lrs a value for each.")
            self.min_lrs = [self.default_min_lr] * len(groups)
        for group, least in zip(groups, self.min_lrs, strict=True):
            old = float(group["lr"])
            if old - (new := max(old * self.factor, least)) > self.eps:
                set_rate(group, new)
