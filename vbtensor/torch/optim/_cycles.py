"""Schedulers whose rate follows a cosine or a triangle."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ._scheduler import LRScheduler, fields_of, for_each_group, require_optimizer, set_rate
from .optimizer import Optimizer, StateDict

ByGroup = float | Sequence[float]


def _along_cosine(start: Any, end: Any, share: float) -> Any:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


def _require_count(name: str, value: Any) -> None:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}.")


class CosineAnnealingLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def get_lr(self) -> list[Any]:
        epoch, floor, rates = self.last_epoch, self.eta_min, self._rates()
        if self._is_initial:
            return rates
        if self._step_count == 1 and epoch > 0:
            return self._get_closed_form_lr()
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # no factor leads up from a height of 0
            pairs = zip(rates, self.base_lrs, strict=True)
            return [rate + (base - floor) * (1 - self._height(1)) for rate, base in pairs]
        return [floor + (rate - floor) * (self._height(epoch) / self._height(epoch - 1)) for rate in rates]

    def _get_closed_form_lr(self) -> list[Any]:
        return [
            self.eta_min + (base - self.eta_min) * self._height(self.last_epoch) for base in self.base_lrs
        ]


class CosineAnnealingWarmRestarts(LRScheduler):
    """`T_cur` is how far it is into a period of length `T_i`."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        _require_count("T_0", T_0)
        _require_count("T_mult", T_mult)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [_along_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        first, growth = self.T_0, self.T_mult
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * growth
        elif (epoch := epoch or 0) < 0:
            raise ValueError(f"epoch cannot be negative, got {epoch}.")
        elif epoch < first or growth == 1:
            self.T_cur, self.T_i = epoch % first, first
        else:
            restarts = int(math.log(epoch / first * (growth - 1) + 1, growth))
            self.T_i = first * growth**restarts
            self.T_cur = epoch - (self.T_i - first) / (growth - 1)
        self.last_epoch = math.floor(epoch)
        self._apply(self.get_lr)


class _WithMomentum(LRScheduler):
    """The momentum, or Adam's first beta, falls as the rate rises."""

    def _start_momentum(self, base: ByGroup, top: ByGroup, is_new: bool) -> tuple[list[Any], list[Any]]:
        optimizer = self.optimizer
        if not optimizer.defaults.keys() & {"momentum", "betas"}:
            raise ValueError("cycle_momentum needs an optimizer with momentum or betas. Set it to False.")
        self.use_beta1 = "betas" in optimizer.defaults
        bases = for_each_group("base_momentum", optimizer, base)
        tops = for_each_group("max_momentum", optimizer, top)
        for index, group in enumerate(optimizer.param_groups if is_new else ()):
            self._set_momentum(group, tops[index])
            group.update(max_momentum=tops[index], base_momentum=bases[index])
        return bases, tops

    def _set_momentum(self, group: dict[str, Any], momentum: Any) -> None:
        group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})


class CyclicLR(_WithMomentum):
    def __init__(
        self, optimizer: Optimizer, base_lr: ByGroup, max_lr: ByGroup, step_size_up: int = 2000,
        step_size_down: int | None = None, mode: str = "triangular", gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None, scale_mode: str = "cycle",
        cycle_momentum: bool = True, base_momentum: ByGroup = 0.8, max_momentum: ByGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self.optimizer = require_optimizer(optimizer)
        if scale_fn is None:
            if mode not in ("triangular", "triangular2", "exp_range"):
                raise ValueError(f"mode is {mode!r}; give triangular, triangular2, exp_range or a scale_fn.")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        bases = for_each_group("base_lr", optimizer, base_lr)
        for index, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
            set_rate(group, bases[index])
        self.max_lrs = for_each_group("max_lr", optimizer, max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio, self.mode, self.gamma = step_size_up / self.total_size, mode, gamma
        self._scale_fn_custom, self.scale_mode, self.cycle_momentum = scale_fn, scale_mode, cycle_momentum
        if cycle_momentum:
            self.base_momentums, self.max_momentums = self._start_momentum(
                base_momentum, max_momentum, last_epoch == -1
            )
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases

    def scale_fn(self, x: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return math.pow(self.gamma, x)
        return math.pow(0.5, x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[Any]:
        cycle, into = divmod(1 + self.last_epoch / self.total_size, 1)
        height = into / self.step_ratio if into <= self.step_ratio else (1 - into) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycle) if self.scale_mode == "cycle" else self.last_epoch)
        for index, group in enumerate(self.optimizer.param_groups if self.cycle_momentum else ()):
            top = self.max_momentums[index]
            self._set_momentum(group, top - (top - self.base_momentums[index]) * height)
        return [base + (top - base) * height for base, top in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_scale_fn_custom": fields_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: StateDict) -> None:
        self._load(state_dict, but="_scale_fn_custom")
        if (fields := state_dict["_scale_fn_custom"]) is not None:
            vars(self._scale_fn_custom).update(fields)


class OneCycleLR(_WithMomentum):
    def __init__(
        self, optimizer: Optimizer, max_lr: ByGroup, total_steps: int | None = None,
        epochs: int | None = None, steps_per_epoch: int | None = None, pct_start: float = 0.3,
        anneal_strategy: str = "cos", cycle_momentum: bool = True, base_momentum: ByGroup = 0.85,
        max_momentum: ByGroup = 0.95, div_factor: float = 25.0, final_div_factor: float = 1e4,
        three_phase: bool = False, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self.optimizer = require_optimizer(optimizer)
        if total_steps is None:
            _require_count("Without total_steps, epochs", epochs)
            _require_count("Without total_steps, steps_per_epoch", steps_per_epoch)
            total_steps = epochs * steps_per_epoch  # type: ignore[operator]
        _require_count("total_steps", total_steps)
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be from 0 to 1, got {pct_start}.")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy is {anneal_strategy!r}; give cos or linear.")
        peak = float(pct_start * total_steps) - 1
        corners = [  # each with its step, and the keys of its rate and its momentum in a group
            (0, "initial_lr", "max_momentum"),
            (peak, "max_lr", "base_momentum"),
            *[(2 * peak, "initial_lr", "max_momentum")] * three_phase,
            (total_steps - 1, "min_lr", "max_momentum"),
        ]
        self.total_steps, self._anneal_func_type = total_steps, anneal_strategy
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
            for a, b in itertools.pairwise(corners)
        ]
        for group, top in zip(
            optimizer.param_groups, for_each_group("max_lr", optimizer, max_lr), strict=True
        ):
            if last_epoch == -1:
                group.update(
                    initial_lr=top / div_factor, max_lr=top, min_lr=top / div_factor / final_div_factor
                )
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._start_momentum(base_momentum, max_momentum, last_epoch == -1)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if (now := self.last_epoch) > self.total_steps:
            raise ValueError(f"Tried to step {now} times, but total_steps is {self.total_steps}.")
        ends = [0.0, *(phase["end_step"] for phase in self._schedule_phases)]
        index = next((i for i, end in enumerate(ends[1:-1]) if now <= end), len(ends) - 2)
        phase, share = self._schedule_phases[index], (now - ends[index]) / (ends[index + 1] - ends[index])

        def value(group: dict[str, Any], of: str) -> Any:
            start, end = group[phase[f"start_{of}"]], group[phase[f"end_{of}"]]
            is_cosine = self._anneal_func_type == "cos"
            return _along_cosine(start, end, share) if is_cosine else start + (end - start) * share

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, value(group, "momentum"))
        return [value(group, "lr") for group in self.optimizer.param_groups]
