"""Scaled dot-product attention on (..., length, width)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import native
from .dropout import dropout, has_same_bits
from .reductions import softmax
from .tuned import Form, Tuned
from .two_passes import two_passes

_products = functools.partial(jnp.einsum, "...qd,...kd->...qk")


@jax.custom_jvp
def _scores(q: Array, k: Array) -> Array:
    return _products(q, k, preferred_element_type=jnp.promote_types(q.dtype, jnp.float32))


# Without a rule of its own, the backward pass of half precision would multiply in float32.
_scores.defjvps(
    lambda q_dot, scores, _, k: _products(q_dot, k).astype(scores.dtype),
    lambda k_dot, scores, q, _: _products(q, k_dot).astype(scores.dtype),
)


def attention_weights(q: Array, k: Array, mask: Array | None, *, causal: bool, scale: float) -> Array:
    """(..., queries, keys) in at least float32. A query that may see no key gets zeros."""
    scores = _scores(q, k) * scale
    if mask is not None:
        hidden = ~mask if mask.dtype == bool else mask == -jnp.inf
        scores = jnp.where(
            hidden, -jnp.inf, scores if mask.dtype == bool else scores + mask.astype(scores.dtype)
        )
    if causal:
        scores = jnp.where(jnp.tri(q.shape[-2], k.shape[-2], dtype=bool), scores, -jnp.inf)
    return softmax(scores, axis=-1)


def attention(
    q: Array, k: Array, v: Array, mask: Array | None, *dropping: Any, causal: bool, scale: float
) -> Array:
    """`dropping` is nothing, or dropout's key and p."""
    y: Array = _attention(q, k, v, mask, *dropping, causal=causal, scale=scale)[0]
    return y


def _plain(
    q: Array, k: Array, v: Array, mask: Any = None, *dropping: Any, causal: bool, scale: float, **_: object
) -> list[Array]:
    weights = attention_weights(q, k, mask, causal=causal, scale=scale)
    return [jnp.matmul((dropout(weights, *dropping) if dropping else weights).astype(v.dtype), v)]


def _suits_cpp(q: Array, k: Array, v: Array, mask: Array | None, *dropping: Any, **_: object) -> bool:
    """Short sequences do not repay packing the keys. XLA does as well on wide heads, and shares out a few."""
    if (
        q.ndim != 4
        or v.ndim != 4
        or k.shape != (*q.shape[:2], v.shape[2], q.shape[3])
        or v.shape[:2] != q.shape[:2]
    ):
        return False
    if dropping and (jnp.ndim(dropping[1]) or not has_same_bits()):
        return False
    batch, heads, queries, width = q.shape
    return min(queries, k.shape[2]) >= 16 and max(width, v.shape[3]) <= 128 and batch * heads >= 4


def _in_cpp(q: Array, k: Array, v: Array, mask: Array | None, *dropping: Any, **options: Any) -> Any:
    """The C++ takes a mask that is added, with four axes and all the keys."""
    working = jnp.promote_types(q.dtype, jnp.float32)
    if mask is None and not dropping:
        return _cpp_passes[0](q, k, v, **options)
    mask = jnp.zeros(1) if mask is None else jnp.where(mask, 0, -jnp.inf) if mask.dtype == bool else mask
    mask = jnp.broadcast_to(mask.astype(working), (*(1, 1, 1, 1, *mask.shape)[-4:-1], k.shape[2]))
    if not dropping:
        return _cpp_passes[1](q, k, v, mask, **options)
    return _cpp_passes[3](q, k, v, mask, dropping[0], jnp.asarray(dropping[1], working), **options)


def _run_cpp(fixed: int, *arrays: Array, causal: bool, scale: float) -> list[Array]:
    """From q, k, v and the `fixed` arrays the output, or with its cotangent their gradients.

    The kernels put the length before the heads, as the projections around them do, so the swaps cancel.
    """
    q, k, v, *grad = (x.swapaxes(1, 2) for x in (*arrays[:3], *arrays[3 + fixed :]))
    y = jax.ShapeDtypeStruct((*q.shape[:3], v.shape[3]), q.dtype)
    kernel, results = ("attention_backward", [q, k, v]) if grad else ("attention", [y])
    operands = q, k, v, *grad, *arrays[3 : 3 + fixed]
    return [
        x.swapaxes(1, 2)
        for x in native.call("attention", kernel, results, *operands, scale=scale, causal=causal)
    ]


def _passes_in_cpp(fixed: int) -> Any:
    run = functools.partial(_run_cpp, fixed)
    return two_passes(
        "attention", _plain, Form("cpu", run, source="attention", widens=True), run, inputs=3, fixed=fixed
    )


def _run_cudnn(
    q: Array, k: Array, v: Array, *grad: Array, causal: bool, scale: float, **_: object
) -> list[Array]:
    """As `_run_cpp`. Both passes ask for the same forward call, so that XLA can make it once."""

    def forward(*arrays: Array) -> Array:
        q, k, v = (x.swapaxes(1, 2) for x in arrays)  # JAX puts the length before the heads
        y = jax.nn.dot_product_attention(q, k, v, scale=scale, is_causal=causal, implementation="cudnn")
        return y.swapaxes(1, 2)

    y, pullback = jax.vjp(forward, q, k, v)
    return list(pullback(*grad)) if grad else [y]


def _in_cudnn(q: Array, k: Array, v: Array, mask: Array | None, *, causal: bool, scale: float) -> Any:
    if mask is not None:
        return hiding_keys(functools.partial(_in_cudnn, mask=None), q, k, v, mask, causal=causal, scale=scale)
    # JAX gives a lowering the devices, which cuDNN's op needs, only if it finds that op in the program.
    shown = jax.make_jaxpr(functools.partial(_run_cudnn, causal=causal, scale=scale))(q, k, v)
    return _cudnn_passes(q, k, v, causal=causal, scale=scale, shown=shown)


def hiding_keys(attend: Any, q: Array, k: Array, v: Array, mask: Array, *, causal: bool, scale: float) -> Any:
    """Attention with a mask of keys, by `attend`, which takes none. cuDNN's own would be queries x keys.

    A new feature is large in every query, and hugely negative in a hidden key. cuDNN takes them in eights.
    """
    keep = jnp.broadcast_to(mask, (*k.shape[:2], 1, k.shape[2])).swapaxes(2, 3)

    def widened(x: Array, feature: Any) -> Array:
        extra = jnp.where(jnp.arange(8) == 0, feature, 0).astype(x.dtype)
        return jnp.concatenate([x, jnp.broadcast_to(extra, (*x.shape[:3], 8))], -1)

    k = widened(jnp.where(keep, k, 0), jnp.where(keep, 0, -(2.0**15)))
    (y,) = attend(widened(q, 2.0**10), k, widened(v, 0), causal=causal, scale=scale)
    sees_any = keep.cumsum(2) > 0 if causal else keep.any(2, keepdims=True)
    return [jnp.where(sees_any, y[..., :-8], 0)]


def _recomputed(q: Array, k: Array, v: Array, mask: Array | None, *dropping: Any, **options: Any) -> Any:
    """JAX offers cuDNN's dropout only with a fixed seed. So the weights are made again for the gradient."""
    return jax.checkpoint(functools.partial(_plain, **options))(q, k, v, mask, *dropping)


def _suits_cudnn(
    q: Array, k: Array, v: Array, mask: Array | None, *dropping: Any, scale: float, **_: object
) -> bool:
    is_of_keys = mask is not None and mask.dtype == bool and mask.shape[-2:-1] in ((), (1,))
    if dropping or not (mask is None or (is_of_keys and q.shape[-1] <= 120 and scale > 2**-10)):
        return False
    same = q.ndim == 4 and q.shape == k.shape == v.shape and q.dtype in (jnp.bfloat16, jnp.float16)
    return (
        same and q.shape[2] % 2 == 0 and q.shape[3] % 8 == 0 and q.shape[3] <= 128 and _has_cudnn_attention()
    )


@functools.cache
def _has_cudnn_attention() -> bool:
    """Whether the GPUs are NVIDIA's, Ampere or later. Without one, JAX cannot trace the fused form."""
    try:
        return all(float(device.compute_capability) >= 8 for device in jax.local_devices(backend="cuda"))
    except RuntimeError:
        return False


_cpp_passes = {fixed: _passes_in_cpp(fixed) for fixed in (0, 1, 3)}
_cudnn_passes = two_passes("cudnn_attention", _plain, Form("cuda", _run_cudnn), _run_cudnn, inputs=3)
_attention = Tuned(
    "attention",
    _plain,
    Form("cuda", _in_cudnn, _suits_cudnn),
    Form("cuda", _recomputed, lambda *operands, **_: len(operands) > 4 and _has_cudnn_attention()),
    Form("cpu", _in_cpp, _suits_cpp, "attention", widens=True),
)
