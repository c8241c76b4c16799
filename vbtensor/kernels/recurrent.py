"""LSTM and GRU cells, and the loop that runs one along a sequence. Gates are in PyTorch's order."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .linalg import linear, matmul

State = tuple[Array, ...]  # the hidden state comes first
Gates = Callable[[Array, Array, State], State]  # from the projected input and the projected hidden state


def lstm_gates(from_input: Array, from_hidden: Array, state: State) -> State:
    enter, keep, candidate, show = jnp.split(from_input + from_hidden, 4, -1)
    cell = lax.logistic(keep) * state[1] + lax.logistic(enter) * jnp.tanh(candidate)
    return lax.logistic(show) * jnp.tanh(cell), cell


def gru_gates(from_input: Array, from_hidden: Array, state: State) -> State:
    a, b = jnp.split(from_input, 3, -1), jnp.split(from_hidden, 3, -1)
    reset, keep = lax.logistic(a[0] + b[0]), lax.logistic(a[1] + b[1])
    candidate = jnp.tanh(a[2] + reset * b[2])
    return (candidate + keep * (state[0] - candidate),)


def run(
    x: Array,
    lengths: Array | None,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    *state: Array,
    gates: Gates,
    reverse: bool,
) -> tuple[Array, ...]:
    """The hidden states for x (length, batch, features), then the last state."""
    dtype = state[0].dtype
    working = jnp.promote_types(dtype, jnp.float32)
    live = None if lengths is None else (jnp.arange(x.shape[0])[:, None] < lengths)[..., None]
    x = x if live is None else jnp.where(live, x, 0)
    inputs = linear(x, weight_ih, bias_ih).astype(working)

    def step(state: State, now: Any) -> tuple[State, Array]:
        from_input, alive = now
        new = gates(from_input, linear(state[0].astype(x.dtype), weight_hh, bias_hh).astype(working), state)
        if alive is not None:
            new = tuple(jnp.where(alive, a, b) for a, b in zip(new, state, strict=True))
        return new, new[0]

    last, hidden = lax.scan(step, tuple(s.astype(working) for s in state), (inputs, live), reverse=reverse)
    return tuple(y.astype(dtype) for y in (hidden if live is None else jnp.where(live, hidden, 0), *last))
