"""Merging and splitting dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from ..._ops import views
from ..._tensor import Tensor
from ._settings import Settings

__all__ = [
    "Flatten", "Unflatten",
]  # fmt: skip


class Flatten(Settings, function=views.flatten):
    start_dim: int = 1
    end_dim: int = -1


class Unflatten(Settings, function=views.unflatten):
    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
