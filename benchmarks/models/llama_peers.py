"""A Llama's AdamW step from vbtensor's weights, written by hand in JAX and in PyTorch."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.case import jax_step
from benchmarks.models.precision import attention, cross_entropy, lowered

HEAD_WIDTH, RATE, EPS = 64, 1e-4, 1e-6


def _logits(params, ids, cos, sin, norm, turned, attend, silu):
    x = params["token_embedding.weight"][ids]
    for block in (f"blocks.{i}" for i in range(sum("up_proj" in name for name in params))):

        def weight(name, block=block):
            return params[f"{block}.{name}.weight"]

        h = norm(x, weight("attention_norm"))
        q, k, v = ((h @ weight(f"attention.{i}_proj")).reshape(*ids.shape, -1, HEAD_WIDTH) for i in "qkv")
        q, k = (y * cos + turned(y) * sin for y in (q, k))
        x = x + attend(q, k, v).reshape(x.shape) @ weight("attention.o_proj")
        h = norm(x, weight("mlp_norm"))
        x = x + (silu(h @ weight("gate_proj")) * (h @ weight("up_proj"))) @ weight("down_proj")
    return norm(x, params["norm.weight"]) @ params["lm_head.weight"]


def _waves(length):
    angles = np.arange(length)[:, None, None] * 1e4 ** -(np.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
    return [
        np.concatenate(pair, -1).astype("float32")
        for pair in ([np.cos(angles)] * 2, (-np.sin(angles), np.sin(angles)))
    ]


def in_jax(weights, windows, half):
    optimizer = optax.adamw(RATE, weight_decay=0.01)

    def norm(x, weight):
        return (x * jax.lax.rsqrt(jnp.square(x.astype("float32")).mean(-1, keepdims=True) + EPS)).astype(
            x.dtype
        ) * weight

    def loss(params, windows):
        params, waves = lowered(half, params, _waves(windows.shape[1] - 1))
        turned = partial(jnp.roll, shift=HEAD_WIDTH // 2, axis=-1)
        return cross_entropy(
            _logits(params, windows[:, :-1], *waves, norm, turned, attention, jax.nn.silu), windows[:, 1:]
        )

    @partial(jax.jit, donate_argnums=0)
    def step(state, windows):
        value, grads = jax.value_and_grad(loss)(state[0], windows)
        updates, moments = optimizer.update(grads, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), value

    params = jax.tree.map(jnp.array, weights)
    return jax_step(step, (params, optimizer.init(params)), jnp.array(windows))


def in_torch(weights, windows):
    import torch
    from torch.nn import functional

    params = {name: torch.tensor(weight, requires_grad=True) for name, weight in weights.items()}
    optimizer, windows = torch.optim.AdamW(params.values(), RATE, fused=True), torch.tensor(windows).long()
    waves = list(map(torch.tensor, _waves(windows.shape[1] - 1)))

    def norm(x, weight):
        return functional.rms_norm(x, weight.shape, weight, EPS)

    def attend(*qkv):
        by_head = (x.transpose(1, 2) for x in qkv)
        return functional.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True).transpose(
            1, 2
        )

    def step():
        turned = partial(torch.roll, shifts=HEAD_WIDTH // 2, dims=-1)
        logits = _logits(params, windows[:, :-1], *waves, norm, turned, attend, functional.silu)
        loss = functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step
