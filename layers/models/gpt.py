"""A decoder-only transformer with GPT-2's architecture (Radford et al., 2019)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

import vbtensor as vb
from vbtensor.extend import Rules, apply, as_int

from .. import init
from ..activations import GELU
from ..attention import KVCache, MultiheadAttention
from ..basic import Dropout, Linear
from ..embedding import Embedding
from ..norms import LayerNorm
from .causal import CausalLM
from .pretrained import Source
from .published import Config, Family, Published

# fmt: off
_SETTINGS: Config = {
    "vocab_size": 50257, "n_positions": 1024, "n_layer": 12, "n_head": 12, "n_embd": 768,
    "layer_norm_epsilon": 1e-5,
}
_FIXED: Config = {
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"),
    "scale_attn_weights": (True,), "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,), "tie_word_embeddings": (True,),
}
_NAMES = {
    "token_embedding": "wte", "position_embedding": "wpe", "blocks": "h", "attention_norm": "ln_1",
    "attention": "attn", "in_proj": "c_attn", "out_proj": "c_proj", "mlp_norm": "ln_2", "expand": "mlp.c_fc",
    "project": "mlp.c_proj", "norm": "ln_f",
}
# fmt: on


class Block(vb.Module):
    """Attention mixes the positions, then an MLP works on each. Both add to the stream, after a norm."""

    def __init__(
        self, width: int, heads: int, dropout: float, bias: bool, approximate: bool, eps: float
    ) -> None:
        super().__init__()
        self.attention_norm = LayerNorm(width, eps, bias=bias)
        self.attention = MultiheadAttention(width, heads, dropout, bias)
        self.mlp_norm = LayerNorm(width, eps, bias=bias)
        self.expand = Linear(width, 4 * width, bias)
        self.gelu = GELU(approximate)
        self.project = Linear(4 * width, width, bias)
        self.dropout = Dropout(dropout)

    def forward(self, x: vb.Tensor, cache: KVCache | None) -> vb.Tensor:
        mixed, _ = self.attention(self.attention_norm(x), need_weights=False, is_causal=True, cache=cache)
        x = x + self.dropout(mixed)
        return vb.add(x, self.dropout(self.project(self.gelu(self.expand(self.mlp_norm(x))))))


class GPT(CausalLM, Published):
    """From token ids (batch, length) to the logits of each next token, (batch, length, vocab_size).

    The token embedding is also the output layer. Weights start normal with deviation 0.02, divided by
    sqrt(2 * num_layers) in the layers that add to the stream. Biases start at 0.
    """

    _FAMILIES = {"gpt2": Family(_SETTINGS, _FIXED, _NAMES, "transformer.")}  # noqa: RUF012
    _SPLIT = ("in_proj", "expand"), ("out_proj", "project")
    _UNUSED = r"\.attn\.(masked_)?bias$|^lm_head\."
    config = {"model_type": "gpt2"}  # noqa: RUF012  # its layers hold the settings

    def __init__(
        self,
        vocab_size: int,
        context_length: int = 1024,
        num_layers: int = 12,
        num_heads: int = 12,
        embed_dim: int = 768,
        dropout: float = 0.0,
        bias: bool = True,
        approximate_gelu: bool = False,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.vocab_size = as_int("GPT", "vocab_size", vocab_size, 1)
        self.context_length = as_int("GPT", "context_length", context_length, 1)
        self.token_embedding = Embedding(vocab_size, embed_dim)
        self.position_embedding = Embedding(context_length, embed_dim)
        self.dropout = Dropout(dropout)
        self.blocks = [
            Block(embed_dim, num_heads, dropout, bias, approximate_gelu, eps)
            for _ in range(as_int("GPT", "num_layers", num_layers, 1))
        ]
        self.norm = LayerNorm(embed_dim, eps, bias=bias)

        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                init.zeros_(parameter)
            elif parameter.ndim == 2:
                adds = name.endswith(("out_proj.weight", "project.weight"))
                init.normal_(parameter, std=0.02 / (2 * num_layers) ** 0.5 if adds else 0.02)

    def features(self, tokens: vb.TensorLike, cache: Sequence[KVCache] | None = None) -> vb.Tensor:
        """The last hidden states, (batch, length, embed_dim). `tokens` continue what a `cache` holds."""
        positions = self._positions(tokens, cache)
        table = self.position_embedding  # a range check, needless here, would cost a copy of the cache
        places = table(positions) if cache is None else apply(_rows, table.weight, positions)
        x = self.dropout(self.token_embedding(tokens) + places)
        for i, block in enumerate(self.blocks):
            x = block(x, None if cache is None else cache[i])
        hidden: vb.Tensor = self.norm(x)
        return hidden

    def _architecture(self) -> str:
        return "GPT2LMHeadModel"

    def _their_axes(self) -> dict[str, tuple[int, ...]]:
        return {}  # GPT-2's matrices are (in, out) too

    def _saved_weights(self) -> dict[str, Any]:
        """GPT-2 always has biases."""
        weights = super()._saved_weights()
        layers = (name for name, module in self.named_modules() if isinstance(module, Linear | LayerNorm))
        sides = {name: weights[f"{name}.weight"] for name in layers}
        return {f"{name}.bias": np.zeros(x.shape[-1], x.dtype) for name, x in sides.items()} | weights

    def _saved_settings(self) -> Config:
        block = self.blocks[0]
        return {
            "vocab_size": self.vocab_size,
            "n_positions": self.context_length,
            "n_layer": len(self.blocks),
            "n_head": block.attention.num_heads,
            "n_embd": block.attention.embed_dim,
            "layer_norm_epsilon": self.norm.eps,
            "activation_function": "gelu_new" if block.gelu.approximate else "gelu",
            **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], self.dropout.p),
        }

    @classmethod
    def _built(cls, model_type: str, **settings: Any) -> Self:
        c = _SETTINGS | settings
        sizes = c["vocab_size"], c["n_positions"], c["n_layer"], c["n_head"], c["n_embd"]
        return cls(*sizes, c["dropout"], True, c["approximate"], c["layer_norm_epsilon"])

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        dropout: float = 0.0,
        dtype: Any = None,
        revision: str | None = None,
        *,
        mesh: Any = None,
        rules: Rules = None,
    ) -> Self:
        """A GPT-2 in evaluation mode, from a Hugging Face name or a folder. By default it is float32."""
        config = _SETTINGS | cls._read_config(source, revision)
        for key, default in _SETTINGS.items():
            if type(config[key]) not in (int, type(default)) or not 0 < config[key] < np.inf:
                raise ValueError(
                    f"GPT.from_pretrained: the config.json of {str(source)!r} has {key} = "
                    f"{config[key]!r:.60}. It must be a positive {type(default).__name__}."
                )
        approximate = config.get("activation_function") != "gelu"
        return cls._loaded(
            source, revision, config, dtype, mesh, rules, dropout=dropout, approximate=approximate
        )


def _rows(table: Any, rows: Any) -> Any:
    return table[rows]
