"""The reverse sweep over the tape."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import deferred
from .context import Mode, context
from .deferred.kinds import Kind
from .deferred.records import Link
from .dispatch import apply, call, has_nan
from .op import Op
from .tape import Barrier, Node, ScriptedNode
from .tracing import EAGER
from .variable import Variable, wrap

if TYPE_CHECKING:
    from ..tensors import Tensor
    from .tape import Edge

Key = tuple[int, int]


def edge_of(tensor: Variable) -> Edge:
    live = tensor._live()
    return live._edge or (live, 0)


def key_of(edge: Edge) -> Key:
    return id(edge[0]), edge[1]


def sweep(
    seeds: Sequence[tuple[Edge, Tensor]], targets: Sequence[Edge] | None, retain: bool, create: bool
) -> dict[Key, tuple[Edge, Tensor]]:
    """Push gradients back from `seeds`, and give those that reach `targets`, after their hooks.

    By default those are the leaves, and the outputs whose tensors retain their gradients.
    """
    nodes, wanted = _plan([edge for edge, _ in seeds], targets)
    at_once = create or context.anomaly or context.capture is not None or not context.deferring or Op.router
    hooked = {id(node) for node in nodes if node._hooks is not None}
    found = (None if at_once or hooked else _deferred(nodes, seeds, wanted, retain)) or push(
        nodes, seeds, wanted, retain, create
    )
    for key, ((source, index), gradient) in found.items():
        if source._hooks is not None and id(source) not in hooked:
            found[key] = (source, index), Mode(grad=create)(source._hooks.run)({index: gradient})[index]
    return found


def _deferred(
    nodes: list[Node], seeds: Sequence[tuple[Edge, Tensor]], wanted: set[Key], retain: bool
) -> dict[Key, tuple[Edge, Tensor]] | None:
    """Record the whole pass as one op. None if an op in it was not deferred, or makes a target."""
    places = {id(node): i for i, node in enumerate(nodes)}
    if not places.keys().isdisjoint([key[0] for key in wanted]) or any(
        id(edge[0]) not in places for edge, _ in seeds
    ):
        return None
    targets: dict[Key, tuple[int, Edge, Kind]] = {}
    tape = []
    for node in nodes:
        if (record := node.record) is None:
            return None
        assert record.signature is not None and node.inputs is not None
        links: list[Link] = []
        for parent, operand in zip(node.parents, node.inputs, strict=True):
            if parent is None:
                links.append(None)
            elif (place := places.get(id(parent[0]))) is not None:
                links.append((place, parent[1]))
            elif (key := key_of(parent)) in wanted:
                if key not in targets:
                    targets[key] = len(targets), parent, record.signature.result(operand)
                links.append(targets[key][0])
            else:
                links.append(None)
        tape.append((record, node.inputs, tuple(links)))
    starts = tuple([(places[id(edge[0])], edge[1]) for edge, _ in seeds])
    kinds = tuple([kind for _, _, kind in targets.values()])
    values = deferred.defer_pass((tape, starts, kinds), [gradient._handle() for _, gradient in seeds])
    if values is None:
        return None
    if not retain:
        for node in nodes:
            node.free()
    return {key: (edge, wrap(values[i], EAGER)) for key, (i, edge, _) in targets.items()}


def push(
    nodes: list[Node], seeds: Sequence[tuple[Edge, Tensor]], wanted: set[Key], retain: bool, create: bool
) -> dict[Key, tuple[Edge, Tensor]]:
    """Run the backward op of each of `nodes`, from the last. One that was fused away gets no gradient."""
    useful = {id(node) for node in nodes}
    waiting: dict[int, dict[int, Tensor]] = {}
    found: dict[Key, tuple[Edge, Tensor]] = {}

    def send(edge: Edge, gradient: Tensor) -> None:
        if id(edge[0]) in useful:
            slots = waiting.setdefault(id(edge[0]), {})
            slots[edge[1]] = accumulate(slots.get(edge[1]), gradient)
        if (key := key_of(edge)) in wanted:
            found[key] = edge, accumulate(found[key][1] if key in found else None, gradient)

    watching = context.anomaly

    @Mode(grad=create, anomaly=False)
    def run() -> None:
        for edge, gradient in seeds:
            send(edge, gradient)
        while nodes:
            if id(node := nodes.pop()) not in waiting:
                continue
            needs = tuple(p is not None and (id(p[0]) in useful or key_of(p) in wanted) for p in node.parents)
            if node._hooks is not None:
                waiting[id(node)] = node._hooks.run(waiting[id(node)])
                for index, gradient in waiting[id(node)].items():
                    if (id(node), index) in found:
                        found[id(node), index] = (node, index), gradient
            for parent, gradient in _pull(node, needs, waiting.pop(id(node)), create):
                if watching and has_nan([gradient._read()]):
                    place = (
                        f"It was called at {node.origin}." if node.origin else "Watch its forward pass too."
                    )
                    raise FloatingPointError(f"{node.op.name} made a NaN in the backward pass. {place}")
                send(parent, gradient)
            if not retain:
                node.free()

    run()
    return found


def accumulate(total: Tensor | None, gradient: Tensor) -> Tensor:
    return gradient if total is None else apply(_accumulate, total, gradient)


def _accumulate(total: Any, gradient: Any) -> Any:
    return total + gradient


def _plan(roots: Sequence[Edge], targets: Sequence[Edge] | None) -> tuple[list[Node], set[Key]]:
    """The nodes between roots and targets, oldest first. It raises before anything has been freed."""
    wanted = {key_of(edge) for edge in targets or ()}
    # A node made before the oldest target cannot lead to one. A leaf, though, may be of any age.
    oldest = min((e[0].order if isinstance(e[0], Node) else -1 for e in targets or ()), default=-1)
    reached: dict[int, Node] = {}
    stack = list(roots)
    while stack:
        edge = stack.pop()
        source = edge[0]
        if isinstance(source, Variable):
            if targets is None:
                wanted.add(key_of(edge))
        elif isinstance(source, Barrier):
            if key_of(edge) not in wanted and edge[1] > oldest:
                raise RuntimeError(source.message)
        elif id(source) not in reached and source.order > oldest:
            if source.inputs is None:
                raise RuntimeError(
                    f"backward() reached {source.op.name} a second time, and the first freed its graph. Add "
                    "the losses and call backward() once, detach() what is carried over from an earlier "
                    "step, or pass retain_graph=True the first time."
                )
            reached[id(source)] = source
            if source._hooks is not None and targets is None:
                wanted.update((id(source), index) for index, _ in source._hooks.retained)
            stack += filter(None, source.parents)
    useful: dict[int, Node] = {}
    for node in sorted(reached.values(), key=operator.attrgetter("order")):
        for p in node.parents:
            if p is not None and (id(p[0]) in useful or key_of(p) in wanted):
                useful[id(node)] = node
                break
    return list(useful.values()), wanted


def _pull(
    node: Node, needs: tuple[bool, ...], given: dict[int, Tensor], create: bool
) -> list[tuple[Edge, Tensor]]:
    """The gradient for each needed parent of `node`."""
    assert node.inputs is not None
    if isinstance(node, ScriptedNode):
        shares = zip(node.parents, needs, node.rule(given), strict=True)
        return [(parent, g) for parent, need, g in shares if parent and need and g is not None]
    cotangents = [given.get(index) for index in range(max(given) + 1)]
    edges = [(parent, need) for parent, need in zip(node.parents, needs, strict=True) if parent is not None]
    if node.pullback is not None and not create:
        with node.scope():
            gradients = call(node.pullback, cotangents)
        return [(parent, g) for (parent, need), g in zip(edges, gradients, strict=True) if need]
    inputs = [
        _rejoin(x, parent) if create and parent else x
        for x, parent in zip(node.inputs, node.parents, strict=True)
    ]
    gradients = call(node.op.backward(needs, node.precision), [*inputs, *cotangents])
    return list(zip((parent for parent, need in edges if need), gradients, strict=True))


def _rejoin(array: Any, edge: Edge) -> Tensor:
    """A node's input as it was at forward time, back on the tape."""
    tensor = wrap(array)
    tensor._requires_grad, tensor._edge = True, edge
    return tensor
