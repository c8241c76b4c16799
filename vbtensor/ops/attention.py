"""Attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from ..core.dispatch import TensorLike, apply
from ..core.dtypes import FLOATS, bool_, float32, float64
from ..kernels import attention as kernels, rotary as turning
from .arguments import as_array, as_float, cast, float_or_default, layer_dtype, working_in
from .elementwise import multiply
from .random import check_dropout, next_key
from .searching import repeat

if TYPE_CHECKING:
    from ..tensors import Tensor


def scaled_dot_product_attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(q @ k^T * scale) @ v on (batch, heads, length, width), in q's dtype.

    `attn_mask` broadcasts to (batch, heads, queries, keys). True means that the key takes part; a float mask
    is added to the scores. With `is_causal`, query i sees keys 0 to i only. A query that may see no key gives
    zeros. `scale` is 1 / sqrt(width) by default. Dropout is applied whenever `dropout_p` is not 0.
    With `enable_gqa`, k and v may have fewer heads, each shared by a group of neighbouring query heads.
    """
    name = "scaled_dot_product_attention"
    queries, keys, values = as_array(q), as_array(k), as_array(v)
    if enable_gqa:
        keys, values = (_for_each_head(name, x, queries.shape) for x in (keys, values))
    shapes = queries.shape, keys.shape, values.shape
    batch = _broadcast(*(shape[:-2] for shape in shapes))
    if batch is None or min(map(len, shapes)) < 2 or (shapes[0][-1], shapes[2][-2]) != shapes[1][:-3:-1]:
        raise ValueError(
            f"{name}: q, k and v are {shapes[0]}, {shapes[1]} and {shapes[2]}. Each must be (batch, heads, "
            "length, width); q and k share their width, and k and v their length."
        )
    mask = _checked_mask(name, attn_mask, (*batch, shapes[0][-2], shapes[1][-2]))
    queries = cast(queries, float_or_default(queries.dtype))
    dtype = layer_dtype(queries)
    operands = working_in(dtype, queries, keys, values)
    factor = 1 / math.sqrt(max(shapes[0][-1], 1)) if scale is None else as_float(name, "scale", scale)
    if scale is not None and factor != 1 and operands[0].dtype.itemsize >= 4:  # an operand may change freely
        operands, factor = [multiply(operands[0], factor), *operands[1:]], 1.0
    check_dropout(dropout_p)
    dropping = () if isinstance(dropout_p, int | float) and dropout_p == 0 else (next_key(), dropout_p)
    y = apply(kernels.attention, *operands, mask, *dropping, causal=bool(is_causal), scale=factor)
    return cast(y, dtype)  # type: ignore[no-any-return]


def _for_each_head(name: str, x: Any, queries: tuple[int, ...]) -> Any:
    if min(x.ndim, len(queries)) < 3 or not x.shape[-3] or queries[-3] % x.shape[-3]:
        raise ValueError(
            f"{name}: the heads of q, {queries}, must be a multiple of those of k and v, {x.shape}."
        )
    return repeat(x, queries[-3] // x.shape[-3], -3)


def rotary(
    x: TensorLike, positions: TensorLike | None = None, base: float = 10000.0, interleaved: bool = False
) -> Tensor:
    """Rotary positions (Su et al. 2021) for queries or keys (..., length, width).

    Pair i of the features is turned by `position * base ** (-2 * i / width)`. It is features i and
    i + width / 2, as in Llama, or if `interleaved` 2 * i and 2 * i + 1. `positions` is (length,), by default
    0, 1, 2..., or (batch, length).
    """
    array = as_array(x)
    if array.ndim < 2 or array.shape[-1] % 2:
        raise ValueError(f"rotary: x must be (..., length, width) with an even width, got {array.shape}.")
    length, width = array.shape[-2:]
    places = np.arange(length, dtype=np.int32) if positions is None else as_array(positions)
    if places.shape not in [(length,), *[(array.shape[0], length), (1, length)] * (array.ndim > 2)]:
        raise ValueError(
            f"rotary: for x {array.shape}, positions must be ({length},) or (batch, {length}), got "
            f"{places.shape}."
        )
    if not (base := as_float("rotary", "base", base)) > 0:
        raise ValueError(f"rotary: base must be positive, got {base}.")
    speeds = base ** (-np.arange(0, width, 2) / width)
    return checked_rotary(cast(array, float_or_default(array.dtype)), places, speeds, bool(interleaved))


def checked_rotary(x: Any, positions: Any, speeds: Any, interleaved: bool = False) -> Tensor:
    """`rotary` for operands that fit, with the angle by which each pair turns at each position."""
    speeds = np.asarray(speeds, float64 if x.dtype == float64 else float32)
    return apply(turning.rotary, x, positions, speeds, interleaved=interleaved)


def attention_weights(q: Any, k: Any, mask: Any, causal: bool, scale: float) -> Tensor:
    """softmax(q @ k^T * scale) in at least float32, for operands that have been checked."""
    return apply(kernels.attention_weights, q, k, mask, causal=causal, scale=scale)


def _checked_mask(name: str, mask: TensorLike | None, shape: tuple[int, ...]) -> Any:
    """A bool or float mask that broadcasts to `shape`, or None."""
    if mask is None:
        return None
    array = as_array(mask)
    if array.dtype != bool_ and array.dtype not in FLOATS:
        raise TypeError(
            f"{name}: attn_mask must be bool (True takes part) or float (added to the scores), got "
            f"{array.dtype}. For ones and zeros, write mask == 1."
        )
    if _broadcast(array.shape, shape) != shape:
        raise ValueError(f"{name}: attn_mask is {array.shape}, which does not broadcast to {shape}.")
    return array


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return tuple(jnp.broadcast_shapes(*shapes))
    except ValueError:
        return None
