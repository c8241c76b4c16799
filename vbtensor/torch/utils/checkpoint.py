"""Trading time for memory: a function's intermediate values are worked out again in the backward pass."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax

import vbtensor as vb

from ...core import backward, tape
from ...core.context import Mode, context
from ...core.dispatch import apply
from ...core.tape import Node
from ...ops import random
from .._core.missing import require_default
from .._core.state import State, wrap
from ..autograd.function import attached, scripted


def _since(mark: int, outputs: Sequence[vb.Tensor]) -> tuple[list[Node], dict[Any, Any]]:
    """The nodes behind the outputs, made after `mark`, oldest first; and the edges that leave them."""
    nodes: dict[int, Node] = {}
    leaving: dict[Any, Any] = {}
    stack = list(map(backward.edge_of, outputs))
    while stack:
        edge = stack.pop()
        if not isinstance(node := edge[0], Node) or node.order < mark:
            leaving[backward.key_of(edge)] = edge
        elif node.order not in nodes:
            nodes[node.order] = node
            stack += filter(None, node.parents)
    return sorted(nodes.values(), key=operator.attrgetter("order")), leaving


def _together(*arrays: jax.Array) -> Any:
    """Without this, XLA would see that it has done the forward pass already, and keep its values."""
    return jax.lax.optimization_barrier(arrays)


def _tensors(nest: Any) -> list[Any]:
    found = jax.tree.leaves(nest, is_leaf=lambda x: isinstance(x, State | vb.Module))
    return [x for x in found if isinstance(x, State)]


def _replaced(nest: Any, new: dict[int, Any]) -> Any:
    return jax.tree.map(lambda x: new.get(id(x), x), nest, is_leaf=lambda x: isinstance(x, State | vb.Module))


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Any = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    require_default("checkpoint", context_fn=context_fn)
    if not context.grad or (
        use_reentrant is not False and not any(getattr(x, "requires_grad", False) for x in args)
    ):
        return Mode(grad=False)(function)(*args, **kwargs)  # the reentrant form follows only its arguments
    inputs, key, autocast = _tensors(args), random._generator()._share(), context.autocast
    for x in inputs:
        x._held()._share()  # under a trace its op runs now, and so is not fused away
    mark = next(tape._clock)
    result = function(*args, **kwargs)
    places = [i for i, y in enumerate(_tensors(result)) if y.requires_grad]
    outputs = [_tensors(result)[i] for i in places]
    orders = [y._order for y in outputs]
    for y in outputs:
        y._held()._share()
    leaving = _since(mark, [y._held() for y in outputs])[1]

    def rule(given: dict[int, vb.Tensor]) -> list[Any]:
        create, mark = context.grad, next(tape._clock)
        with Mode(
            grad=True, autocast=autocast, key=random._Key._new(key) if preserve_rng_state else context.key
        ):
            tied = apply(_together, *(x._held() for x in inputs), *(g.detach() for g in given.values()))
            new = {
                id(x): wrap(y if x.requires_grad else y.detach(), x._order)
                for x, y in zip(inputs, tied, strict=False)
            }
            again = _tensors(function(*_replaced(args, new), **kwargs))
            roots = [again[places[index]]._in(orders[index]) for index in given]
        for root in roots:
            root._share()
        seeds = list(zip(map(backward.edge_of, roots), given.values(), strict=True))
        found = backward.push(_since(mark, roots)[0], seeds, set(leaving), create, create)
        return [found[key][1] if key in found else None for key in leaving]

    node = scripted("checkpoint", list(leaving.values()), rule)
    return _replaced(
        result,
        {id(y): wrap(attached(y._held(), node, i), y._order, y._strides) for i, y in enumerate(outputs)},
    )


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    layers = list(functions)
    size = len(layers) // segments

    def run(start: int, stop: int | None, x: Any) -> Any:
        for layer in layers[start:stop]:
            x = layer(x)
        return x

    for start in range(0, size * (segments - 1), size):
        input = checkpoint(run, start, start + size, input, use_reentrant=use_reentrant, **kwargs)
    return run(size * (segments - 1), None, input)
