"""The record of one op, from which `backward` computes its gradients."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from .context import matmul_precision

if TYPE_CHECKING:
    from .deferred.records import Record
    from .hooks import Hooks
    from .op import Op
    from .variable import Variable

    Edge = tuple["Node | Barrier | Variable", int]
    """Where a gradient goes: to one output of a node, or to a leaf."""

_clock = itertools.count()


class Node:
    """It holds arrays, not tensors, so a later write to an input cannot change the gradient."""

    __slots__ = ("_hooks", "inputs", "op", "order", "origin", "parents", "precision", "pullback", "record")

    def __init__(
        self, op: Op, inputs: Sequence[Any], parents: Sequence[Edge | None], pullback: Op | None = None
    ) -> None:
        self.op = op
        self.inputs: Sequence[Any] | None = inputs  # None once freed
        self.parents = parents
        self.pullback = pullback  # set where the VJP was taken at forward time
        self.origin: str | None = None  # the user's line, under `detect_anomaly`
        self.precision = matmul_precision()  # of matrix products, which the backward pass keeps to
        self.order = next(_clock)
        self.record: Record | None = None  # if the op was deferred
        self._hooks: Hooks | None = None

    def scope(self) -> AbstractContextManager[Any]:
        """For the backward op, so that a profile shows it under the module of the forward one."""
        return nullcontext()

    def free(self) -> None:
        self.inputs, self.parents, self.pullback = None, (), None


class ScriptedNode(Node):
    """Its gradients come from Python that works on tensors: `rule({output: gradient})` has one per parent."""

    __slots__ = ("rule",)
    rule: Any

    def free(self) -> None:
        super().free()
        self.rule = None


class Barrier:
    """The source of a tensor whose history is out of reach. `backward` raises when it meets one."""

    _hooks = None

    def __init__(self, message: str) -> None:
        self.message = message

    def edge(self) -> Edge:
        """An edge for one tensor. Its index tells when it was made, as a node's order does."""
        return self, next(_clock)


COMPILED = Barrier(
    "backward() reached a result of vb.jit whose graph an earlier backward() has freed, or that was made "
    "with devices=. Compile the whole step, or detach() the tensor that crosses."
)
UNTAPED = Barrier(
    "backward() reached a tensor made inside a JAX transform (jax.vmap, jax.jit, jax.tree.map) or the body "
    "of vb.scan or vb.checkpoint, where the tape is off. Wrap the JAX function in vb.op and pass it every "
    "tensor that needs a gradient, differentiate with jax.grad, or detach() the result if it needs none."
)
