"""Attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import vbtensor as vb

from ..._core.calls import lifted, public, same_dtype
from ..._core.missing import require_default
from ..._ops import creation, joining
from ._activation import dropout
from ._linear import linear
from ._resizing import pad

if TYPE_CHECKING:
    from ..._tensor import Tensor

__all__ = [
    "multi_head_attention_forward", "scaled_dot_product_attention",
]  # fmt: skip


@public
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    same_dtype("scaled_dot_product_attention", query, key, value)
    return lifted(  # type: ignore[no-any-return]
        vb.scaled_dot_product_attention, query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    """In a bool mask of a layer, True hides a key."""
    return (
        mask
        if mask.is_floating_point()
        else creation.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)
    )


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    *,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    is_causal: bool,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    need_weights: bool,
    average_attn_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    """Attention between projected (batch, length, width), and its weights if they are needed."""
    (batch, queries, width), keys = q.shape, k.shape[1]
    if is_causal and attn_mask is None:
        raise RuntimeError(
            "is_causal is a hint and needs attn_mask too. See Transformer.generate_square_subsequent_mask."
        )
    is_causal = is_causal and key_padding_mask is None and not need_weights
    masks = []
    if attn_mask is not None and not is_causal:
        if attn_mask.shape not in ((queries, keys), (batch * heads, queries, keys)):
            raise RuntimeError(
                f"attn_mask is {list(attn_mask.shape)}, but should be {[queries, keys]} or "
                f"{[batch * heads, queries, keys]}."
            )
        masks.append(attn_mask if attn_mask.ndim == 2 else attn_mask.unflatten(0, (batch, heads)))
    if key_padding_mask is not None:
        if key_padding_mask.shape != (batch, keys):
            raise RuntimeError(
                f"key_padding_mask is {list(key_padding_mask.shape)}, but should be {[batch, keys]}."
            )
        masks.append(key_padding_mask[:, None, None])
    if bias_k is not None and bias_v is not None:
        k, v = (joining.cat([x, bias.expand(batch, 1, -1)], 1) for x, bias in ((k, bias_k), (v, bias_v)))
    if add_zero_attn:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
    masks = [_additive(mask, q) for mask in masks]
    mask = sum(masks[1:], masks[0]) if masks else None
    mask = pad(mask, (0, k.shape[1] - keys)) if mask is not None and k.shape[1] > keys else mask
    q, k, v = (x.unflatten(2, (heads, width // heads)).transpose(1, 2) for x in (q, k, v))
    weights = None
    if need_weights:
        scores = q * (width // heads) ** -0.5 @ k.mT
        weights = dropout((scores if mask is None else scores + mask).softmax(-1), dropout_p)
        y, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        y = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    return y.transpose(1, 2).flatten(2), weights


def _projected(
    inputs: tuple[Tensor, Tensor, Tensor],
    joint: Tensor | None,
    apart: tuple[Tensor | None, ...],
    bias: Tensor | None,
) -> tuple[Tensor, ...]:
    if joint is not None and inputs[0] is inputs[1] is inputs[2]:
        return linear(inputs[0], joint, bias).chunk(3, -1)
    return tuple(
        map(
            linear,  # type: ignore[arg-type]
            inputs,
            apart if joint is None else joint.chunk(3),
            [None] * 3 if bias is None else bias.chunk(3),
        )
    )


@public
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    require_default("multi_head_attention_forward", static_k=static_k, static_v=static_v)
    is_batch, joint = query.ndim == 3, None if use_separate_proj_weight else in_proj_weight
    parts = _projected(
        (query, key, value), joint, (q_proj_weight, k_proj_weight, v_proj_weight), in_proj_bias
    )
    q, k, v = (x[None] if not is_batch else x if batch_first else x.transpose(0, 1) for x in parts)
    y, weights = _attend(
        q,
        k,
        v,
        num_heads,
        key_padding_mask=key_padding_mask if is_batch or key_padding_mask is None else key_padding_mask[None],
        attn_mask=attn_mask,
        is_causal=is_causal,
        bias_k=bias_k,
        bias_v=bias_v,
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        need_weights=need_weights,
        average_attn_weights=average_attn_weights,
    )
    if not is_batch:
        y, weights = y[0], None if weights is None else weights[0]
    return linear(
        y.transpose(0, 1) if is_batch and not batch_first else y, out_proj_weight, out_proj_bias
    ), weights
