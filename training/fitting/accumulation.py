"""One step of the optimizer from several batches, each weighed by how many targets its loss counts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import vbtensor as vb
from vbtensor.extend import ParameterState, buffers_if_deferred, placed, update_if_finite, wrap

from ..optim.averaging import EMA
from ..optim.optimizer import Optimizer
from .metrics import Score
from .scoring import Scored, StepMetrics
from .steps import described_and_scored, finish_step


def _trained(optimizer: Optimizer) -> list[vb.Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]


class Sums(vb.Module):
    """Weighted gradients. In `grad` they would need two programs for each shape: with a sum and without."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__()
        self.owners = list(map(id, trained := _trained(optimizer)))
        self.gradients = [wrap(placed(np.zeros(p.shape, ParameterState.dtype_beside(p)), p)) for p in trained]
        self.weight = vb.zeros(())


def for_accumulating(
    metrics: StepMetrics, loss: Score | None, devices: Any
) -> Callable[[vb.Module, Optimizer, Sums, Any], Any]:
    def accumulating_step(model: vb.Module, optimizer: Optimizer, sums: Sums, batch: Any) -> Any:
        buffers = buffers_if_deferred(model)
        description, scored = described_and_scored(model, loss, metrics, batch, buffers is None)
        scored.loss.backward()
        update_if_finite(lambda: None, (), model, scored.loss, buffers or ())
        with vb.no_grad():
            weight, gradients = _weight(scored), [p.grad for p in _trained(optimizer)]
            for total, gradient in zip(sums.gradients, gradients, strict=True):
                if gradient is not None:
                    total.add_(gradient.astype(total.dtype) * abs(weight))
            sums.weight.add_(vb.maximum(weight, 0))
        optimizer.zero_grad()
        return scored.parts, scored.outputs, description, tuple(x is not None for x in gradients)

    return vb.jit(accumulating_step, devices=devices)


def _weight(scored: Scored) -> vb.Tensor:
    """That of the loss, or of the first built-in one in it. For a sum it is `TOTAL`, which is -1."""
    weights = scored.parts[1, :, 1].astype(vb.float32)
    if not scored.terms or scored.terms[-1].value is scored.loss:
        return weights[0]
    is_unknown = scored.terms[0].count is None  # a sum, scaled in a way that may not be clear
    return vb.where((weights[1] == 0) & is_unknown, weights[0], weights[1])


class Accumulator:
    def __init__(self, count: int, max_norm: float | None, devices: Any) -> None:
        self.count, self._max_norm = count, max_norm
        self._sums: Sums | None = None
        self._finish = vb.jit(_finish, devices=devices)

    def sums_for(self, optimizer: Optimizer) -> Sums:
        """A callback may have frozen some parameters, or added others."""
        if self._sums is None or self._sums.owners != list(map(id, _trained(optimizer))):
            self._sums = Sums(optimizer)
        return self._sums

    def finish(self, model: vb.Module, optimizer: Optimizer, ema: EMA | None, reached: Sequence[Any]) -> None:
        """`reached` says for each batch which parameters got a gradient."""
        used = tuple(map(any, zip(*reached, strict=True)))
        self._finish(model, optimizer, ema, self._sums, used, self._max_norm)


def _finish(
    model: vb.Module, optimizer: Optimizer, ema: EMA | None, sums: Any, used: Sequence[bool], max_norm: Any
) -> None:
    with vb.no_grad():
        divisor = vb.where(sums.weight > 0, sums.weight, 1)
        for p, total, is_used in zip(_trained(optimizer), sums.gradients, used, strict=True):
            if is_used:
                p.grad = (total / divisor).astype(p.dtype)
                total.zero_()
        sums.weight.zero_()
    finish_step(model, optimizer, ema, vb.zeros(()), max_norm, ())
