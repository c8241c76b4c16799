"""The record of one op, from which `backward` computes its gradients."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .dispatch import Op
    from .variable import Variable

    Edge = tuple["Node | Barrier | Variable", int]
    """Where a gradient goes: to one output of a node, or to a leaf."""

_clock = itertools.count()


class Node:
    """It holds arrays, not tensors, so a later write to an input cannot change the gradient."""

    __slots__ = ("inputs", "op", "order", "origin", "parents", "precision", "pullback")

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Any],
        parents: Sequence[Edge | None],
        pullback: Callable[..., Any] | None,
        origin: str | None,
        precision: str | None,
    ) -> None:
        self.op = op
        self.inputs: Sequence[Any] | None = inputs  # None once freed
        self.parents = parents
        self.pullback = pullback  # set where the VJP was taken at forward time
        self.origin = origin  # the user's line, under `detect_anomaly`
        self.precision = precision  # of matrix products, which the backward pass keeps to
        self.order = next(_clock)

    def free(self) -> None:
        self.inputs, self.parents, self.pullback = None, (), None


class Barrier:
    """The source of a tensor whose history is out of reach. `backward` raises when it meets one."""

    def __init__(self, message: str) -> None:
        self.message = message

    def edge(self) -> Edge:
        """An edge for one tensor. Its index tells when it was made, as a node's order does."""
        return self, next(_clock)


COMPILED = Barrier(
    "backward() cannot cross the boundary of a function compiled with vb.jit. Compile the whole step "
    "(forward, backward() and optimizer.step() in one function), or detach() the tensor that crosses."
)
UNTAPED = Barrier(
    "backward() reached a tensor made inside a JAX transform (jax.vmap, jax.jit, jax.tree.map) or the body "
    "of vb.scan or vb.checkpoint, where the tape is off. Wrap the JAX function in vb.op and pass it every "
    "tensor that needs a gradient, differentiate with jax.grad, or detach() the result if it needs none."
)
