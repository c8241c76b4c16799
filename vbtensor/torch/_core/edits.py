"""Writes through `.data` that come between a forward pass and its backward pass.

PyTorch does not notice them, and works the gradient out from the new values. The tape has kept the old ones.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

import vbtensor as vb

from ...core import tape
from ...core.backward import edge_of
from ...core.graph import forced
from ...core.tape import Node
from .missing import unsupported

if TYPE_CHECKING:
    from ...core.tape import Edge

_MOST = 2**14
_IGNORE_VALUES = {
    "add", "astype", "broadcast_to", "concat", "diagonal", "embedding", "getitem", "masked_fill", "mean",
    "part", "reshape", "setitem", "split", "stack", "subtract", "sum", "take", "take_along_axis",
}  # fmt: skip
_KEEP_RESULT = {"bare_softmax", "sigmoid", "tanh", "exp", "relu", "sqrt", "rsqrt", "reciprocal"}
_times: dict[tuple[int, int], int] = {}


def _key(edge: Edge) -> tuple[int, int]:
    return (edge[0].order, edge[1]) if isinstance(edge[0], Node) else (id(edge[0]), -1)


def note(held: vb.Tensor, in_place: bool) -> None:
    if held.requires_grad:
        if len(_times) >= _MOST:
            del _times[next(iter(_times))]
        source, index = edge = edge_of(held)
        _times[_key(edge)] = next(tape._clock)
        if in_place and isinstance(source, Node) and source.op.name in _KEEP_RESULT:
            _times[source.order, ~index] = 0


def require_none(outputs: Iterable[vb.Tensor]) -> None:
    """Raise if the backward pass from these would use a value that has been edited since."""
    stack, seen = [edge_of(x)[0] for x in outputs] if _times else [], set()
    while stack:
        if isinstance(node := stack.pop(), Node) and node.order not in seen and node.inputs is not None:
            seen.add(node.order)
            spoiled = (node.order, -1) in _times
            for parent, old in zip(node.parents, node.inputs, strict=True):
                if parent is not None:
                    stack.append(parent[0])
                    if _times.get(_key(parent), -1) > node.order and node.op.name not in _IGNORE_VALUES:
                        spoiled = spoiled or (old is not None and _differs(parent[0], old))
            if spoiled:
                raise unsupported(
                    f"backward() through {node.op.name} after a value that it keeps was changed through "
                    ".data",
                    "Change it before the forward pass or after the backward pass, or use an op for it.",
                )


def _differs(source: Any, old: Any) -> bool:
    return isinstance(source, Node) or not np.array_equal(source.numpy(), forced(old), equal_nan=True)
