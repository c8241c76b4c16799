"""Optimizers. All their state is made in the constructor and lives on the device, so a step compiles whole."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import vbtensor as vb
from vbtensor.core.dispatch import apply
from vbtensor.core.stateful import Stateful, followers
from vbtensor.kernels.adamw import adamw
from vbtensor.module import clear_grad

Params = Iterable[vb.Tensor] | Iterable[Mapping[str, Any]]


class ParamGroup(Stateful):
    """Parameters that share settings, read and written like a dict. `lr` is a tensor underneath."""

    def __init__(self, params: list[vb.Tensor], slots: int, lr: float, **options: Any) -> None:
        self.params, self.options = params, options
        self.state = [
            [vb.zeros_like(p, jnp.promote_types(p.dtype, vb.float32)) for p in params] for _ in range(slots)
        ]
        self.steps = vb.zeros(len(params), dtype=vb.int32)  # one each, since some are unfrozen late
        self.rate = vb.tensor(lr, vb.float64 if any(p.dtype == vb.float64 for p in params) else vb.float32)

    def __getitem__(self, key: str) -> Any:
        return self.params if key == "params" else self.rate.item() if key == "lr" else self.options[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self.rate.copy_(value)
        else:
            self.options = self.options | {key: value}


class Optimizer(Stateful):
    """The base of the optimizers."""

    _slots = 0

    def __init__(self, params: Params, **defaults: Any) -> None:
        self.defaults = defaults
        self.param_groups: list[ParamGroup] = []
        given: list[Any] = list(params)
        for group in given if given and isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)
        followers.add(self)

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Add parameters with settings of their own."""
        settings = self.defaults | dict(group)
        params = list({id(p): p for p in settings.pop("params")}.values())
        self.param_groups.append(ParamGroup(params, self._slots, **settings))

    @property
    def lr(self) -> Any:
        """The learning rate of the first group. Setting it sets every group's, with no retrace."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        for group in self.param_groups:
            group["lr"] = value

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients, or fill them with zeros."""
        for group in self.param_groups:
            for parameter in group.params:
                clear_grad(parameter, set_to_none)

    @vb.no_grad
    def step(self) -> None:
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            active = tuple(i for i, p in enumerate(group.params) if p.grad is not None)
            written = [column[i] for column in (group.params, *group.state) for i in active]
            gradients = [group.params[i].grad for i in active]
            settings = tuple(group.options.items())
            results = apply(
                _step,
                group.rate,
                group.steps,
                *gradients,
                *written,
                rule=self._rule,
                active=active,
                settings=settings,
            )
            for tensor, result in zip([group.steps, *written], results, strict=True):
                tensor._write(result._read())

    @staticmethod
    def _rule(*arrays: Any, **settings: Any) -> Any:
        raise NotImplementedError


def _step(rate: Any, steps: Any, *arrays: Any, rule: Any, active: tuple[int, ...], settings: Any) -> Any:
    steps = steps + np.isin(np.arange(len(steps)), active).astype(np.int32)
    count = steps.astype(rate.dtype)
    rows = [rule(rate, count, i, *arrays[k :: len(active)], **dict(settings)) for k, i in enumerate(active)]
    return steps, *(array for column in zip(*rows, strict=True) for array in column)


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    _slots = 2

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay)

    @staticmethod
    def _rule(
        rate: Any,
        count: Any,
        i: int,
        g: Any,
        p: Any,
        m: Any,
        v: Any,
        *,
        betas: Any,
        eps: float,
        weight_decay: float,
    ) -> Any:  # type: ignore[override]
        first, second = (-jnp.expm1(count * (math.log(beta) if beta else -math.inf))[i] for beta in betas)
        return adamw(p, g, m, v, rate, *betas, eps, first, second, weight_decay)


class Adam(AdamW):
    """Adam, whose weight decay is added to the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    @staticmethod
    def _rule(
        rate: Any,
        count: Any,
        i: int,
        g: Any,
        p: Any,
        m: Any,
        v: Any,
        *,
        betas: Any,
        eps: float,
        weight_decay: float,
    ) -> Any:  # type: ignore[override]
        return AdamW._rule(
            rate, count, i, g + weight_decay * p, p, m, v, betas=betas, eps=eps, weight_decay=0
        )


class SGD(Optimizer):
    """Gradient descent with momentum."""

    _slots = 1

    def __init__(self, params: Params, lr: float = 1e-3, momentum: float = 0) -> None:
        super().__init__(params, lr=lr, momentum=momentum)

    @staticmethod
    def _rule(rate: Any, count: Any, i: int, g: Any, p: Any, m: Any, *, momentum: float) -> Any:  # type: ignore[override]
        m = momentum * m + g
        return (p - rate * m).astype(p.dtype), m


def _clipped(max_norm: Any, *gradients: jax.Array) -> tuple[jax.Array, ...]:
    total = jnp.sqrt(
        sum(jnp.square(g.astype(jnp.promote_types(g.dtype, jnp.float32))).sum() for g in gradients)
    )
    scale = jnp.minimum(max_norm / (total + 1e-6), 1)
    return total, *((g * scale).astype(g.dtype) for g in gradients)


@vb.no_grad
def clip_grad_norm_(parameters: Iterable[vb.Tensor], max_norm: float) -> vb.Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Gives the norm before."""
    gradients = [p.grad for p in parameters if p.grad is not None]
    total, *clipped = apply(_clipped, max_norm, *gradients)
    for gradient, new in zip(gradients, clipped, strict=True):
        gradient._write(new._read())
    return total  # type: ignore[no-any-return]
