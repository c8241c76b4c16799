"""Doing what the recipe of a stretch says: op by op on arrays, or into the graph of a trace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax

from ..core.backward import key_of, push
from ..core.context import AS_IT_IS, Mode, context
from ..core.deferred.kinds import Kind, Signature
from ..core.deferred.stretch import Pass, Recipe, Wires
from ..core.graph import Graph, GraphNode, Value, forced
from ..core.tape import Node
from ..core.variable import wrap

_ROUGH_BYTES = 2**19  # of the results of an op that may be compiled roughly


def replay(
    recipe: Recipe, inputs: Sequence[Any], number: Callable[[int, type, bool], Any], graph: Graph | None
) -> list[Any]:
    """The outputs. `number(i, float or int, is the op wide)` gives the operand for the i-th number.

    Op by op, an error takes the place of the results of the op that raised it, and of all that use those.
    """
    slots: dict[int, Any] = {~i: array for i, array in enumerate(inputs)}
    passes = [op for op, _ in recipe.ops if isinstance(op, Pass)]
    taped = {made for each in passes for made, _ in each.nodes if isinstance(made, int)}
    last_use = {wire: i for i, (_, wires) in enumerate(recipe.ops) for wire in wires}
    last_use |= dict.fromkeys((*recipe.outputs, *slots, None), -1)
    nodes: dict[int, Node] = {}
    results: Sequence[Any]
    counter, first = itertools.count(), 0

    def operands(signature: Signature, wires: Wires) -> Iterator[Any]:
        for kind, wire in zip(signature.operands, wires, strict=True):
            if type(kind) is Kind:
                yield slots[wire]  # type: ignore[index]
            else:
                yield number(next(counter), kind, signature.settings.wide) if kind in (float, int) else kind

    def earlier(signature: Signature, wires: Wires) -> Node:
        with signature.settings.restored():
            return Node(signature.op, list(operands(signature, wires)), ())

    for i, (op, wires) in enumerate(recipe.ops):
        given = [slots[wire] for wire in wires if wire is not None]
        try:
            if isinstance(op, Pass):
                tape = [nodes[made] if isinstance(made, int) else earlier(*made) for made, _ in op.nodes]
                _require_sound(given, *(node.inputs or () for node in tape))
                results = _gradients(op, tape, given)
            else:
                node = nodes[first] = Node(op.op, list(operands(op, wires)), ())
                _require_sound(given)
                with _scope(i, graph):
                    nodes[first], results = _apply(op, list(node.inputs or ()), graph)
        except Exception as error:
            if graph is not None:
                raise
            results = [error] * len(op.results)
        if first not in taped:
            nodes.pop(first, None)
        for slot, result in enumerate(results, first):
            if slot in last_use:
                slots[slot] = result
            if type(result) is Value and last_use.get(slot) == -1:
                result.node.users += 1  # so that it is not fused away
        first += len(results)
        for wire in wires:
            if last_use[wire] == i:
                slots.pop(wire, None)  # type: ignore[arg-type]
    return [forced(slots[slot]) for slot in recipe.outputs]


def _scope(place: int, graph: Graph | None) -> AbstractContextManager[Any]:
    """By which a profile finds an op's module. A program serves any modules, and so has only the place."""
    if graph is not None:
        return jax.named_scope(f"#{place}")
    return Mode(module=context.modules[place]) if context.profile and context.modules else AS_IT_IS


def _require_sound(*operands: Sequence[Any]) -> None:
    for operand in itertools.chain(*operands):
        if isinstance(operand, Exception):
            raise operand


def _apply(signature: Signature, operands: list[Any], graph: Graph | None) -> tuple[Node, Sequence[Any]]:
    op, wide, parents = signature.op, signature.settings.wide, [None] * len(operands)
    with signature.settings.restored():
        if graph is None:
            run = Mode(rough=False)(op.run) if signature.nbytes > _ROUGH_BYTES else op.run
            node, result = Node(op, operands, parents), run(operands, wide)[0]
        else:
            node = GraphNode(graph, op, operands, parents, wide)
            result = node.defer()
    return node, result if signature.several else [result]


def _gradients(recorded: Pass, tape: list[Node], seeds: list[Any]) -> list[Any]:
    leaves: list[Any] = [(object(), 0) for _ in recorded.results]

    def edge(link: Any) -> Any:
        return link if link is None else leaves[link] if isinstance(link, int) else (tape[link[0]], link[1])

    for node, (_, parents) in zip(tape, recorded.nodes, strict=True):
        node.parents = list(map(edge, parents))
    starts = [(edge(link), wrap(seed)) for link, seed in zip(recorded.seeds, seeds, strict=True)]
    for (node, _), _ in starts:
        if isinstance(node, GraphNode):
            node.force()
    found = push(tape, starts, set(map(key_of, leaves)), retain=False, create=False)
    return [found[key_of(leaf)][1]._read() for leaf in leaves]
