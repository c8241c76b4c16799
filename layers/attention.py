"""Multi-head attention (Vaswani et al., 2017) and its key-value cache."""

import functools
from typing import Any

import jax
import numpy as np

import vbtensor as vb
from vbtensor.extend import (
    FLOATS,
    Range,
    apply,
    as_array,
    as_int,
    as_shape,
    attention_weights,
    checked_indices,
    pytorch_keywords,
    require_broadcast,
)

from . import init
from .basic import Dropout, Linear, require_batch_first


class KVCache(vb.Module):
    """The keys and values of the positions seen so far. `MultiheadAttention.make_cache` makes one.

    Its size is fixed and `length` is a tensor, so a compiled step is not compiled again as it fills.
    """

    keys: vb.Tensor
    values: vb.Tensor
    length: vb.Tensor
    _has_room = False  # set by a caller that counts. A program that may fail would copy the whole cache

    def __init__(self, keys: vb.Tensor, values: vb.Tensor) -> None:
        super().__init__()
        self.register_buffer("keys", keys)  # (batch, heads, capacity, width)
        self.register_buffer("values", values)
        self.register_buffer("length", vb.zeros((), dtype=vb.int32, device=keys.device))

    @property
    def capacity(self) -> int:
        """The most positions that it can hold."""
        return self.keys.shape[2]

    def reset(self) -> None:
        """Empty it."""
        for buffer in self.buffers():
            buffer.zero_()

    def _append(self, keys: vb.Tensor, values: vb.Tensor) -> None:
        (batch, heads, count, width), held = keys.shape, self.keys.shape
        if (batch, heads, self.capacity, width) != held or count > self.capacity:
            raise ValueError(
                f"KVCache: keys of shape {keys.shape} do not fit a cache of (batch, heads, capacity, "
                f"width) = {held}. Make one with this layer's make_cache(batch, capacity)."
            )
        if keys.requires_grad or values.requires_grad:
            raise RuntimeError("KVCache: no gradient flows through a cache. Use it under vb.no_grad().")
        end = self.length + count
        if not self._has_room:
            message = (
                f"KVCache: {{}} positions do not fit a capacity of {self.capacity}. Make a larger cache."
            )
            end = checked_indices("KVCache", "length", end, Range(0, self.capacity + 1, message))
        self.keys.copy_(apply(_write_at, self.keys, keys, self.length))
        self.values.copy_(apply(_write_at, self.values, values, self.length))
        self.length.copy_(end)


def _write_at(held: jax.Array, new: jax.Array, start: jax.Array) -> jax.Array:
    def write(held: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(held, new.astype(held.dtype), start, axis=2)

    def in_a_loop(held: jax.Array) -> Any:
        """Of one turn. Else XLA writes again for each reader, into a copy of the whole cache."""
        return jax.lax.fori_loop(start, start + 1, lambda _, held: write(held), held)

    written: jax.Array = jax.lax.platform_dependent(held, cpu=in_a_loop, default=write)
    return written


class Rotary(vb.Module):
    """`vb.rotary` as a layer, for `MultiheadAttention`.

    With a `width`, only that many features are turned.
    """

    def __init__(self, base: float = 10000.0, interleaved: bool = False, width: int | None = None) -> None:
        super().__init__()
        self.base, self.interleaved = base, interleaved
        self.width = None if width is None else as_int("Rotary", "width", width, 2)

    def forward(self, x: vb.TensorLike, positions: vb.TensorLike | None = None) -> vb.Tensor:
        if self.width is None:
            return vb.rotary(x, positions, self.base, self.interleaved)
        if (array := vb.asarray(x)).shape[-1] < self.width:
            raise ValueError(f"Rotary: x is {array.shape}, which has fewer than width={self.width} features.")
        turned = vb.rotary(array[..., : self.width], positions, self.base, self.interleaved)
        return vb.concat([turned, array[..., self.width :]], -1)


class MultiheadAttention(vb.Module):
    """Attention with `num_heads` heads, on (batch, length, embed_dim).

    `in_proj` makes the queries, keys and values side by side and starts Xavier uniform. `out_proj` mixes the
    heads. Biases start at 0. While training, `dropout` is applied to the attention weights.

    `kdim` and `vdim` are the sizes of keys and values that differ from the queries'. With `num_kv_heads`,
    groups of heads share their keys and values. With either, `q_proj`, `k_proj` and `v_proj` stand for
    `in_proj`. `rotary`, True or a `Rotary`, turns queries and keys by their positions.
    """

    rotary: Rotary | None = None

    @pytorch_keywords("add_bias_kv", "add_zero_attn", "device", "dtype")
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = True,
        kdim: int | None = None,
        vdim: int | None = None,
        num_kv_heads: int | None = None,
        rotary: Rotary | bool | None = None,
    ) -> None:
        super().__init__()
        name = "MultiheadAttention"
        require_batch_first(name, batch_first)
        self.embed_dim, self.num_heads = as_shape(name, (embed_dim, num_heads), 1)
        if embed_dim % num_heads:
            raise ValueError(f"{name}: embed_dim {embed_dim} does not divide into {num_heads} heads.")
        shared = num_heads if num_kv_heads is None else as_int(name, "num_kv_heads", num_kv_heads, 1)
        if num_heads % shared:
            raise ValueError(f"{name}: {num_heads} heads do not divide into num_kv_heads={shared} groups.")
        self.dropout = Dropout(dropout).p
        sizes = as_shape(name, [embed_dim if size is None else size for size in (kdim, vdim)], 1)
        if (*sizes, shared) == (embed_dim, embed_dim, num_heads):
            self.in_proj = Linear(embed_dim, 3 * embed_dim, bias)
        else:
            self.q_proj = Linear(embed_dim, embed_dim, bias)
            self.k_proj, self.v_proj = (Linear(size, embed_dim // num_heads * shared, bias) for size in sizes)
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        for layer in self._projections():
            init.xavier_uniform_(layer.weight)
        for layer in (*self._projections(), self.out_proj):
            if layer.bias is not None:
                init.zeros_(layer.bias)
        if rotary:
            self.rotary = Rotary() if rotary is True else rotary

    def _projections(self) -> list[Linear]:
        return [self.in_proj] if hasattr(self, "in_proj") else [self.q_proj, self.k_proj, self.v_proj]

    def make_cache(self, batch: int, capacity: int) -> KVCache:
        """An empty cache for `batch` sequences of up to `capacity` positions."""
        batch, capacity = as_shape("make_cache", (batch, capacity), 1)
        width, like = self.embed_dim // self.num_heads, self._projections()[-1].weight
        shape = batch, min(like.shape[1] // width, self.num_heads), capacity, width
        return KVCache(*(vb.zeros(shape, dtype=like.dtype, device=like.device) for _ in range(2)))

    def forward(
        self,
        query: vb.TensorLike,
        key: vb.TensorLike | None = None,
        value: vb.TensorLike | None = None,
        key_padding_mask: vb.TensorLike | None = None,
        need_weights: bool = True,
        attn_mask: vb.TensorLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        cache: KVCache | None = None,
        *,
        keep_keys: vb.TensorLike | None = None,
        keep_pairs: vb.TensorLike | None = None,
    ) -> tuple[vb.Tensor, vb.Tensor | None]:
        """(output, attention weights before dropout). `key` defaults to `query`, and `value` to `key`.

        `keep_keys` is (batch, keys), and `keep_pairs` (queries, keys) or (batch, heads, queries, keys). Both
        are bool, and True takes part. `key_padding_mask` and `attn_mask` have the same shapes, and are floats
        that are added to the scores. With a `cache`, the new keys and values are appended to it, and "keys"
        is its capacity.
        """
        key = query if key is None else key
        q, k, v = self._project(query, key, key if value is None else value)
        shape = (*q.shape[:3], k.shape[2] if cache is None else cache.capacity)
        masks = (
            _pair_mask("attn_mask", _added("attn_mask", attn_mask, "keep_pairs"), shape),
            _key_mask("key_padding_mask", _added("key_padding_mask", key_padding_mask, "keep_keys"), shape),
            _pair_mask("keep_pairs", _kept("keep_pairs", keep_pairs), shape),
            _key_mask("keep_keys", _kept("keep_keys", keep_keys), shape),
        )
        mask = functools.reduce(_joined, masks)
        if self.rotary is not None:
            first = 0 if cache is None else cache.length
            q, k = (self.rotary(x, first + np.arange(x.shape[2], dtype=np.int32)) for x in (q, k))
        if cache is not None:
            start = cache.length.clone()
            cache._append(k, v)
            last = start + np.arange(shape[2], dtype=np.int32)[:, None] if is_causal else cache.length - 1
            mask = _joined(mask, vb.arange(cache.capacity) <= vb.minimum(last, cache.length - 1))
            k, v, is_causal = cache.keys, cache.values, False
        if k.shape[1] != self.num_heads:
            k, v = (vb.repeat(x, self.num_heads // x.shape[1], 1) for x in (k, v))

        heads = vb.scaled_dot_product_attention(
            q, k, v, mask, self.dropout if self.training else 0, is_causal
        )
        output = self.out_proj(heads.swapaxes(1, 2).reshape(shape[0], shape[2], self.embed_dim))
        if not need_weights:
            return output, None
        weights = attention_weights(q, k, mask, bool(is_causal), q.shape[3] ** -0.5)
        return output, (weights.mean(1) if average_attn_weights else weights).astype(q.dtype)

    def _project(self, query: Any, key: Any, value: Any) -> list[vb.Tensor]:
        """Queries, keys and values as (batch, heads, length, width)."""
        size, layers, shapes = (
            self.embed_dim,
            self._projections(),
            [as_array(x).shape for x in (query, key, value)],
        )
        sizes = [layer.in_features for layer in layers] * (3 // len(layers))
        if (
            any(len(s) != 3 or (s[0], s[2]) != (shapes[0][0], n) for s, n in zip(shapes, sizes, strict=True))
            or shapes[1][1] != shapes[2][1]
        ):
            raise ValueError(
                f"MultiheadAttention: query, key and value are {', '.join(map(str, shapes))}. Each must be "
                f"(batch, length, {size if len(layers) == 1 else ' / '.join(map(str, sizes))}) with one "
                "batch size, and key and value must be equally long."
            )
        if len(layers) == 3:
            parts = [layer(x) for layer, x in zip(layers, (query, key, value), strict=True)]
        elif query is key is value:
            parts = list(vb.split(self.in_proj(query), sections=3, axis=-1))
        elif self.in_proj.adapter is not None:
            parts = [
                self.in_proj(x)[..., i * size : (i + 1) * size] for i, x in enumerate((query, key, value))
            ]
        else:
            weight, bias = self.in_proj.weight, self.in_proj.bias
            thirds = zip(
                (query, key, value), (slice(i * size, (i + 1) * size) for i in range(3)), strict=True
            )
            parts = [
                vb.linear(x, weight[:, third], None if bias is None else bias[third]) for x, third in thirds
            ]
        width = size // self.num_heads
        return [x.reshape(*x.shape[:2], x.shape[2] // width, width).swapaxes(1, 2) for x in parts]


def _added(what: str, mask: Any, instead: str) -> Any:
    if mask is not None and (dtype := as_array(mask).dtype) not in FLOATS:
        raise TypeError(
            f"MultiheadAttention: {what} is {dtype}, which could mean either thing. If True hides a key, as "
            f"in PyTorch, write {instead}=~mask. If True lets it take part, write {instead}=mask."
        )
    return mask


def _kept(what: str, mask: Any) -> Any:
    if mask is not None and (dtype := as_array(mask).dtype) != vb.bool:
        raise TypeError(
            f"MultiheadAttention: {what} must be bool (True takes part), got {dtype}. For ones and zeros, "
            "write mask == 1."
        )
    return mask


def _pair_mask(what: str, mask: Any, shape: tuple[int, ...]) -> Any:
    """The mask, ready to broadcast to `shape`, which is (batch, heads, queries, keys)."""
    if mask is None:
        return None
    if len(given := as_array(mask).shape) == 3:
        raise ValueError(
            f"MultiheadAttention: the first axis of {what}, {given}, could be the batch or the heads. Give "
            f"it four axes that broadcast to {shape}: {what}[:, None] for one mask per sequence, or "
            f"{what}.reshape{shape} for PyTorch's (batch * heads, queries, keys)."
        )
    require_broadcast("MultiheadAttention", what, given, shape)
    return as_array(mask)


def _key_mask(what: str, mask: Any, shape: tuple[int, ...]) -> Any:
    if mask is None:
        return None
    if (given := as_array(mask).shape) != (shape[0], shape[3]):
        raise ValueError(f"MultiheadAttention: {what} must be (batch, keys) = {shape[::3]}, got {given}.")
    return vb.expand_dims(mask, (1, 2))


def _joined(first: Any, second: Any) -> Any:
    """One mask that hides what either hides."""
    if first is None or second is None:
        return second if first is None else first
    if first.dtype == vb.bool:
        first, second = second, first
    if second.dtype == vb.bool:
        return vb.where(second, first, False if first.dtype == vb.bool else -np.inf)
    return vb.add(first, second)
