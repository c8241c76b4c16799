"""The named tuples that functions give: `torch.return_types`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .._tensor import Tensor


class Picked(NamedTuple):
    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    min: Tensor
    max: Tensor
