"""An LSTM or a GRU along a sequence in C++ (`native/lstm.cc`, `native/gru.cc`)."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .. import dense, native
from ..linalg import linear
from ..precision import at_least_float32
from ..tuned import Form
from ..two_passes import two_passes


def suits(x: Array, weights: Sequence[Array], state: Sequence[Array], *_: Any, **__: bool) -> bool:
    """Whether nothing needs broadcasting, and the work repays packing the weight."""
    (length, batch, features), size = x.shape, len(weights[1])
    gates = (2 + len(state)) * size
    shapes = [(features, gates), (size, gates), (gates,), (gates,), *[(batch, size)] * len(state)]
    exact = [array.shape for array in (*weights, *state)] == shapes
    is_faster = batch >= 4 and length > 1 and length * batch >= 64 and size >= 8
    return exact and is_faster and native.has("product", weights, widens=True)


def run(x: Array, weights: Any, state: Any, live: Array | None, *, reverse: bool) -> tuple[Array, ...]:
    weight_ih, weight, bias_ih, bias = map(at_least_float32, weights)
    inputs = linear(at_least_float32(x), weight_ih, bias_ih if len(state) == 1 else None)
    live = jnp.ones(x.shape[:2], inputs.dtype) if live is None else live.astype(inputs.dtype)
    if len(state) == 1:
        return tuple(_gru(inputs, weight, *state, bias, live, reverse=reverse))
    return tuple(_lstm(inputs, weight, *state, bias_ih + bias, live, reverse=reverse))


def _weight_and_bias_gradients(first_h: Array, d_projected: Array) -> tuple[Array, Array]:
    first_h, d_projected = (x.reshape(-1, x.shape[2]) for x in (first_h, d_projected))
    return dense.product(first_h, d_projected, (True, False)), dense.column_sums(d_projected)


def _plain_lstm(
    inputs: Array, weight: Array, h: Array, c: Array, bias: Array, live: Array, *, reverse: bool
) -> list[Array]:
    """The hidden states and the last h and c. Then, to keep, each step's gates and its first h and c."""

    def step(state: tuple[Array, Array], now: tuple[Array, Array]) -> Any:
        z = jnp.split(now[0] + state[0] @ weight + bias, 4, -1)
        enter, keep, candidate, show = (
            lax.logistic(z[0]),
            lax.logistic(z[1]),
            jnp.tanh(z[2]),
            lax.logistic(z[3]),
        )
        cell = keep * state[1] + enter * candidate
        h, c = (
            jnp.where(now[1] != 0, *pair) for pair in ((show * jnp.tanh(cell), state[0]), (cell, state[1]))
        )
        return (h, c), (h, jnp.concatenate([enter, keep, candidate, show], -1), *state)

    last, (hidden, *kept) = lax.scan(step, (h, c), (inputs, live[..., None]), reverse=reverse)
    return [hidden, *last, *kept]


def _lstm_forward(
    inputs: Array, weight: Array, h: Array, c: Array, bias: Array, live: Array, *, reverse: bool
) -> Any:
    states = jax.ShapeDtypeStruct((len(inputs), *h.shape), h.dtype)
    results, operands = [states, h, c, inputs, states, states], [inputs, weight, h, c, live, bias]
    return native.call("lstm", "lstm", results, *operands, reverse=reverse)


def _lstm_backward(*arrays: Array, reverse: bool) -> Any:
    inputs, weight, h, c, _, live, gates, first_h, first_c, *cotangents = arrays
    operands = gates, weight, first_c, live, *cotangents
    d_inputs, d_h, d_c = native.call(
        "lstm", "lstm_backward", [inputs, h, c], *operands, reverse=reverse, overwrite={0: 0}
    )
    d_weight, d_bias = _weight_and_bias_gradients(first_h, d_inputs)
    return [d_inputs, d_weight, d_h, d_c, d_bias]


def _plain_gru(
    inputs: Array, weight: Array, h: Array, bias: Array, live: Array, *, reverse: bool
) -> list[Array]:
    """The hidden states and the last h. Then what `native/gru.cc` keeps."""

    def step(h: Array, now: tuple[Array, Array]) -> Any:
        a, b = jnp.split(now[0], 3, -1), jnp.split(h @ weight + bias, 3, -1)
        reset, keep = lax.logistic(a[0] + b[0]), lax.logistic(a[1] + b[1])
        candidate = jnp.tanh(a[2] + reset * b[2])
        new = jnp.where(now[1] != 0, candidate + keep * (h - candidate), h)
        return new, (new, jnp.concatenate([reset, keep, candidate], -1), b[2], h)

    last, (hidden, *kept) = lax.scan(step, h, (inputs, live[..., None]), reverse=reverse)
    return [hidden, last, *kept]


def _gru_forward(*arrays: Array, reverse: bool) -> Any:
    inputs, _, h, _, _ = arrays
    states = jax.ShapeDtypeStruct((len(inputs), *h.shape), h.dtype)
    results = [states, h, inputs, states, states]
    return native.call("gru", "gru", results, *arrays, reverse=reverse)


def _gru_backward(*arrays: Array, reverse: bool) -> Any:
    inputs, weight, h, _, live, gates, parts, first_h, *cotangents = arrays
    operands = gates, weight, parts, first_h, live, *cotangents
    d_inputs, d_projected, d_h = native.call(
        "gru", "gru_backward", [inputs, inputs, h], *operands, reverse=reverse, overwrite={0: 0}
    )
    d_weight, d_bias = _weight_and_bias_gradients(first_h, d_projected)
    return [d_inputs, d_weight, d_h, d_bias]


_lstm = two_passes(
    "lstm", _plain_lstm, Form("cpu", _lstm_forward, source="lstm"), _lstm_backward, 5, outputs=3, fixed=1
)
_gru = two_passes(
    "gru", _plain_gru, Form("cpu", _gru_forward, source="gru"), _gru_backward, 4, outputs=2, fixed=1
)
