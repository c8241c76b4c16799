"""The AdamW update of Loshchilov and Hutter (2019), with the decay scaled by the learning rate."""

from typing import Any

import jax.numpy as jnp
from jax import Array


def adamw(
    param: Array,
    gradient: Array,
    momentum: Array,
    velocity: Array,
    learning_rate: Any,
    beta1: Any,
    beta2: Any,
    eps: Any,
    bias_correction1: Any,
    bias_correction2: Any,
    weight_decay: Any,
) -> tuple[Array, Array, Array]:
    """The new parameter, momentum and velocity, worked out in at least float32."""
    working = jnp.promote_types(param.dtype, jnp.float32)
    p, g, m, v = (x.astype(working) for x in (param, gradient, momentum, velocity))
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * jnp.square(g)
    direction = (m / bias_correction1) / (jnp.sqrt(v / bias_correction2) + eps)
    p = p - learning_rate * (direction + weight_decay * p)
    return p.astype(param.dtype), m.astype(momentum.dtype), v.astype(velocity.dtype)
