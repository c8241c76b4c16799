"""Distances between vectors."""

from __future__ import annotations

from ..._tensor import Tensor
from .. import functional as F
from ._settings import Settings
from .module import Module

__all__ = [
    "CosineSimilarity", "PairwiseDistance",
]  # fmt: skip


class CosineSimilarity(Settings, function=F.cosine_similarity):
    dim: int = 1
    eps: float = 1e-8


class PairwiseDistance(Module):
    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
