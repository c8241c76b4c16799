"""The two parts of a training step that are bound by memory: the loss and the optimizer."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import vbtensor as vb
from benchmarks import Case, jax_step, vbtensor_step, workload
from vbtensor import layers, training


@workload
def loss():
    """Cross-entropy and its gradient, 1024 x 32,000."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((1024, 32000), dtype=np.float32)
    labels = rng.integers(32000, size=1024, dtype=np.int32)

    def ours():
        x = vb.tensor(logits, requires_grad=True)

        @vb.jit
        def step(y):
            value = layers.cross_entropy(x, y)
            return value, vb.grad(value, [x])[0]

        return vbtensor_step(step, vb.tensor(labels))

    def pytorch(wrap):
        import torch

        x, y = torch.tensor(logits, requires_grad=True), torch.tensor(labels, dtype=torch.int64)
        cross_entropy = wrap(torch.nn.functional.cross_entropy)

        def step():
            value = cross_entropy(x, y)
            return value, torch.autograd.grad(value, [x])[0]

        return step

    def torch_compile():
        import torch

        return pytorch(torch.compile)

    def plain_jax():
        def cross_entropy(x, y):
            return optax.softmax_cross_entropy_with_integer_labels(x, y).mean()

        step = jax.jit(lambda _, x, y: (None, jax.value_and_grad(cross_entropy)(x, y)))
        return jax_step(step, None, jnp.array(logits), jnp.array(labels))

    contenders = {
        "vbtensor": ours,
        "PyTorch": partial(pytorch, lambda function: function),
        "torch.compile": torch_compile,
        "plain JAX": plain_jax,
    }
    yield Case(contenders, {"PyTorch": 2.5}, tolerance=1e-5, checked_calls=1)


@workload
def adamw():
    """One AdamW step on 10 million weights, in ten tensors."""
    rng = np.random.default_rng(0)
    weights, gradients = 0.02 * rng.standard_normal((2, 10, 1000, 1000), dtype=np.float32)

    # Each contender returns one row of its new weights, which is all the check needs.
    def ours():
        parameters = [vb.Parameter(weight) for weight in weights]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = vb.tensor(gradient)
        optimizer = training.AdamW(parameters, lr=1e-3, weight_decay=0.01)

        @vb.jit
        def step():
            optimizer.step()
            return parameters[-1].detach()[0]

        return vbtensor_step(step)

    def pytorch():
        import torch

        parameters = [torch.nn.Parameter(torch.tensor(weight)) for weight in weights]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = torch.tensor(gradient)
        optimizer = torch.optim.AdamW(parameters, lr=1e-3, weight_decay=0.01, fused=True)

        def step():
            optimizer.step()
            return parameters[-1].detach()[0]

        return step

    def plain_jax():
        optimizer = optax.adamw(1e-3, weight_decay=0.01)

        @partial(jax.jit, donate_argnums=0)
        def step(state, grads):
            params, moments = state
            updates, moments = optimizer.update(grads, moments, params)
            params = optax.apply_updates(params, updates)
            return (params, moments), params[-1][0]

        params = [jnp.array(weight) for weight in weights]
        return jax_step(step, (params, optimizer.init(params)), [jnp.array(g) for g in gradients])

    contenders = {"vbtensor": ours, "PyTorch (fused)": pytorch, "plain JAX": plain_jax}
    yield Case(contenders, {"PyTorch": 0.9}, tolerance=1e-5)
