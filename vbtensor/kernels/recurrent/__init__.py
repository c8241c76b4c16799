"""Recurrent cells, and the loop that runs one along a sequence. Gates are in PyTorch's order."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..elementwise import relu
from ..linalg import linear, matmul
from ..precision import at_least_float32
from ..tuned import Form, Tuned
from . import cpp, lstm_cpu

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


def tanh_gates(from_input: Array, from_hidden: Array, state: State) -> State:
    return (jnp.tanh(from_input + from_hidden),)


def relu_gates(from_input: Array, from_hidden: Array, state: State) -> State:
    return (relu(from_input + from_hidden),)


def _advance(gates: Gates, from_input: Array, from_hidden: Array, state: State, live: Array | None) -> State:
    """Past the end of its sequence a state stays as it is."""
    new = gates(from_input, from_hidden, state)
    return new if live is None else tuple(jnp.where(live, a, b) for a, b in zip(new, state, strict=True))


def _project(hidden: Array, weight: Array) -> Array:
    return matmul(hidden.astype(weight.dtype), weight).astype(hidden.dtype)


def _unroll(
    gates: Gates, reverse: bool, inputs: Array, weight: Array, bias: Array, state: State, live: Array | None
) -> tuple[State, tuple[Array, State]]:
    """The last state, and for each step the projected hidden state and the state that it began with."""

    def step(state: State, now: Any) -> Any:
        from_hidden = _project(state[0], weight) + bias
        return _advance(gates, now[0], from_hidden, state, now[1]), (from_hidden, state)

    return lax.scan(step, state, (inputs, live), reverse=reverse)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _loop(gates: Gates, reverse: bool, *operands: Any) -> tuple[State, Array]:
    last, (_, before) = _unroll(gates, reverse, *operands)
    return last, before[0]


@_loop.defjvp
def _loop_jvp(gates: Gates, reverse: bool, primals: Any, tangents: Any) -> Any:
    """The weight enters outside the loop, so its gradient is one large product, not a small one each step."""
    (inputs, weight, _, _, live), (inputs_dot, weight_dot, bias_dot, state_dot, _) = primals, tangents
    last, (from_hidden, before) = _unroll(gates, reverse, *primals)

    @partial(jax.checkpoint, prevent_cse=False)  # the gates are cheaper to work out again than to store
    def step(state_dot: State, now: Any) -> Any:
        point, live, input_dot, hidden_dot = now
        direction = input_dot, hidden_dot + _project(state_dot[0], weight), state_dot
        return jax.jvp(partial(_advance, gates, live=live), point, direction)[1], state_dot[0]

    steps = (inputs, from_hidden, before), live, inputs_dot, _project(before[0], weight_dot) + bias_dot
    return (last, before[0]), lax.scan(step, state_dot, steps, reverse=reverse)


def _plain(gates: Gates, x: Array, weights: Any, state: State, live: Array | None, *, reverse: bool) -> State:
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    inputs, bias = at_least_float32(linear(x, weight_ih, bias_ih)), at_least_float32(bias_hh)
    last, before = _loop(
        gates, reverse, inputs, weight_hh, bias, state, None if live is None else live[..., None]
    )
    joined = jnp.concatenate((last[0][None], before) if reverse else (before, last[0][None]))
    return joined[:-1] if reverse else joined[1:], *last


_lstm = Tuned(
    "lstm",
    partial(_plain, lstm_gates),
    Form("cpu", cpp.run, cpp.suits, "lstm", widens=True),
    Form("cpu", lstm_cpu.run, lstm_cpu.suits),
)
_gru = Tuned("gru", partial(_plain, gru_gates), Form("cpu", cpp.run, cpp.suits, "gru", widens=True))
_TUNED: dict[Gates, Tuned] = {lstm_gates: _lstm, gru_gates: _gru}


def cell(x: Array, *weights_and_state: Any, gates: Gates) -> State:
    """One step of a cell, with operands as in `recur`. Unlike a loop, it fuses with its neighbours."""
    weight_ih, weight_hh, bias_ih, bias_hh, *state = weights_and_state
    from_input = at_least_float32(linear(x, weight_ih, bias_ih))
    from_hidden = at_least_float32(linear(state[0].astype(x.dtype), weight_hh, bias_hh))
    new = gates(from_input, from_hidden, tuple(map(at_least_float32, state)))
    return tuple(part.astype(state[0].dtype) for part in new)


def recur(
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
    """The hidden states for x (length, batch, features), then the last state. States add up in float32."""
    live = None if lengths is None else jnp.arange(x.shape[0])[:, None] < lengths
    biases = (jnp.zeros(weight_hh.shape[1], x.dtype) if bias is None else bias for bias in (bias_ih, bias_hh))
    x = x if live is None else jnp.where(live[..., None], x, 0)
    operands = x, (weight_ih, weight_hh, *biases), tuple(map(at_least_float32, state)), live
    hidden, *last = _TUNED.get(gates, partial(_plain, gates))(*operands, reverse=reverse)
    hidden = hidden if live is None else jnp.where(live[..., None], hidden, 0)
    return tuple(y.astype(state[0].dtype) for y in (hidden, *last))
