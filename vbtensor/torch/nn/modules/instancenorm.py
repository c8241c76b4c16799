"""Instance normalisation."""

from __future__ import annotations

from typing import Any

from ..._tensor import Tensor
from .. import functional as F
from .batchnorm import _NormBase

__all__ = [
    "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d",
]  # fmt: skip


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, *args, **kwargs)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.ndim == self._input_ranks[0]:
            return self.forward(input[None])[0]
        state = self.running_mean, self.running_var, self.weight, self.bias
        return F.instance_norm(
            input, *state, self.training or not self.track_running_stats, self.momentum or 0.0, self.eps
        )


class InstanceNorm1d(_InstanceNorm):
    _input_ranks = 2, 3


class InstanceNorm2d(_InstanceNorm):
    _input_ranks = 3, 4


class InstanceNorm3d(_InstanceNorm):
    _input_ranks = 4, 5
