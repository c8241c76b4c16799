"""A recurrent cell along a sequence. Time comes first here, so that stacked layers need no transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core.dispatch import apply
from ..core.dtypes import float32, float64
from ..kernels import recurrent as kernels
from .arguments import cast, layer_dtype, working_in

if TYPE_CHECKING:
    from ..tensors import Tensor

_GATES = {
    "lstm": kernels.lstm_gates,
    "gru": kernels.gru_gates,
    "tanh": kernels.tanh_gates,
    "relu": kernels.relu_gates,
}


def recur(
    cell: str,
    x: Any,
    state: Sequence[Any],
    weights: Sequence[Any],
    lengths: Any = None,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    """The hidden states for x (length, batch, features), then the parts of the last state.

    `cell` is "lstm", "gru", or a plain one's "tanh" or "relu".
    `weights` are weight_ih, weight_hh, bias_ih and bias_hh. The caller has checked the shapes and `lengths`.
    Half precision would round a state's small changes away, so it is float32 unless it is given as half.
    """
    dtype = weights[1].dtype
    kept = dtype if dtype.itemsize >= 4 or state[0].dtype == dtype else float32
    x, *weights = working_in(layer_dtype(weights[0]), x, *weights)
    state = [cast(part, x.dtype if x.dtype == float64 else kept) for part in state]
    hidden, *last = apply(kernels.recur, x, lengths, *weights, *state, gates=_GATES[cell], reverse=reverse)
    return cast(hidden, dtype), *(cast(part, kept) for part in last)


def advance(cell: str, x: Any, state: Sequence[Any], weights: Sequence[Any]) -> tuple[Tensor, ...]:
    """The next state for x (batch, features). The rest is as in `recur`."""
    operands = working_in(layer_dtype(weights[0]), x, *weights)
    return apply(kernels.cell, *operands, *state, gates=_GATES[cell])  # type: ignore[no-any-return]
