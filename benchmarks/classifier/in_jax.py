"""The classifier written by hand in JAX, with optax."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import lax

from benchmarks.case import Step, jax_step
from benchmarks.classifier.network import LEARNING_RATE, WEIGHT_DECAY, Network
from benchmarks.models.precision import cross_entropy, lowered


def plain(network: Network, half: bool = False) -> Step:
    optimizer = optax.adamw(LEARNING_RATE, weight_decay=WEIGHT_DECAY)

    @partial(jax.jit, donate_argnums=0)
    def step(state, x, labels):
        params, moments = state
        loss, grads = jax.value_and_grad(_loss)(params, x, labels, half)
        updates, moments = optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), moments), loss

    params = jax.tree.map(jnp.array, (network.convs, network.dense))
    return jax_step(step, (params, optimizer.init(params)), jnp.array(network.x), jnp.array(network.labels))


def plain64(network: Network) -> Step:
    """With JAX's 64-bit mode on for this contender alone."""
    with jax.enable_x64(True):
        step = plain(network)
    return Step(jax.enable_x64(True)(step.call), jax.enable_x64(True)(step.peak_bytes))


def _loss(params, x, labels, half):
    (convs, dense), x = lowered(half, params, x)
    for filters, bias in convs:
        x = lax.conv_general_dilated(x, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = lax.reduce_window(jax.nn.relu(x + bias), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = x.reshape(len(x), -1)
    for weight, bias in dense[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    weight, bias = dense[-1]
    return cross_entropy(x @ weight + bias, labels)
