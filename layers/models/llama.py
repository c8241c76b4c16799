"""Decoders with Llama's architecture (Touvron et al., 2023): Llama, Mistral, Qwen2 and Qwen3."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

import vbtensor as vb
from vbtensor.extend import Rules, checked_rotary, is_exporting

from ..attention import KVCache
from ..basic import Linear
from ..embedding import Embedding
from ..norms import RMSNorm
from .blocks import Attention
from .causal import CausalLM
from .pretrained import Source
from .published import Config, Family, Published

# fmt: off
_SHARED: Config = {
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": None, "head_dim": None, "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6, "attention_dropout": 0.0, "tie_word_embeddings": False,
    "rope_theta": 10000.0, "rope_scaling": {}, "rope_parameters": {},
}
_QWEN = _SHARED | {
    "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
}
_SETTINGS = {
    "llama": _SHARED | {"attention_bias": False, "mlp_bias": False},
    "mistral": _SHARED | {
        "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128, "attention_bias": False},
}
_FIXED = {"hidden_act": ("silu",), "use_sliding_window": (False, None), "partial_rotary_factor": (1, None)}
_NAMES = {
    "token_embedding": "embed_tokens", "blocks": "layers", "attention": "self_attn", "lm_head": "^lm_head",
    "attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm",
    "q_norm": "self_attn.q_norm", "k_norm": "self_attn.k_norm",
    "gate_proj": "mlp.gate_proj", "up_proj": "mlp.up_proj", "down_proj": "mlp.down_proj",
}
_ROTARY_KEYS = {
    "default": (), "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}
# fmt: on


def _rotary_speeds(config: Config, width: int) -> tuple[float, ...]:
    """The angle that each pair of a head's features turns by from one position to the next."""
    rope = {"rope_theta": config["rope_theta"]} | (config["rope_scaling"] or config["rope_parameters"] or {})
    kind = rope.get("rope_type", rope.get("type", "default"))
    needed = ("rope_theta", *_ROTARY_KEYS.get(str(kind), ("another kind",)))
    is_whole = all(type(rope.get(key)) in (int, float) and rope[key] > 0 for key in needed)
    if not is_whole or rope.get("partial_rotary_factor", 1) != 1 or width % 2:
        raise ValueError(
            f"Llama: the rotary settings {rope!r:.200} are not supported. A head's width must be even, and "
            f"the rope_type one of these, with its numbers: {_ROTARY_KEYS}."
        )
    speeds = rope["rope_theta"] ** (-np.arange(0, width, 2) / width)
    kept: Any = kind == "default"  # the share of each speed that is not slowed by the factor
    if kind == "llama3":
        turns = speeds * rope["original_max_position_embeddings"] / (2 * math.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return tuple((speeds * (kept + (1 - kept) / rope.get("factor", 1))).tolist())


class Block(vb.Module):
    """Attention with rotary positions, then a gated MLP. Both add to the stream, after a norm."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, hidden, heads = (
            config[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")
        )
        eps, family, bias = config["rms_norm_eps"], config["model_type"], config.get("attention_bias", False)
        self.attention_norm, self.mlp_norm = RMSNorm(width, eps), RMSNorm(width, eps)
        self.attention = Attention(
            width,
            heads,
            config["num_key_value_heads"] or heads,
            config["head_dim"],
            config["attention_dropout"],
            (bias or family == "qwen2", bias),
        )
        self.q_norm, self.k_norm = (
            RMSNorm(self.attention.head_width, eps) if family == "qwen3" else None for _ in range(2)
        )
        bias = config.get("mlp_bias", False)
        self.gate_proj, self.up_proj = Linear(width, hidden, bias), Linear(width, hidden, bias)
        self.down_proj = Linear(hidden, width, bias)

    def forward(
        self, x: vb.Tensor, positions: Any, speeds: Any, mask: Any, cache: KVCache | None
    ) -> vb.Tensor:
        def turned(y: vb.Tensor, norm: RMSNorm | None) -> vb.Tensor:
            return checked_rotary(y if norm is None else norm(y), positions, speeds)

        q, k, v = self.attention.project(self.attention_norm(x))
        q, k = turned(q, self.q_norm), turned(k, self.k_norm)
        x = x + self.attention.mix(q, k, v, mask=mask, causal=mask is None, cache=cache)
        y = self.mlp_norm(x)
        return vb.add(x, self.down_proj(vb.swish(self.gate_proj(y)) * self.up_proj(y)))


class Llama(CausalLM, Published):
    """From token ids (batch, length) to the logits of each next token, (batch, length, vocab_size).

    `model_type` is "llama", "mistral", "qwen2" or "qwen3". The settings are those of a config.json, such as
    `hidden_size`. Pad a batch at its end: no token sees those after it.
    """

    _FAMILIES = {name: Family(settings, _FIXED, _NAMES, "model.") for name, settings in _SETTINGS.items()}  # noqa: RUF012
    _SPLIT = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"), ("o_proj", "down_proj")
    _UNUSED = r"^lm_head\.weight$|rotary_emb\.inv_freq$"

    def __init__(self, model_type: str = "llama", **settings: Any) -> None:
        super().__init__()
        self._configure(model_type, settings)
        config, width = self.config, self.config["hidden_size"]
        self.vocab_size, self.context_length = config["vocab_size"], config["max_position_embeddings"]
        self.window: Any = config.get("sliding_window")
        self.token_embedding = Embedding(self.vocab_size, width)
        self.blocks = [Block(config) for _ in range(config["num_hidden_layers"])]
        self.norm = RMSNorm(width, config["rms_norm_eps"])
        self.lm_head = None if config["tie_word_embeddings"] else Linear(width, self.vocab_size, bias=False)
        self.speeds = _rotary_speeds(config, self.blocks[0].attention.head_width)
        self._initialise(self)

    def features(self, tokens: vb.TensorLike, cache: Sequence[KVCache] | None = None) -> vb.Tensor:
        """The last hidden states, (batch, length, hidden_size). `tokens` continue what a `cache` holds."""
        positions, x = vb.asarray(self._positions(tokens, cache)), self.token_embedding(tokens)
        mask, keys = None, len(positions) if cache is None else cache[0].capacity
        is_windowed = self.window is not None and (self.window < keys or is_exporting())
        if cache is not None or is_windowed:
            behind = positions[:, None] - np.arange(keys, dtype=np.int32)
            mask = (behind >= 0) & (behind < self.window) if is_windowed else behind >= 0
        for i, block in enumerate(self.blocks):
            x = block(x, positions, self.speeds, mask, None if cache is None else cache[i])
        hidden: vb.Tensor = self.norm(x)
        return hidden

    def _architecture(self) -> str:
        return f"{self.config['model_type'].capitalize()}ForCausalLM"

    def _saved_settings(self) -> Config:
        """A None that differs from the default must be written, and an empty dict must not."""
        rotary = {key: self.config[key] or None for key in ("rope_scaling", "rope_parameters")}
        heads = self.config["num_key_value_heads"] or self.config["num_attention_heads"]
        return (
            rotary
            | {"num_key_value_heads": heads}
            | ({"sliding_window": self.window} if self.config["model_type"] == "mistral" else {})
        )

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        dtype: Any = None,
        revision: str | None = None,
        *,
        mesh: Any = None,
        rules: Rules = None,
    ) -> Self:
        """A model in evaluation mode, from a Hugging Face name or a folder. By default it is float32.

        With `mesh` and `rules`, as in `vb.shard`, each device is given only its own parts.
        """
        config = cls._read_config(source, revision)
        if set(config.get("layer_types") or ()) - {"full_attention"}:
            raise ValueError(f"Llama.from_pretrained: the layer_types of {str(source)!r} are not supported.")
        return cls._loaded(source, revision, config, dtype, mesh, rules)
