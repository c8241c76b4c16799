"""What a distribution of one's own is written with."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ...core.context import Mode
from .._core.dtypes import finfo, get_default_dtype
from .._core.missing import missing_in
from .._ops import creation, random
from .._tensor import Tensor


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Numbers take the dtype and the device of the first tensor."""
    if not all(isinstance(x, Tensor | numbers.Real) for x in values):
        raise ValueError(f"Parameters must be tensors or numbers, got {[type(x).__name__ for x in values]}.")
    like = next((x for x in values if isinstance(x, Tensor)), None)
    made = functools.partial(creation.tensor, dtype=get_default_dtype()) if like is None else like.new_tensor
    tensors = [x if isinstance(x, Tensor) else made(x) for x in values]
    shape = vb.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x if x.shape == shape else x.expand(shape) for x in tensors)


def _standard_normal(shape: Sequence[int], dtype: Any, device: Any) -> Tensor:
    return random.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def clamp_probs(probs: Tensor) -> Tensor:
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    near = clamp_probs(probs)
    return near.log() - (-near).log1p() if is_binary else near.log()


class lazy_property:
    """An attribute that is worked out when it is first read, with its gradient."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped = wrapped

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        with Mode(grad=True):
            value = self.wrapped(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value

    if TYPE_CHECKING:  # at run time an instance's own attribute must come first

        def __set__(self, instance: Any, value: Any) -> None: ...


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
