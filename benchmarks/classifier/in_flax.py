"""The classifier in Flax NNX."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from benchmarks.case import Call, Step, jax_step
from benchmarks.classifier.network import LEARNING_RATE, WEIGHT_DECAY, Network


def default(network: Network) -> Call:
    """Under `nnx.jit`, as the tutorials write it."""
    step = nnx.jit(_step, donate_argnums=(0, 1))
    return partial(step, *_set_up(network), jnp.array(network.x), jnp.array(network.labels))


def tuned(network: Network) -> Step:
    """A functional loop: the model is split once, so no call walks its graph."""
    graph, state = nnx.split(_set_up(network))
    leaves, structure = jax.tree.flatten(state)

    @partial(jax.jit, donate_argnums=0)
    def step(leaves, x, labels):
        model, optimizer = nnx.merge(graph, structure.unflatten(leaves))
        loss = _step(model, optimizer, x, labels)
        return jax.tree.leaves(nnx.state((model, optimizer))), loss

    return jax_step(step, leaves, jnp.array(network.x), jnp.array(network.labels))


class _Model(nnx.Module):
    def __init__(self, network):
        rngs = nnx.Rngs(0)
        self.convs = nnx.List([nnx.Conv(*w.shape[2:], w.shape[:2], rngs=rngs) for w, _ in network.convs])
        self.dense = nnx.List([nnx.Linear(*w.shape, rngs=rngs) for w, _ in network.dense])
        for layer, pair in zip([*self.convs, *self.dense], network.convs + network.dense, strict=True):
            layer.kernel[...], layer.bias[...] = map(jnp.array, pair)

    def __call__(self, x):
        for conv in self.convs:
            x = nnx.max_pool(nnx.relu(conv(x)), (2, 2), (2, 2))
        x = x.reshape(len(x), -1)
        *hidden, last = self.dense
        for layer in hidden:
            x = nnx.relu(layer(x))
        return last(x)


def _set_up(network):
    model = _Model(network)
    return model, nnx.Optimizer(model, optax.adamw(LEARNING_RATE, weight_decay=WEIGHT_DECAY), wrt=nnx.Param)


def _step(model, optimizer, x, labels):
    def loss_of(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()

    loss, grads = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, grads)
    return loss
