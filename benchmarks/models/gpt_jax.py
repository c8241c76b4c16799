"""The GPT written by hand in JAX, with `jax.nn` and optax."""

from functools import partial

import jax
import jax.numpy as jnp
import optax

from benchmarks.case import jax_step
from benchmarks.models.precision import attention, cross_entropy, lowered


def _loss(params, heads, windows, half):
    (params,) = lowered(half, params)

    def norm(x, name):
        return jax.nn.standardize(x, epsilon=1e-5) * params[f"{name}.weight"]

    def dense(x, name):
        return x @ params[f"{name}.weight"]

    table = params["token_embedding.weight"]
    x = table[windows[:, :-1]] + params["position_embedding.weight"]
    for block in (f"blocks.{i}" for i in range(sum("expand" in name for name in params))):
        parts = jnp.split(dense(norm(x, f"{block}.attention_norm"), f"{block}.attention.in_proj"), 3, -1)
        mixed = attention(*(p.reshape(*x.shape[:2], heads, -1) for p in parts))
        x += dense(mixed.reshape(x.shape), f"{block}.attention.out_proj")
        hidden = jax.nn.gelu(dense(norm(x, f"{block}.mlp_norm"), f"{block}.expand"), approximate=False)
        x += dense(hidden, f"{block}.project")
    return cross_entropy(norm(x, "norm") @ table.T, windows[:, 1:])


def training_step(weights, heads, windows, settings, half=False):
    decayed = {name: w.ndim == 2 for name, w in weights.items()}
    adamw = optax.adamw(
        settings["lr"], *settings["betas"], weight_decay=settings["weight_decay"], mask=decayed
    )
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), adamw)

    @partial(jax.jit, donate_argnums=0)
    def step(state, windows):
        params, moments = state
        loss, grads = jax.value_and_grad(_loss)(params, heads, windows, half)
        updates, moments = optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), moments), loss

    params = jax.tree.map(jnp.array, weights)
    return jax_step(step, (params, optimizer.init(params)), jnp.array(windows))
