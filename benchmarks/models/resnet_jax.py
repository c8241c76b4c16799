"""ResNet-18 written by hand in JAX, with optax."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import lax

from benchmarks.case import jax_step
from benchmarks.models.precision import cross_entropy, lowered


def _loss(params, running, images, labels, half):
    running, (params, images) = dict(running), lowered(half, params, images)

    def conv_norm(x, conv, norm, stride=1):
        filters = params[f"{conv}.weight"]
        padding = [(len(filters) // 2,) * 2] * 2
        x = lax.conv_general_dilated(x, filters, (stride,) * 2, padding, None, None, ("NHWC", "HWIO", "NHWC"))
        dtype, x = x.dtype, x.astype(jnp.float32)
        mean, variance, count = x.mean((0, 1, 2)), x.var((0, 1, 2)), x.size / x.shape[3]
        for name, value in {"mean": mean, "var": variance * count / (count - 1)}.items():
            running[f"{norm}.running_{name}"] = 0.9 * running[f"{norm}.running_{name}"] + 0.1 * value
        y = (x - mean) * (lax.rsqrt(variance + 1e-5) * params[f"{norm}.weight"]) + params[f"{norm}.bias"]
        return y.astype(dtype)

    if len(params["conv1.weight"]) == 3:
        x = jax.nn.relu(conv_norm(images, "conv1", "bn1"))
    else:
        x = jax.nn.relu(conv_norm(images, "conv1", "bn1", 2))
        x = lax.reduce_window(
            x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)]
        )
    for block in (f"layer{stage}.{position}" for stage in (1, 2, 3, 4) for position in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in params
        y = jax.nn.relu(conv_norm(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        if shrinks:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = jax.nn.relu(conv_norm(y, f"{block}.conv2", f"{block}.bn2") + x)
    logits = x.mean((1, 2)) @ params["fc.weight"] + params["fc.bias"]
    return cross_entropy(logits, labels), running


def training_step(weights, images, labels, lr, momentum, half=False):
    """An SGD step from vbtensor's `weights`."""
    optimizer = optax.sgd(lr, momentum)

    @partial(jax.jit, donate_argnums=0)
    def step(state, images, labels):
        params, running, moments = state
        (loss, running), grads = jax.value_and_grad(_loss, has_aux=True)(
            params, running, images, labels, half
        )
        updates, moments = optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), running, moments), loss

    params = {name: jnp.array(w) for name, w in weights.items() if "running" not in name}
    running = {name: jnp.array(w) for name, w in weights.items() if "running" in name}
    return jax_step(step, (params, running, optimizer.init(params)), jnp.array(images), jnp.array(labels))
