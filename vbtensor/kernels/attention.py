"""Scaled dot-product attention on (..., length, width)."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import native
from .fused import define_fused
from .primitive import partitioned
from .reductions import softmax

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


def weighted_values(weights: Array, v: Array) -> Array:
    return jnp.matmul(weights.astype(v.dtype), v)


def attention(q: Array, k: Array, v: Array, mask: Array | None, *, causal: bool, scale: float) -> Array:
    def plain(q: Array, k: Array, v: Array) -> Array:
        return weighted_values(attention_weights(q, k, mask, causal=causal, scale=scale), v)

    def in_cpp(q: Array, k: Array, v: Array) -> Array:
        return _native_attention(q, k, v, causal=causal, scale=scale)[0]  # type: ignore[no-any-return]

    # A mask stays with the plain form, which alone promises zeros for a query that sees nothing.
    if mask is None and _cudnn_takes(q, k, v) and _has_cudnn_attention() and not partitioned(q, k, v):
        # JAX gives a lowering the devices, which cuDNN's op needs, only if it finds that op in the program.
        shown = jax.make_jaxpr(functools.partial(_run_cudnn, causal=causal, scale=scale))(q, k, v)
        return _cudnn_attention(q, k, v, causal=causal, scale=scale, shown=shown)[0]  # type: ignore[no-any-return]
    if mask is None and _native_takes(q, k, v):
        return lax.platform_dependent(q, k, v, cpu=in_cpp, default=plain)  # type: ignore[no-any-return]
    return plain(q, k, v)


def _native_takes(q: Array, k: Array, v: Array) -> bool:
    """Short sequences do not repay packing the keys. XLA does as well on wide heads, and shares out a few."""
    if (
        q.ndim != 4
        or v.ndim != 4
        or k.shape != (*q.shape[:2], v.shape[2], q.shape[3])
        or v.shape[:2] != q.shape[:2]
    ):
        return False
    batch, heads, queries, width = q.shape
    if not all(isinstance(n, int) for n in (*q.shape, *v.shape)):
        return False
    suits = min(queries, k.shape[2]) >= 48 and max(width, v.shape[3]) <= 128 and batch * heads >= 4
    return suits and native.has("attention", q, k, v)


def _run_native(*arrays: Array, causal: bool, scale: float) -> list[Array]:
    """From q, k and v the output, or with its cotangent their gradients.

    The kernels put the length before the heads, as the projections around them do, so the swaps cancel.
    """
    q, k, v, *grad = (x.swapaxes(1, 2) for x in arrays)
    y = jax.ShapeDtypeStruct((*q.shape[:3], v.shape[3]), q.dtype)
    kernel, results = ("attention_backward", [q, k, v]) if grad else ("attention", [y])
    found = native.call("attention", kernel, results, q, k, v, *grad, options=[scale, causal])
    return [x.swapaxes(1, 2) for x in found]


def _run_cudnn(
    q: Array, k: Array, v: Array, *grad: Array, causal: bool, scale: float, **_: object
) -> list[Array]:
    """As `_run_native`. Both passes ask for the same forward call, so that XLA can make it once."""

    def forward(*arrays: Array) -> Array:
        q, k, v = (x.swapaxes(1, 2) for x in arrays)  # JAX puts the length before the heads
        y = jax.nn.dot_product_attention(q, k, v, scale=scale, is_causal=causal, implementation="cudnn")
        return y.swapaxes(1, 2)

    y, pullback = jax.vjp(forward, q, k, v)
    return list(pullback(*grad)) if grad else [y]


def _unmasked(q: Array, k: Array, v: Array, *, causal: bool, scale: float, **_: object) -> list[Array]:
    return [weighted_values(attention_weights(q, k, None, causal=causal, scale=scale), v)]


_native_attention = define_fused("attention", _unmasked, _run_native, _run_native, inputs=3)
_cudnn_attention = define_fused("cudnn_attention", _unmasked, _run_cudnn, _run_cudnn, inputs=3, form="cuda")


def _cudnn_takes(q: Array, k: Array, v: Array) -> bool:
    same = q.ndim == 4 and q.shape == k.shape == v.shape and all(isinstance(n, int) and n for n in q.shape)
    half = q.dtype in (jnp.bfloat16, jnp.float16)
    return same and half and q.shape[2] % 2 == 0 and q.shape[3] % 8 == 0 and q.shape[3] <= 128


@functools.cache
def _has_cudnn_attention() -> bool:
    """Whether the GPUs are NVIDIA's, Ampere or later. Without one, JAX cannot trace the fused form."""
    try:
        return all(float(device.compute_capability) >= 8 for device in jax.local_devices(backend="cuda"))
    except RuntimeError:
        return False
