"""A decoder-only transformer with GPT-2's architecture (Radford et al., 2019)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

import vbtensor as vb
from vbtensor.extend import as_int, checked_linear

from .. import init
from ..activations import GELU
from ..attention import KVCache, MultiheadAttention
from ..basic import Dropout, Linear
from ..embedding import Embedding
from ..norms import LayerNorm
from ..weight_files import read_safetensors
from .causal import CausalLM
from .pretrained import Source, pretrained_file, read_config, require_sizes, unsupported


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


class GPT(CausalLM):
    """From token ids (batch, length) to the logits of each next token, (batch, length, vocab_size).

    The token embedding is also the output layer. Weights start normal with deviation 0.02, divided by
    sqrt(2 * num_layers) in the layers that add to the stream. Biases start at 0.
    """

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
        x = self.dropout(self.token_embedding(tokens) + self.position_embedding(positions))
        for i, block in enumerate(self.blocks):
            x = block(x, None if cache is None else cache[i])
        hidden: vb.Tensor = self.norm(x)
        return hidden

    def head(self, hidden: vb.Tensor) -> vb.Tensor:
        """Logits from hidden states: their products with each token's embedding."""
        return checked_linear(hidden, self.token_embedding.weight, None, transposed=True)

    def _their_name(self, name: str) -> str:
        """In `transformers`."""
        for theirs, ours in _GPT2_NAMES.items():
            name = re.sub(rf"\b{ours}\b", theirs, name)
        return "transformer." + re.sub(r"^blocks\.", "h.", name)

    @classmethod
    def from_pretrained(cls, source: Source, dropout: float = 0.0) -> Self:
        """A GPT-2 in evaluation mode, from a Hugging Face name or a folder saved by `transformers`."""
        config = read_config(source)
        if config.get("model_type") != "gpt2":
            raise unsupported("GPT", source, config, "GPT-2 models, such as 'distilbert/distilgpt2'")
        config = _GPT2_DEFAULTS | config
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        for key, default in _GPT2_DEFAULTS.items():
            if type(config[key]) not in (int, type(default)) or not 0 < config[key] < np.inf:
                raise ValueError(
                    f"GPT.from_pretrained: the config.json of {str(source)!r} has {key} = "
                    f"{config[key]!r:.60}. It must be a positive {type(default).__name__}."
                )
        for key, allowed in (_GPT2_SETTINGS | {"n_inner": (None, 4 * width)}).items():
            if config.get(key, allowed[0]) not in allowed:
                raise ValueError(
                    f"GPT.from_pretrained: {str(source)!r} has {key} = {config[key]!r}, which is not "
                    f"supported. It must be one of {list(allowed)}."
                )
        state = read_safetensors(pretrained_file(source, "model.safetensors"))
        # GPT-2's matrices are (in, out) already, so only the names change.
        kept = (key for key in state if not re.search(r"\.attn\.(masked_)?bias$|^lm_head\.", key))
        state = {_renamed(key): state[key] for key in kept}
        sizes = [config[key] for key in ("vocab_size", "n_positions", "n_layer", "n_head")]
        shapes = {
            "token_embedding.weight": (sizes[0], width),
            "position_embedding.weight": (sizes[1], width),
            f"blocks.{sizes[2] - 1}.expand.weight": (width, 4 * width),
        }
        require_sizes("GPT", source, state, shapes)
        exact = config.get("activation_function") == "gelu"
        model = cls(
            sizes[0], sizes[1], sizes[2], sizes[3], width, dropout, approximate_gelu=not exact, eps=eps
        )
        model.load_state_dict(state)
        return model.eval()


_GPT2_DEFAULTS: dict[str, Any] = {
    "vocab_size": 50257,
    "n_positions": 1024,
    "n_layer": 12,
    "n_head": 12,
    "n_embd": 768,
    "layer_norm_epsilon": 1e-5,
}
_GPT2_SETTINGS: dict[str, tuple[Any, ...]] = {  # what `GPT` can be, with the default of `transformers` first
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
    "tie_word_embeddings": (True,),
}
_GPT2_NAMES = {
    "wte": "token_embedding",
    "wpe": "position_embedding",
    "ln_1": "attention_norm",
    "attn.c_attn": "attention.in_proj",
    "attn.c_proj": "attention.out_proj",
    "ln_2": "mlp_norm",
    "mlp.c_fc": "expand",
    "mlp.c_proj": "project",
    "ln_f": "norm",
}


def _renamed(key: str) -> str:
    key = re.sub(r"^h\.", "blocks.", key.removeprefix("transformer."))
    for theirs, ours in _GPT2_NAMES.items():
        key = key.replace(f"{theirs}.", f"{ours}.")
    return key
