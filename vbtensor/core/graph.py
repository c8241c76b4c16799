"""The graph of ops that a trace records. Its nodes are the tape's nodes too.

An op is only noted when it is applied, and its tensors hold a `Value` in place of an array. It runs when
something forces one of them. By then its users are known, so a chain of ops can be fused (`rewrites.py`).
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from . import rewrites
from .deferred import Lazy, force
from .op import Kernel, Op, op_of
from .tape import Node
from .tracing import Site, unwatched

if TYPE_CHECKING:
    from .tape import Edge


class Entry(NamedTuple):
    """One op of a compiled program."""

    name: str
    operands: tuple[int | None, ...]  # the place in the list of the op that made each, if one did
    options: dict[str, Any]
    shapes: tuple[tuple[int, ...], ...]  # of its results
    module: str  # the classes of the modules that were running, as in "Net/Conv2D"
    line: str  # the user's own, as in "train.py:12"


class Value:
    """One result of a node that may not have run yet."""

    __slots__ = ("dtype", "index", "node", "shape", "type")

    def __init__(self, node: GraphNode, index: int, type: jax.ShapeDtypeStruct) -> None:
        self.node, self.index, self.type = node, index, type
        self.shape, self.dtype = type.shape, type.dtype


def forced(held: Any) -> Any:
    """The array of a `Value` or a `Lazy`, for which the ops behind it run now. Anything else as it is."""
    kind = type(held)
    return held.node.force()[held.index] if kind is Value else force(held) if kind is Lazy else held


class Graph:
    """The ops of one trace that have run, in that order."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.number: Callable[[float, bool], Any] | None = None  # makes a float an input of the program
        self._makers: dict[int, tuple[int, Any]] = {}  # by the id of an array, which is kept so that it holds

    def note(self, op: Op, arrays: Sequence[Any], results: Sequence[Any], site: Site) -> None:
        operands = tuple(self._makers.get(id(array), [None])[0] for array in arrays)
        self._makers |= {id(array): (len(self.entries), array) for array in results}
        shapes = tuple(array.shape for array in results)
        self.entries.append(Entry(op.name, operands, op.options, shapes, site.module, site.line))

    def close(self) -> None:
        self._makers, self.number = {}, None


class GraphNode(Node):
    """An op under a trace. Until it has run, its `inputs` may be `Value`s."""

    __slots__ = ("graph", "holders", "results", "site", "users", "wide")

    def __init__(
        self, graph: Graph, op: Op, inputs: list[Any], parents: Sequence[Edge | None], wide: bool
    ) -> None:
        super().__init__(op, inputs, parents)
        self.graph, self.wide, self.site = graph, wide, Site()
        self.results: tuple[Any, ...] | None = None
        self.holders: list[weakref.ref[Any]] = []  # the tensors of its values
        self.users = 0  # how often those are operands
        for x in inputs:
            if type(x) is Value:
                x.node.users += 1

    def defer(self) -> Any:
        """Its result as a `Value` or a tuple of them. An error in shapes or dtypes is raised now."""
        operands = [x.type if type(x) is Value else x for x in self.inputs or ()]
        with unwatched():
            types = self.op.result_types(operands, self.wide)
        if isinstance(types, tuple):
            return tuple(Value(self, i, each) for i, each in enumerate(types))
        return Value(self, 0, types)

    def force(self) -> tuple[Any, ...]:
        """Its results, after all the nodes behind it have been fused where they can be, and run."""
        due: dict[int, GraphNode] = {}
        stack = [self]
        while stack:
            if (node := stack.pop()).results is None and node.order not in due:
                node.fuse()
                due[node.order] = node
                stack += [x.node for x in node.inputs or () if type(x) is Value]
        for order in sorted(due):
            due[order].run()
        assert self.results is not None
        return self.results

    def run(self) -> Any:
        """Hand the op to JAX. The VJP is taken now: XLA does not merge each pass that a later one repeats."""
        self.inputs = arrays = list(map(forced, self.inputs or ()))
        if self.op.pure and (number := self.graph.number):
            arrays = [
                number(x, self.wide or self.site.settings[0]) if type(x) is float else x for x in arrays
            ]
        with self.site.restored(), unwatched():
            result, self.pullback = self.op.run(arrays, self.wide, [p is not None for p in self.parents])
        self.results = result if isinstance(result, tuple) else (result,)
        self.graph.note(self.op, arrays, self.results, self.site)
        return result

    def fuse(self) -> None:
        """Take over the work of the nodes before this one, if a rewrite fits them."""
        for kernels, fused in rewrites.ending_in(self.op.kernel):
            if links := self._links(kernels[:-1]):
                (first, _), *rest = links
                inputs, parents = list(first.inputs or ()), list(first.parents)
                for node, place in rest:
                    parents = [p if node.parents[place] else None for p in parents]
                    parents += [p for i, p in enumerate(node.parents) if i != place]
                    inputs += [x for i, x in enumerate(node.inputs or ()) if i != place]
                self.op = op_of(fused, tuple(item for node, _ in links for item in node.op.options.items()))
                self.inputs, self.parents, self.site = inputs, parents, first.site
                return

    def _links(self, before: Sequence[Kernel]) -> list[tuple[GraphNode, int]] | None:
        """Nodes of those kernels and then this one, each with the place where it takes the one before."""
        if not before:
            return [(self, 0)]
        for place in range(1 + (self.op.kernel in rewrites.commuting)):
            source = self._sole_source(place)
            if source and source.op.kernel is before[-1] and (links := source._links(before[:-1])):
                return [*links, (self, place)]
        return None

    def _sole_source(self, place: int) -> GraphNode | None:
        """The node that makes an operand, unless anyone else could ask for its value or gradient."""
        if not self.inputs or type(self.inputs[place]) is not Value:
            return None
        node, parent = self.inputs[place].node, self.parents[place]
        unseen = node.results is None and node.users == 1 and all(held() is None for held in node.holders)
        linked = parent is None or parent[0] is node
        return (
            node
            if unseen and node._hooks is None and linked and node.site.settings == self.site.settings
            else None
        )

    def scope(self) -> AbstractContextManager[Any]:
        return self.site.named()
