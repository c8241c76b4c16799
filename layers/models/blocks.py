"""The attention that the published models share, and the block of those that see the whole input at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import vbtensor as vb

from ..attention import KVCache
from ..basic import Dropout, Linear
from ..norms import LayerNorm

_ACTIVATIONS: dict[str, Callable[[vb.Tensor], vb.Tensor]] = {
    "gelu": vb.gelu,
    "gelu_new": partial(vb.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(vb.gelu, approximate=True),
    "relu": vb.relu,
    "silu": vb.swish,
}


def activation_named(name: str) -> Callable[[vb.Tensor], vb.Tensor]:
    if name not in _ACTIVATIONS:
        raise ValueError(f"The activation {name!r} is not supported. It must be one of {list(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]


class Attention(vb.Module):
    """Self-attention on (batch, length, width). Groups of heads may share their keys and values."""

    def __init__(
        self,
        width: int,
        heads: int,
        key_heads: int,
        head_width: int | None,
        dropout: float,
        biases: tuple[bool, bool],
    ) -> None:
        """`biases` says whether the projections in have them, and whether the one out does."""
        super().__init__()
        if heads % key_heads or (head_width is None and width % heads):
            raise ValueError(
                f"Attention: {heads} heads must divide the width {width}, and into {key_heads} groups."
            )
        self.head_width, self.dropout = head_width or width // heads, Dropout(dropout).p
        self.q_proj = Linear(width, heads * self.head_width, biases[0])
        self.k_proj, self.v_proj = (Linear(width, key_heads * self.head_width, biases[0]) for _ in range(2))
        self.o_proj = Linear(heads * self.head_width, width, biases[1])

    def make_cache(self, batch: int, capacity: int) -> KVCache:
        like = self.k_proj.weight
        shape = batch, like.shape[1] // self.head_width, capacity, self.head_width
        return KVCache(*(vb.zeros(shape, dtype=like.dtype, device=like.device) for _ in range(2)))

    def project(self, x: vb.Tensor) -> list[vb.Tensor]:
        """Queries, keys and values as (batch, heads, length, width)."""
        parts = (layer(x) for layer in (self.q_proj, self.k_proj, self.v_proj))
        width = self.head_width
        return [y.reshape(*x.shape[:2], y.shape[2] // width, width).swapaxes(1, 2) for y in parts]

    def mix(
        self,
        q: vb.Tensor,
        k: vb.Tensor,
        v: vb.Tensor,
        mask: Any,
        causal: bool = False,
        cache: KVCache | None = None,
    ) -> vb.Tensor:
        """With a `cache`, `mask` is (queries, capacity)."""
        batch, heads, length, width = q.shape
        if cache is not None:  # a group's heads become more queries, so that the cache is not repeated
            cache._append(k, v)
            k, v, group = cache.keys, cache.values, heads // k.shape[1]
            q, mask = q.reshape(batch, k.shape[1], group * length, width), vb.tile(mask, (group, 1))
        dropout = self.dropout if self.training else 0
        y = vb.scaled_dot_product_attention(
            q, k, v, mask, dropout, causal, enable_gqa=q.shape[1] != k.shape[1]
        )
        mixed: vb.Tensor = self.o_proj(
            y.reshape(batch, heads, length, width).swapaxes(1, 2).reshape(batch, length, heads * width)
        )
        return mixed

    def forward(self, x: vb.Tensor, mask: Any = None) -> vb.Tensor:
        q, k, v = self.project(x)
        return self.mix(q, k, v, mask)


class EncoderBlock(vb.Module):
    """Attention, then an MLP, each added to the stream. A norm comes before each, or after each sum."""

    def __init__(
        self,
        attention: Attention,
        hidden: int,
        activation: str,
        eps: float,
        dropouts: tuple[float, float],
        norm_first: bool,
    ) -> None:
        super().__init__()
        width = attention.o_proj.out_features
        self.attention, self.attention_norm = attention, LayerNorm(width, eps)
        self.expand, self.project, self.mlp_norm = (
            Linear(width, hidden),
            Linear(hidden, width),
            LayerNorm(width, eps),
        )
        self.attention_dropout, self.mlp_dropout = map(Dropout, dropouts)
        self.activation, self.norm_first = activation_named(activation), norm_first

    def _mlp(self, x: vb.Tensor) -> Any:
        return self.mlp_dropout(self.project(self.activation(self.expand(x))))

    def forward(self, x: vb.Tensor, mask: Any = None) -> vb.Tensor:
        if self.norm_first:
            x = x + self.attention_dropout(self.attention(self.attention_norm(x), mask))
            return vb.add(x, self._mlp(self.mlp_norm(x)))
        x = self.attention_norm(x + self.attention_dropout(self.attention(x, mask)))
        y: vb.Tensor = self.mlp_norm(x + self._mlp(x))
        return y


def labels_of(config: dict[str, Any], classes: int) -> dict[str, Any]:
    """The names of the classes for a config.json: those that it had, if they are still as many."""
    names = config.get("id2label") or {}
    names = names if len(names) == classes else {str(i): f"LABEL_{i}" for i in range(classes)}
    return {"id2label": names, "label2id": {name: int(i) for i, name in names.items()}}


def without_labels(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: config[key]
        for key in config.keys() - {"id2label", "label2id", "num_labels", "problem_type", "label_names"}
    }


def classes_in(config: dict[str, Any]) -> int:
    return len(config.get("id2label") or ()) or int(config.get("num_labels", 2))
