"""Embeddings."""

from __future__ import annotations

from typing import Any, Self

from ..._core.devices import DeviceLike
from ..._tensor import Parameter, Tensor
from .. import functional as F, init
from ..parameter import new_parameter
from .module import Module

__all__ = [
    "Embedding", "EmbeddingBag",
]  # fmt: skip


class _Table(Module):
    def _make_table(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        weight: Tensor | None,
        device: DeviceLike,
        dtype: Any,
    ) -> None:
        self.num_embeddings, self.embedding_dim = shape
        if padding_idx is not None and not -shape[0] <= padding_idx < shape[0]:
            raise AssertionError("Padding_idx must be within num_embeddings")
        self.padding_idx = None if padding_idx is None else padding_idx % shape[0]
        self.weight = new_parameter(shape, device, dtype) if weight is None else Parameter(weight)
        if weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any) -> Self:
        return cls(*embeddings.shape, *args, **kwargs, _weight=embeddings).requires_grad_(not freeze)  # type: ignore[call-arg]

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}" + f", padding_idx={self.padding_idx}" * (
            self.padding_idx is not None
        )


class Embedding(_Table):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse = (
            max_norm,
            norm_type,
            scale_grad_by_freq,
            sparse,
        )
        self._make_table((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype)
        self.requires_grad_(not _freeze)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )


class EmbeddingBag(_Table):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse = (
            max_norm,
            norm_type,
            scale_grad_by_freq,
            sparse,
        )
        self.mode, self.include_last_offset = mode, include_last_offset
        self._make_table((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            *settings,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )
