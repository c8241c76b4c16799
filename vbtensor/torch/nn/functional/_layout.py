"""Between PyTorch's channels-first tensors and the library's channels-last kernels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ..._core import strides
from ..._core.memory import Order
from ..._core.state import wrap

if TYPE_CHECKING:
    from ..._tensor import Tensor

Sizes = int | Sequence[int]


@functools.cache
def channels_last(ndim: int) -> Order:
    return (0, *range(2, ndim), 1) if ndim > 2 else None


def filters_order(ndim: int, transposed: bool = False) -> Order:
    return (*range(2, ndim), *((0, 1) if transposed else (1, 0)))


def spatial(function: Callable[[vb.Tensor], vb.Tensor], x: Tensor, rank: int) -> Tensor:
    """`function` of a batch with its channels last. The result stays so until some op needs otherwise."""
    if len(x.shape) == rank + 1:
        return wrap(function(x._in((*range(1, rank + 1), 0))[None])[0], (*range(1, rank + 1), 0))
    if len(x.shape) != rank + 2:
        raise RuntimeError(
            f"Expected {rank + 1}D (unbatched) or {rank + 2}D (batched) input, but got {list(x.shape)}."
        )
    y = wrap(function(x._in(channels_last(rank + 2))), channels_last(rank + 2))
    if x._strides and rank == 2 and x._strides[1] == 1 and not strides.agree(x.shape, x._strides, None):
        y._strides = strides.in_format(y.shape, strides.channels_last)
    return y


def each(value: Any, rank: int) -> tuple[Any, ...]:
    """One for each of `rank` axes."""
    if not isinstance(value, Sequence):
        return (value if value is None or isinstance(value, float) else operator.index(value),) * rank
    return tuple(value) * (rank if len(value) == 1 else 1)
