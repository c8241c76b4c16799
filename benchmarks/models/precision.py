"""Mixed precision for the hand-written JAX peers."""

import jax
import jax.numpy as jnp
import optax


def lowered(half, *trees):
    """With `half`, their floats as bfloat16. The weights that are updated stay float32."""

    def cast(x):
        return x.astype(jnp.bfloat16) if half and jnp.issubdtype(x.dtype, jnp.floating) else x

    return jax.tree.map(cast, trees)


def cross_entropy(logits, labels):
    wide = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    return optax.softmax_cross_entropy_with_integer_labels(wide, labels).mean()


def attention(q, k, v):
    """Causal, on (batch, length, heads, width), and in cuDNN where that takes it."""
    is_fused = q.dtype == jnp.bfloat16 and jax.default_backend() == "gpu"
    return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn" if is_fused else None)
