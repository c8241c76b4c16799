"""`Linear`, and layers that hold other layers or no weights at all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self, overload

import vbtensor as vb
from vbtensor.extend import as_shape, pytorch_keywords

from .init import default_parameter


class Linear(vb.Module):
    """x @ weight + bias, from (..., in_features) to (..., out_features).

    `weight` is (in, out). It and `bias` start uniform within 1 / sqrt(in_features).
    """

    adapter: Any = None  # see `add_lora`

    @pytorch_keywords("device", "dtype")
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.in_features, self.out_features = as_shape("Linear", (in_features, out_features))
        self.weight = default_parameter(in_features, out_features, fan_in=in_features)
        self.bias = default_parameter(out_features, fan_in=in_features) if bias else None

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return (self.adapter or vb.linear)(x, self.weight, self.bias)


class Sequential(vb.Module):
    """Runs layers, or plain functions, one after another. Index it, slice it and append to it like a list."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        super().__init__()
        self.layers: list[Any] = [_callable(layer) for layer in layers]

    def forward(self, x: Any) -> vb.Tensor | Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def append(self, layer: Callable[..., Any]) -> Self:
        """Add a layer at the end."""
        self.layers.append(_callable(layer))
        return self

    def _members(self) -> Iterator[tuple[str, vb.Tensor | vb.Module]]:
        return ((name.removeprefix("layers."), member) for name, member in super()._members())  # "0.weight"

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        self.layers[index] = _callable(layer)

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)


def _callable(layer: Any) -> Any:
    if isinstance(layer, type):
        raise TypeError(f"Sequential was given the class {layer.__name__}. Write {layer.__name__}(...).")
    if not callable(layer):
        raise TypeError(
            f"Sequential takes layers, not a {type(layer).__name__}. For a list, write Sequential(*layers)."
        )
    return layer


class Identity(vb.Module):
    """Gives its input back. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, x: Any) -> vb.Tensor | Any:
        return x


class Flatten(vb.Module):
    """Merges axes; by default all but the batch. Images flatten in the order height, width, channel."""

    @pytorch_keywords("start_dim", "end_dim")
    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.end_axis = start_axis, end_axis

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.flatten(x, self.start_axis, self.end_axis)


class Dropout(vb.Module):
    """While training, zeroes each value with probability `p` and scales the rest by 1 / (1 - p)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        if isinstance(p, list | tuple) or getattr(p, "shape", ()) != ():
            raise TypeError(
                f"Dropout: p must be one number, got {p!r:.60}. For a rate for each unit, write "
                "x * (vb.rand_like(x) >= p) / (1 - p) while training."
            )
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout: p must be from 0 to 1, got {p}.")
        self.p = p

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.dropout(x, self.p, self.training and self.p != 0)


class ChannelDropout(Dropout):
    """`Dropout` of whole channels of each sample, on (batch, ..., channels). PyTorch calls it `Dropout2d`."""

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        array = vb.asarray(x)
        if array.ndim < 2:
            raise ValueError(f"ChannelDropout: x must be (batch, ..., channels), got {array.shape}.")
        if not self.training or self.p == 0:
            return array
        ones = vb.ones(array.shape[0], *[1] * (array.ndim - 2), array.shape[-1], dtype=array.dtype)
        return array * vb.dropout(ones, self.p)


def require_batch_first(name: str, batch_first: bool) -> None:
    """PyTorch's sequence layers have this switch. Here it has one position."""
    if not batch_first:
        raise ValueError(f"{name}: sequences are always batch first. For time first, write x.swapaxes(0, 1).")
