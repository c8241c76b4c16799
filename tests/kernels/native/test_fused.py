"""Every other derivative and transform of the ops whose two passes are native."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vbtensor.kernels import dense, linalg, norm, recurrent
from vbtensor.kernels.attention import _plain, attention
from vbtensor.kernels.endings import Ending
from vbtensor.kernels.losses import cross_entropy

WEIGHTS = np.random.default_rng(0).normal(size=(4, 16)).astype("float32") / 2


def attend(x, native):
    run = attention if native else lambda *operands, **options: _plain(*operands, **options)[0]
    return run(
        x, jnp.sin(x), jnp.cos(x), np.array([1, 0, 1], bool), np.uint32([1, 2]), 0.2, causal=True, scale=0.5
    )


def project(x, native):
    run = dense.run if native else linalg._plain_linear
    return run(x, WEIGHTS * x[0, 0, 0, :, None], WEIGHTS[0], Ending(5), transposed=False)


def normalise(x, native):
    forms = (norm.cpp.by_row, norm.cpp.by_channel) if native else (norm.plain.by_row, norm._plain_by_channel)
    y = forms[0](x[0], x[0, 0, 0], x[0, 1, 0], rank=1, centred=True, eps=0.1)
    return forms[1](y, norm.plain.measure(y, groups=2, eps=0.1), x[0, 0, 1], None, x[0], Ending(4))


def recur(x, native):
    gates = recurrent.lstm_gates if native else lambda *operands: recurrent.lstm_gates(*operands)
    weight, state = WEIGHTS * x[0, 0, 0, :, None], x[0, 1]
    return recurrent.recur(
        x[0], None, WEIGHTS, weight, weight[0], None, state, state, gates=gates, reverse=False
    )[0]


def classify(x, native):
    logits, labels = x[0, 0] @ np.resize(WEIGHTS, (4, 1025)), np.array([3, 1024, 0], "int32")
    if native:
        return cross_entropy(logits, labels, None, None, ignore_index=-100, reduction="none")
    return -jax.nn.log_softmax(logits)[np.arange(3), labels]


TRANSFORMS = {
    "forward mode": lambda f: lambda x: jax.jvp(f, (x,), (jnp.cos(x),))[1],
    "reverse over reverse": lambda f: jax.grad(lambda x: jnp.sin(jax.grad(f)(x)).sum()),
    "forward over reverse": lambda f: lambda x: jax.jvp(jax.grad(f), (x,), (jnp.cos(x),))[1],
    "reverse over forward": lambda f: jax.grad(lambda x: jax.jvp(f, (x,), (jnp.cos(x),))[1]),
    "vmap of grad": lambda f: lambda x: jax.vmap(jax.grad(f))(jnp.stack([x, x / 2])),
    "grad of vmap": lambda f: jax.grad(lambda x: jax.vmap(f)(jnp.stack([x, x / 2])).sum()),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * (" o" in name)) for name in TRANSFORMS]
)
@pytest.mark.parametrize("op", [attend, recur, classify, project, normalise])
def test_it_equals_that_of_the_plain_form(op, name, any_attention, any_lstm):
    x = np.random.default_rng(1).normal(size=(1, 2, 3, 4)).astype("float32")
    programs = [
        jax.jit(TRANSFORMS[name](lambda x, native=native: jnp.sin(op(x, native)).sum()))
        for native in (True, False)
    ]
    np.testing.assert_allclose(programs[0](x), programs[1](x), rtol=1e-4, atol=1e-5)
