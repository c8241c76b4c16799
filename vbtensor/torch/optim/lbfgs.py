"""`LBFGS`. It works in NumPy, in the parameters' dtype, since it branches on a number after every few ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import vbtensor as vb

from ...core.context import Mode
from ...kernels.optim.wolfe import Probe, strong_wolfe
from .._core.calls import overwrite
from .._core.host import Array, from_host
from .._core.missing import missing_in
from .._core.state import run_python_each_time, wrap
from .._tensor import Tensor
from ._stepping import check_settings
from .optimizer import Optimizer, ParamsT


def _on_host(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return list(map(_on_host, x)) if isinstance(x, list) else x
    values = x._held()._host("LBFGS.step")
    return (values.transpose(np.argsort(x._order)) if x._order else values)[()]


def _as_tensors(x: Any) -> Any:
    if isinstance(x, np.ndarray | np.generic):
        return wrap(from_host(np.asarray(x)))
    return list(map(_as_tensors, x)) if isinstance(x, list) else x


def _flat(tensors: list[Tensor]) -> Array:
    """A complex number takes two places."""
    arrays = [np.ravel(_on_host(x)) for x in tensors]
    return np.concatenate([x.view(x.real.dtype) for x in arrays])


class LBFGS(Optimizer):
    def __init__(
        self, params: ParamsT, lr: float | Tensor = 1, max_iter: int = 20, max_eval: int | None = None,
        tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9, history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:  # fmt: skip
        defaults = {
            "lr": lr, "max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change,
            "history_size": history_size, "line_search_fn": line_search_fn,
        }  # fmt: skip
        check_settings(defaults)
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS takes all its parameters in one group.")

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]  # type: ignore[no-any-return]

    @vb.no_grad
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        run_python_each_time("LBFGS chooses its steps on the host")
        closure, state = Mode(grad=True)(closure), self.state[self._params[0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        first = closure()
        state["func_evals"] += 1
        memory = {key: _on_host(x) for key, x in state.items() if key not in ("func_evals", "n_iter")}
        with np.errstate(all="ignore"):
            self._descend(closure, float(first), state, memory)
        state.update({key: _as_tensors(x) for key, x in memory.items()})
        return first

    def _gradient(self) -> Array:
        return _flat([p.new_zeros(p.shape) if p.grad is None else p.grad for p in self._params])

    def _place(self, weights: Array) -> None:
        start = 0
        for p in self._params:
            piece = weights[start : (start := start + p.numel() * (1 + p.is_complex()))]
            piece = piece[::2] + 1j * piece[1::2] if p.is_complex() else piece
            values = piece.reshape(p.shape).transpose(p._order or range(p.ndim))
            overwrite(p, wrap(from_host(np.array(values, p._t.dtype, order="C")), p._order))

    def _descend(self, closure: Callable[[], Any], loss: float, state: Any, memory: dict[str, Any]) -> None:
        group, gradient, spent = self.param_groups[0], self._gradient(), state["func_evals"] - 1
        rate, least = group["lr"], group["tolerance_change"]
        rate = _on_host(rate.squeeze()) if isinstance(rate, Tensor) else float(rate)
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f'line_search_fn is {group["line_search_fn"]!r}; give "strong_wolfe" or None.')

        def probe(length: Any) -> Probe:
            self._place(weights + length * direction)
            loss, gradient = float(closure()), self._gradient()
            state["func_evals"] += 1
            return Probe(length, loss, gradient @ direction, gradient)

        for left in reversed(range(group["max_iter"])):
            if abs(gradient).max() <= group["tolerance_grad"]:
                return
            state["n_iter"] += 1
            if state["n_iter"] == 1:
                direction, length = -gradient, min(1.0, 1.0 / abs(gradient).sum()) * rate
                memory.update(d=None, t=None, old_dirs=[], old_stps=[], ro=[], H_diag=1)
            else:
                direction, length = _direction(gradient, memory, group["history_size"]), rate
            memory.update(d=direction, t=length, prev_flat_grad=gradient, prev_loss=loss)
            here, weights = Probe(0, loss, gradient @ direction, gradient), _flat(self._params)
            if here.slope > -least:
                return
            if group["line_search_fn"] is not None:
                turns = group["max_eval"] - (state["func_evals"] - spent)
                here = strong_wolfe(probe, here, length, abs(direction).max(), turns)
                memory["t"] = length = here.length
            elif left:
                here = probe(length)
            if group["line_search_fn"] is not None or not left:
                self._place(weights + length * direction)
            has_stalled = abs(length * direction).max() <= least or abs(here.loss - loss) < least
            if has_stalled or state["func_evals"] - spent >= group["max_eval"]:
                return
            loss, gradient = here.loss, here.gradient


def _direction(gradient: Array, memory: dict[str, Any], size: int) -> Array:
    """Note the last step, and give the gradient times minus the inverse curvature that the steps imply."""
    changes, steps, inverses = history = memory["old_dirs"], memory["old_stps"], memory["ro"]
    change, step = gradient - memory["prev_flat_grad"], memory["d"] * memory["t"]
    if (curvature := change @ step) > 1e-10:
        for kept, new in zip(history, (change, step, 1 / curvature), strict=True):
            kept[:] = [*kept, new][-size:]
        memory["H_diag"] = curvature / (change @ change)
    direction, shares = -gradient, memory.setdefault("al", [None] * size)
    for i in reversed(range(len(steps))):
        shares[i] = steps[i] @ direction * inverses[i]
        direction -= shares[i] * changes[i]
    direction *= memory["H_diag"]
    for i in range(len(steps)):
        direction += (shares[i] - changes[i] @ direction * inverses[i]) * steps[i]
    return direction


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
