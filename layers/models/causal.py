"""What the models share that predict the next token."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import vbtensor as vb
from vbtensor.extend import as_array, checked_linear

from ..attention import KVCache
from ..basic import Linear
from ..embedding import Embedding
from . import generation


class CausalLM(vb.Module):
    """A subclass has these attributes and `features`. Each block's `attention` can `make_cache`."""

    vocab_size: int
    context_length: int
    token_embedding: Embedding
    blocks: list[Any]
    lm_head: Linear | None = None  # None if the token embedding is also the output layer

    def features(self, tokens: vb.TensorLike, cache: Sequence[KVCache] | None = None) -> vb.Tensor:
        raise NotImplementedError

    def head(self, hidden: vb.Tensor) -> vb.Tensor:
        """Logits from hidden states."""
        if self.lm_head is None:
            return checked_linear(hidden, self.token_embedding.weight, None, transposed=True)
        logits: vb.Tensor = self.lm_head(hidden)
        return logits

    def forward(
        self,
        tokens: vb.TensorLike,
        cache: Sequence[KVCache] | None = None,
        *,
        labels: vb.TensorLike | None = None,
    ) -> vb.Tensor:
        """The logits, or with `labels` their mean cross-entropy, for which they are never held whole.

        `labels[:, i]` is the token that follows `tokens[:, i]`, or -100 where it does not matter.
        """
        hidden, layer = self.features(tokens, cache), self.lm_head
        if labels is None:
            return self.head(hidden)
        if layer is None:
            return vb.linear_cross_entropy(hidden, self.token_embedding.weight, labels, transposed=True)
        if type(layer) is Linear and layer.adapter is None:
            return vb.linear_cross_entropy(hidden, layer.weight, labels, layer.bias)
        return vb.cross_entropy(layer(hidden).astype(vb.float32), labels)

    def _positions(self, tokens: vb.TensorLike, cache: Sequence[KVCache] | None) -> Any:
        name, shape = type(self).__name__, as_array(tokens).shape
        if len(shape) != 2:
            raise ValueError(
                f"{name}: tokens must be (batch, length), got {shape}. For one text, write tokens[None]."
            )
        if shape[1] > self.context_length:
            raise ValueError(
                f"{name}: {shape[1]} tokens exceed the context of {self.context_length}. Keep the last ones "
                f"with tokens[:, -{self.context_length}:]."
            )
        positions = np.arange(shape[1], dtype=np.int32)
        # A position past the end is left for the cache to report.
        return (
            positions if cache is None else vb.minimum(cache[0].length + positions, self.context_length - 1)
        )

    def make_cache(self, batch: int, capacity: int | None = None) -> list[KVCache]:
        """An empty cache for each block, for up to `capacity` positions: by default the whole context."""
        capacity = self.context_length if capacity is None else capacity
        if capacity > self.context_length:
            raise ValueError(
                f"{type(self).__name__}: a cache of {capacity} positions exceeds the context of "
                f"{self.context_length}."
            )
        return [block.attention.make_cache(batch, capacity) for block in self.blocks]

    def generate(
        self,
        prompt: vb.TensorLike,
        max_new_tokens: int,
        temperature: float = 1.0,
        top_k: int | None = None,
        use_cache: bool = True,
        *,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        stop: int | Sequence[int] = (),
    ) -> Any:
        """The prompt, (length,) or (batch, length), followed by up to `max_new_tokens` sampled tokens.

        Prompts of different lengths, in a list, give a list of what each would give alone.

        The logits of tokens already in the text are divided by `repetition_penalty`, or multiplied if they
        are negative. All are divided by `temperature`, and 0 always takes the likeliest token. `top_k`
        samples among that many of the likeliest, and `top_p` among the fewest of those that have this share
        of their probability. A text ends with its first token of `stop`, which it repeats while others go on.

        Dropout is off. Once the text outgrows the context the model sees its end only, and the cache no
        longer helps.
        """
        options: dict[str, Any] = {"top_p": top_p, "repetition_penalty": repetition_penalty, "stop": stop}
        is_ragged = isinstance(prompt, list | tuple) and len({np.shape(each) for each in prompt}) > 1
        prompts: Any = prompt if is_ragged else [prompt]
        streams = [
            self.stream(each, max_new_tokens, temperature, top_k, use_cache, **options) for each in prompts
        ]
        texts = [
            vb.tensor(np.concatenate([np.asarray(each), *(token[..., None] for token in new)], -1), vb.int64)
            for each, new in zip(prompts, streams, strict=True)
        ]
        return texts if is_ragged else texts[0]

    def stream(
        self,
        prompt: vb.TensorLike,
        max_new_tokens: int,
        temperature: float = 1.0,
        top_k: int | None = None,
        use_cache: bool = True,
        *,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        stop: int | Sequence[int] = (),
    ) -> Iterator[np.ndarray[Any, Any]]:
        """The new tokens of `generate` as they are made: NumPy arrays of shape () or (batch,)."""
        sampling = generation.Sampling(temperature, top_k, top_p, repetition_penalty)
        return generation.stream(self, prompt, max_new_tokens, sampling, stop, use_cache)
