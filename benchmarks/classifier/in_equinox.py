"""The classifier in Equinox."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from benchmarks.case import Call, Step, jax_step
from benchmarks.classifier.network import LEARNING_RATE, WEIGHT_DECAY, Network

_OPTIMIZER = optax.adamw(LEARNING_RATE, weight_decay=WEIGHT_DECAY)


def default(network: Network) -> Call:
    """Under `eqx.filter_jit`, as the tutorials write it."""
    state, batch = _set_up(network)
    step = eqx.filter_jit(_step, donate="all-except-first")

    def call():
        nonlocal state
        state, loss = step(batch, state)
        return loss

    return call


def tuned(network: Network) -> Step:
    """A low-overhead loop: the model is flattened once, so no call walks its tree."""
    state, batch = _set_up(network)
    leaves, structure = jax.tree.flatten(state)

    @partial(jax.jit, donate_argnums=0)
    def step(leaves, batch):
        state, loss = _step(batch, structure.unflatten(leaves))
        return jax.tree.leaves(state), loss

    return jax_step(step, leaves, batch)


class _Model(eqx.Module):
    convs: list[eqx.nn.Conv2d]
    dense: list[eqx.nn.Linear]

    def __init__(self, network):
        key = jax.random.key(0)
        self.convs, self.dense = [], []
        for filters, bias in network.convs:
            conv = eqx.nn.Conv2d(*filters.shape[2:], filters.shape[:2], padding="SAME", key=key)
            self.convs.append(_holding(conv, filters.transpose(3, 2, 0, 1), bias[:, None, None]))
        for weight, bias in network.channels_first_dense():
            self.dense.append(_holding(eqx.nn.Linear(*weight.shape, key=key), weight.T, bias))

    def __call__(self, x):
        for conv in self.convs:
            x = eqx.nn.MaxPool2d(2, 2)(jax.nn.relu(conv(x)))
        x = x.ravel()
        for layer in self.dense[:-1]:
            x = jax.nn.relu(layer(x))
        return self.dense[-1](x)


def _holding(layer, weight, bias):
    return eqx.tree_at(lambda old: (old.weight, old.bias), layer, (jnp.array(weight), jnp.array(bias)))


def _set_up(network):
    model = _Model(network)
    x = network.x.transpose(0, 3, 1, 2) if network.convs else network.x
    return (model, _OPTIMIZER.init(model)), (jnp.array(x), jnp.array(network.labels))


def _step(batch, state):
    (x, labels), (model, moments) = batch, state

    def loss_of(model):
        return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(model)(x), labels).mean()

    loss, grads = eqx.filter_value_and_grad(loss_of)(model)
    updates, moments = _OPTIMIZER.update(grads, moments, model)
    return (eqx.apply_updates(model, updates), moments), loss
