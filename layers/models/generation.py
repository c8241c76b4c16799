"""Sampling text. Shapes are padded to fixed sizes, so nothing is compiled again as the text grows."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import vbtensor as vb
from vbtensor.extend import Range, as_int, checked_indices

from ..attention import KVCache

if TYPE_CHECKING:
    from .causal import CausalLM

Tokens = np.ndarray[Any, Any]
Sampler = tuple[Callable[..., Any], list[KVCache] | None]  # `_next_token` compiled, and the cache it knows

# `vb.jit` knows a cache by identity, so a model's last few samplers are kept, and the next call compiles
# nothing. One that is in use is taken out, so that two streams never share a cache.
_idle: weakref.WeakKeyDictionary[CausalLM, dict[Hashable, Sampler]] = weakref.WeakKeyDictionary()
MOST_IDLE = 3


class Sampling(NamedTuple):
    temperature: float
    top_k: int | None
    top_p: float | None  # None once it is known to cut nothing
    penalty: float


def stream(
    model: CausalLM, prompt: vb.TensorLike, count: int, sampling: Sampling, stop: Any, use_cache: bool
) -> Iterator[Tokens]:
    """Checks its arguments at once, which a generator would put off until its first item."""
    text, context, size = np.asarray(prompt), model.context_length, model.vocab_size
    if text.ndim not in (1, 2) or not text.size:
        raise ValueError(
            f"generate: the prompt must be token ids, (length,) or (batch, length), and at least one. It has "
            f"shape {text.shape}."
        )
    if text.shape[-1] > context:
        raise ValueError(
            f"generate: the prompt's {text.shape[-1]} tokens exceed the context of {context}. Shorten it, or "
            f"keep the last {context}."
        )
    valid = Range(0, size, f"generate: token id {{}} is outside the vocabulary of {size} (0 to {size - 1}).")
    text = checked_indices("generate", "token ids", text, valid)
    stop = checked_indices("generate", "stop", np.ravel(stop), valid) if np.size(stop) else ()
    temperature, top_k, top_p, penalty = sampling
    if top_p is None or not 0 < top_p <= 1:
        raise ValueError(f"generate: top_p must be above 0 and at most 1, got {top_p}.")
    if not 0 < penalty < math.inf:
        raise ValueError(f"generate: repetition_penalty must be finite and above 0, got {penalty}.")
    if not 0 <= temperature < math.inf:
        raise ValueError(f"generate: temperature must be finite and 0 (greedy) or more, got {temperature}.")
    count = as_int("generate", "max_new_tokens", count, 0)
    top_k = size if top_k is None else min(as_int("generate", "top_k", top_k, 1), size)
    top_k = 1 if temperature == 0 else top_k
    sampling = Sampling(float(temperature), top_k, float(top_p) if top_p < 1 else None, float(penalty))
    tokens = _tokens(model, np.atleast_2d(text), count, sampling, stop, use_cache)
    return (token.reshape(text.shape[:-1]) for token in tokens)


def _tokens(
    model: CausalLM, text: Tokens, count: int, sampling: Sampling, stop: Any, use_cache: bool
) -> Iterator[Tokens]:
    context, most_idle = model.context_length, MOST_IDLE  # at exit, globals may go before a stream
    capacity = _padded_length(text.shape[1] + count, 128, context)
    idle, weight = _idle.setdefault(model, {}), model.token_embedding.weight
    form = use_cache, len(text), capacity, len(model.blocks), weight.dtype, weight.device
    step, cache = idle.pop(form, None) or (vb.jit(_next_token), None)
    if use_cache and cache is None:
        cache = model.make_cache(len(text), capacity)
    for layer in cache or ():
        layer.reset()
        layer._has_room = True
    ended = np.zeros((len(text), 1), bool)
    settings: Any = sampling

    def sampled(tokens: vb.Tensor, length: int, memory: list[KVCache] | None) -> Any:
        seen = None if sampling.penalty == 1 else _present(text, model.vocab_size)
        return step(model, memory, tokens, np.array(length - 1, np.int32), seen, *settings)

    def from_text() -> Any:
        # A sliding window moves every token to a new position, so nothing can be reused.
        memory, fresh = cache if text.shape[1] <= context else None, text[:, -context:]
        length = fresh.shape[1]
        width = capacity if memory is None else 1 if length == 1 else _padded_length(length, 16, context)
        return sampled(vb.tensor(np.pad(fresh, [(0, 0), (0, width - length)]), vb.int32), length, memory)

    try:
        ahead = None
        for left in reversed(range(count)):
            token, finite = ahead or from_text()
            # The next step is begun before this token is read, so that its Python overlaps the work.
            ahead = sampled(token, 1, cache) if left and cache and text.shape[1] < context else None
            if not finite.item():
                raise FloatingPointError(
                    "generate: the logits hold NaN or infinity. Check the model's weights."
                )
            new = np.where(ended, text[:, -1:], token.numpy())
            text, ended = np.concatenate([text, new], axis=1), np.isin(new, stop)
            yield text[:, -1].astype(np.int64)
            if ended.all():
                return
    finally:
        idle.setdefault(form, (step, cache))
        for oldest in list(idle)[:-most_idle]:
            del idle[oldest]


def _present(text: Tokens, size: int) -> Tokens:
    """(batch, size): whether each token of the vocabulary is in each text."""
    present = np.zeros((len(text), size), bool)
    np.put_along_axis(present, text, True, axis=1)
    return present


@vb.no_grad
def _next_token(
    model: CausalLM,
    cache: list[KVCache] | None,
    tokens: Any,
    last: Any,
    seen: Any,
    temperature: float,
    top_k: int,
    top_p: float | None,
    penalty: float,
) -> tuple[vb.Tensor, vb.Tensor]:
    """What follows `tokens[:, last]`, as (batch, 1). Attention is causal, so it ignores the padding."""
    modes = [(module, module.training) for module in model.modules()]
    modes = modes if any(mode for _, mode in modes) else []  # each write is made again at every call
    try:
        hidden = (model.eval() if modes else model).features(tokens, cache)
    finally:
        for module, mode in modes:
            module.training = mode
    for layer in cache or ():
        layer.length.sub_(tokens.shape[1] - 1 - last)  # the next tokens overwrite the padding
    logits = model.head(hidden[:, last]).astype(vb.float32)
    if seen is not None:
        seen = seen | (tokens[:, last][:, None] == np.arange(logits.shape[-1], dtype=np.int32))
        logits = vb.where(seen, vb.where(logits < 0, logits * penalty, logits / penalty), logits)
    peak = logits.max(axis=-1, keepdims=True)
    finite = vb.isfinite(peak).all()
    if top_k == 1:
        return logits.argmax(axis=-1)[:, None].astype(vb.int32), finite
    best, ids = vb.topk(logits, top_k) if top_k < logits.shape[-1] or top_p is not None else (logits, None)
    # The likeliest is set apart, as 0 / 0 would come of a temperature that rounds to 0.
    weights = vb.where(best < peak, vb.exp((best - peak) / temperature), 1)
    if top_p is not None:
        before = vb.cumsum(weights, -1) - weights
        weights = vb.where((before < top_p * weights.sum(-1, keepdims=True)) | (before == 0), weights, 0)
    choice = vb.multinomial(weights, 1)
    return (choice if ids is None else vb.take_along_axis(ids, choice)).astype(vb.int32), finite


def _padded_length(length: int, least: int, most: int) -> int:
    """The next power of two, within limits: a few programs serve every length."""
    return min(max(1 << (length - 1).bit_length(), least), most)
