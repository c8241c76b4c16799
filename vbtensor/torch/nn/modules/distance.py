"""Distances between vectors."""

from __future__ import annotations

from .. import functional as F
from ._settings import Settings

__all__ = [
    "CosineSimilarity", "PairwiseDistance",
]  # fmt: skip


class CosineSimilarity(Settings, function=F.cosine_similarity):
    dim: int = 1
    eps: float = 1e-8


class PairwiseDistance(Settings, function=F.pairwise_distance):
    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False
