"""Averages of a model's weights over training."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from .._core.devices import DeviceLike
from .._core.missing import missing_in
from .._ops.creation import tensor
from .._tensor import Tensor
from ..nn.modules.batchnorm import _BatchNorm
from ..nn.modules.module import Module
from ._scheduler import LRScheduler, for_each_group
from .optimizer import Optimizer

Average = Callable[[Tensor, Tensor, Any], Tensor]
AverageInPlace = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, got {decay}.")
    return vb.no_grad(lambda mean, new, count: decay * mean + (1 - decay) * new)


def get_swa_avg_fn() -> Average:
    return vb.no_grad(lambda mean, new, count: mean + (new - mean) / (count + 1))


def _in_place(average: Average) -> AverageInPlace:
    @vb.no_grad
    def update(means: Sequence[Tensor], news: Sequence[Tensor], count: Any) -> None:
        for mean, new in zip(means, news, strict=True):
            mean.copy_(average(mean, new, count))

    return update


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageInPlace:
    return _in_place(get_ema_avg_fn(decay))


def get_swa_multi_avg_fn() -> AverageInPlace:
    return _in_place(get_swa_avg_fn())


class AveragedModel(Module):
    """`module` is a copy of the model, whose weights are a running mean of the model's."""

    def __init__(
        self, model: Module, device: DeviceLike = None, avg_fn: Average | None = None,
        multi_avg_fn: AverageInPlace | None = None, use_buffers: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("Give avg_fn or multi_avg_fn, and not both.")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @vb.no_grad
    def update_parameters(self, model: Module) -> None:
        averaged: list[tuple[Tensor, Tensor]] = list(zip(self.parameters(), model.parameters(), strict=False))
        copied = list(zip(self.module.buffers(), model.buffers(), strict=True))
        if self.use_buffers:
            averaged, copied = averaged + copied, []
        if self.n_averaged.item() == 0:
            averaged, copied = [], averaged + copied
        alike: dict[Any, tuple[list[Tensor], list[Tensor]]] = {}
        for mean, new in averaged:
            means, news = alike.setdefault((mean.device, mean.dtype), ([], []))
            means.append(mean.detach() if self.multi_avg_fn else mean)
            news.append(new.to(mean.device))
        update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
        for (device, _), (means, news) in alike.items():
            update(means, news, self.n_averaged.to(device))
        for mean, new in copied:
            mean.copy_(new)
        self.n_averaged.add_(1)


@vb.no_grad
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike = None) -> None:
    """Set each batch norm's statistics to their mean over the batches."""
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    model.train()
    for batch in loader:
        x = batch[0] if isinstance(batch, list | tuple) else batch
        model(x if device is None else x.to(device))
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    model.train(was_training)


class SWALR(LRScheduler):
    """The rate moves to `swa_lr` over `anneal_epochs`, and stays there."""

    def __init__(
        self, optimizer: Optimizer, swa_lr: float | Sequence[float], anneal_epochs: int = 10,
        anneal_strategy: str = "cos", last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy is {anneal_strategy!r}; give cos or linear.")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"anneal_epochs must be an integer from 0 up, got {anneal_epochs!r}.")
        for group, rate in zip(
            optimizer.param_groups, for_each_group("swa_lr", optimizer, swa_lr), strict=True
        ):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def anneal_func(self, t: float) -> float:
        return (1 - math.cos(math.pi * t)) / 2 if self._anneal_strategy == "cos" else t

    def get_lr(self) -> list[Any]:
        step, length = self._step_count - 1, self.anneal_epochs
        before, now = (1 - self.anneal_func(min(max(t / (length or 1), 0), 1)) for t in (step - 1, step))
        left = now / before if before and length else 0
        return [
            goal + (rate - goal) * left
            for rate, goal in zip(self._rates(), self._rates("swa_lr"), strict=True)
        ]


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
