"""Recurrent layers and cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import vbtensor as vb

from ....ops.recurrent import advance, recur
from ..._core.calls import native, same_dtype
from ..._core.devices import DeviceLike
from ..._core.state import wrap
from ..._tensor import Tensor
from .. import init
from ..parameter import new_parameter
from ..utils import rnn as packing
from .module import Module

__all__ = [
    "GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNBase", "RNNCell", "RNNCellBase",
]  # fmt: skip

_CELLS = {"LSTM": ("lstm", 4), "GRU": ("gru", 3), "RNN_TANH": ("tanh", 1), "RNN_RELU": ("relu", 1)}
_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"Unknown nonlinearity {nonlinearity!r}. Select from 'tanh' or 'relu'.")
    return f"RNN_{nonlinearity.upper()}"


class _Gated(Module):
    def _make_gates(self, suffix: str, inputs: int, outputs: int, device: DeviceLike, dtype: Any) -> None:
        rows = _CELLS[self.mode][1] * self.hidden_size
        shapes = [(rows, inputs), (rows, outputs), *[(rows,)] * (2 * self.bias)]
        for name, shape in zip(_WEIGHTS, shapes, strict=False):
            setattr(
                self, name + suffix, new_parameter(shape, device, dtype, (1, 0) if len(shape) == 2 else None)
            )

    def _held_weights(self, suffix: str) -> list[Any]:
        found = [getattr(self, name + suffix) for name in _WEIGHTS[: 4 if self.bias else 2]]
        return [x._in((1, 0)) for x in found[:2]] + (list(map(native, found[2:])) or [None, None])

    def _state_parts(self, input: Tensor, hx: Any, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
        """The state as a list, once it and the input are known to fit."""
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, "
                f"got {input.shape[-1]}"
            )
        shapes = shapes[: 1 + (self.mode == "LSTM")]
        parts = (
            [input.new_zeros(shape) for shape in shapes]
            if hx is None
            else list(hx)
            if len(shapes) > 1
            else [hx]
        )
        if [part.shape for part in parts] != list(shapes):
            raise RuntimeError(
                f"Expected hidden size {list(shapes)}, got {[tuple(part.shape) for part in parts]}"
            )
        same_dtype(type(self).__name__, input, *parts, next(self.parameters()))
        return parts

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def extra_repr(self) -> str:
        usual = {
            "proj_size": 0,
            "num_layers": 1,
            "bias": True,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
        }
        shown = [
            f"{name}={getattr(self, name)}"
            for name, value in usual.items()
            if getattr(self, name, value) != value
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *shown])


class RNNBase(_Gated):
    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if (
            not 0 <= dropout <= 1
            or min(hidden_size, num_layers) < 1
            or not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1)
        ):
            raise ValueError(
                f"{mode}: {dropout=}, {hidden_size=}, {num_layers=} or {proj_size=} is out of range."
            )
        self.mode, self.input_size, self.hidden_size, self.num_layers = (
            mode,
            input_size,
            hidden_size,
            num_layers,
        )
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        width = proj_size or hidden_size
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._make_gates(
                    suffix, width * (1 + bidirectional) if layer else input_size, width, device, dtype
                )
                if proj_size:
                    setattr(
                        self,
                        f"weight_hr{suffix}",
                        new_parameter((proj_size, hidden_size), device, dtype, (1, 0)),
                    )
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        suffixes = (suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer))
        return [[x for name, x in self._parameters.items() if name.endswith(suffix)] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """This is for cuDNN's memory layout, and changes no result."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        packed = input if isinstance(input, packing.PackedSequence) else None
        input, lengths = (input, None) if packed is None else packing.pad_packed_sequence(packed)
        if input.ndim not in (2, 3):
            raise ValueError(f"{self.mode}: Expected input to be 2D or 3D, got {input.ndim}D instead")
        swaps = self.batch_first and input.ndim == 3 and packed is None
        x = input._in((1, 0, 2) if swaps else None)
        leading = self.num_layers * (1 + self.bidirectional), *x.shape[1:-1]
        parts = self._state_parts(
            input, hx, [(*leading, self.proj_size or self.hidden_size), (*leading, self.hidden_size)]
        )
        x, *states = (each if input.ndim == 3 else each[:, None] for each in (x, *map(native, parts)))
        ends: list[Sequence[vb.Tensor]] = []
        for layer in range(self.num_layers):
            x = vb.dropout(x, self.dropout) if layer and self.dropout and self.training else x
            outputs = []
            for suffix in self._suffixes(layer):
                y, *end = self._run_direction(
                    suffix, x, [state[len(ends)] for state in states], native(lengths)
                )
                outputs.append(y)
                ends.append(end)
            x = vb.concat(outputs, -1) if self.bidirectional else outputs[0]
        x, *last = (
            each if input.ndim == 3 else each[:, 0] for each in (x, *map(vb.stack, zip(*ends, strict=True)))
        )
        output: Any = wrap(x, (1, 0, 2) if swaps else None)
        if packed is not None:
            output = packed._replace(data=packing._gathered(x, *packing._layout(packed)))
        return output, tuple(map(wrap, last)) if self.mode == "LSTM" else wrap(last[0])

    def _run_direction(
        self, suffix: str, x: vb.Tensor, state: Sequence[Any], lengths: Any
    ) -> Sequence[vb.Tensor]:
        cell, weights, reverse = _CELLS[self.mode][0], self._held_weights(suffix), suffix.endswith("reverse")
        if not self.proj_size:
            return recur(cell, x, state, weights, lengths, reverse)
        outputs, projection = [], getattr(self, f"weight_hr{suffix}")._in((1, 0))
        for time in range(len(x))[:: -1 if reverse else 1]:
            hidden, memory = advance(cell, x[time], state, weights)
            live = True if lengths is None else (time < lengths)[:, None]
            state = [
                vb.where(live, new, old)
                for new, old in zip((hidden @ projection, memory), state, strict=True)
            ]
            outputs.append(state[0])
        return vb.stack(outputs[:: -1 if reverse else 1]), *state


class RNN(RNNBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(_Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._make_gates("", input_size, hidden_size, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: Expected input to be 1D or 2D, got {input.ndim}D instead"
            )
        parts = self._state_parts(input, hx, [(*input.shape[:-1], self.hidden_size)] * 2)
        new = advance(_CELLS[self.mode][0], input._native(), list(map(native, parts)), self._held_weights(""))
        return tuple(map(wrap, new)) if len(new) > 1 else wrap(new[0])


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: Any = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    @property
    def mode(self) -> str:
        return _plain_mode(self.nonlinearity)


class LSTMCell(RNNCellBase):
    mode = "LSTM"


class GRUCell(RNNCellBase):
    mode = "GRU"
