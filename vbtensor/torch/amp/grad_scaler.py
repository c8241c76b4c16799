"""`GradScaler`. Its scale is a Python number, since each step asks the host about overflow."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

import vbtensor as vb

from ...core.stateful import Stateful
from .._core.missing import missing_in
from .._core.state import run_python_each_time
from .._ops import creation, joining
from .._tensor import Tensor


def _in_float32(x: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(x))


class GradScaler(Stateful):
    """Scale the loss so that float16 gradients do not underflow, and skip a step in which they overflow."""

    def __init__(
        self, device: str = "cuda", init_scale: float = 2.0**16, growth_factor: float = 2.0,
        backoff_factor: float = 0.5, growth_interval: int = 2000, enabled: bool = True,
    ) -> None:  # fmt: skip
        if enabled and device == "cuda" and jax.default_backend() != "gpu":
            warnings.warn("GradScaler is for CUDA, which is not available, so it is disabled.", stacklevel=2)
            enabled = False
        if enabled and not growth_factor > 1 > backoff_factor:
            raise AssertionError("growth_factor must be above 1, and backoff_factor below 1.")
        self._enabled, self._factor, self._growth_tracker = enabled, init_scale, 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._are_finite: dict[int, Tensor] = {}  # for each optimizer that is unscaled, by its id
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        run_python_each_time("it uses a GradScaler")
        if isinstance(outputs, Tensor):
            return outputs * creation.tensor(np.float32(self._factor), device=outputs.device)
        if not isinstance(outputs, Iterable):
            raise ValueError("outputs must be a tensor or an iterable of tensors.")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    @vb.no_grad
    def unscale_(self, optimizer: Any) -> None:
        if not self._enabled:
            return
        if id(optimizer) in self._are_finite:
            raise RuntimeError(
                "unscale_() or step() has been called on this optimizer since the last update()."
            )
        gradients = [
            p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None
        ]
        if any(gradient._t.dtype == vb.float16 for gradient in gradients):
            raise ValueError("Attempting to unscale FP16 gradients.")
        finite = [gradient.isfinite().all() for gradient in gradients]
        self._are_finite[id(optimizer)] = joining.stack(finite) if finite else creation.empty(0)
        for gradient in gradients:
            gradient.mul_(_in_float32(1 / self._factor) if self._factor else np.inf)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("An enabled GradScaler takes no closure.")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has already been called since the last update().")
        if id(optimizer) not in self._are_finite:
            self.unscale_(optimizer)
        if not (finite := self._are_finite[id(optimizer)].tolist()):
            raise AssertionError("None of the optimizer's parameters has a gradient.")
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if all(finite) else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        if new_scale is not None:
            self._factor = _in_float32(float(new_scale))
        elif not self._are_finite:
            raise AssertionError("update() comes after step() or unscale_(), which look for overflow.")
        elif not all(all(finite.tolist()) for finite in self._are_finite.values()):
            self._factor, self._growth_tracker = _in_float32(self._factor * self._backoff_factor), 0
        elif self._growth_tracker + 1 == self._growth_interval:
            grown = _in_float32(self._factor * self._growth_factor)
            self._factor, self._growth_tracker = grown if np.isfinite(grown) else self._factor, 0
        else:
            self._growth_tracker += 1
        self._are_finite, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._factor if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _SAVED.items()} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled:
            if not state_dict:
                raise RuntimeError("The state is empty, as that of a disabled GradScaler is.")
            vars(self).update({name: state_dict[key] for key, name in _SAVED.items()})


_SAVED = {
    "scale": "_factor", "growth_factor": "_growth_factor", "backoff_factor": "_backoff_factor",
    "growth_interval": "_growth_interval", "_growth_tracker": "_growth_tracker",
}  # fmt: skip

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
