"""A tensor's `grad`, and backward passes."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ...core.context import Mode, context
from ...ops.autograd import backward_from
from ...ops.placement import snapshot
from . import edits
from .calls import overwrite
from .memory import reordered
from .state import State, run_python_each_time, wrap

if TYPE_CHECKING:
    from .._tensor import Tensor

# Tensors whose `grad` is a view of some other tensor, by id. The tape adds to a copy of that.
_with_views: weakref.WeakValueDictionary[int, State] = weakref.WeakValueDictionary()


# Those with hooks to call once a backward pass has added to their `grad`, by the id of what they hold.
watched: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def grad_of(x: State) -> Tensor | None:
    held = x._t.grad
    if held is None:
        return None
    if x._gradient is not None and x._gradient[0] is held:
        return x._gradient[1]  # type: ignore[no-any-return]
    gradient = wrap(held, x._order, x._strides if x._link is None else None)
    if held._edge is not None:
        gradient._place()  # so that a write reaches `held` itself
    if x._t._capture is context.capture:
        x._gradient = held, gradient
    return gradient


def set_grad(x: State, gradient: State | None) -> None:
    _with_views.pop(id(x), None)
    if gradient is None:
        x._t.grad = x._gradient = None
        return
    if not isinstance(gradient, State):
        raise TypeError(f"grad must be a tensor or None, got {type(gradient).__name__}.")
    if (gradient.shape, gradient._t.dtype) != (x.shape, x._t.dtype):
        raise RuntimeError(
            f"A gradient must match its tensor, {x._t.dtype} {list(x.shape)}, but this one is "
            f"{gradient._t.dtype} {list(gradient.shape)}."
        )
    held = gradient._held()
    is_alone = (
        gradient._link is None and gradient._claim is None and not (held.is_leaf and held.requires_grad)
    )
    if is_alone and gradient._order != x._order and held._capture is context.capture:
        held = gradient._t = Mode(grad=True)(reordered)(held, gradient._order, x._order)
        gradient._order = x._order
    if gradient._link is None and gradient._order == x._order:
        gradient._place()
    else:
        run_python_each_time("it makes a view the gradient of a tensor")
        held, _with_views[id(x)] = snapshot(gradient._in(x._order)), x
    x._t.grad = held
    if x._t._capture is context.capture:
        x._gradient = held, gradient


def _held_outputs(outputs: Sequence[State], gradients: Sequence[State | None]) -> list[tuple[vb.Tensor, Any]]:
    if len(gradients) != len(outputs):
        raise RuntimeError(f"There are {len(outputs)} outputs but {len(gradients)} gradients for them.")
    for y, gradient in zip(outputs, gradients, strict=True):
        if gradient is not None and gradient.shape != y.shape:
            raise RuntimeError(
                f"The gradient has shape {list(gradient.shape)}, but its output {list(y.shape)}."
            )
    pairs = [
        (y._held(), g if g is None else g._in(y._order)) for y, g in zip(outputs, gradients, strict=True)
    ]
    edits.require_none(y for y, _ in pairs)
    return pairs


def on_tape(x: State) -> vb.Tensor:
    """The tensor whose place on the tape is x's."""
    held = x._held()
    if held is not x._t:
        run_python_each_time("it asks for the gradient of a view from outside")
    return held


def several(given: Any, count: int = 0) -> list[Any]:
    """One tensor or several as a list. None stands for `count` of None."""
    return [None] * count if given is None else [given] if isinstance(given, State) else list(given)


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Any = None,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    outputs = several(tensors)
    roots = _held_outputs(
        outputs, several(grad_variables if grad_tensors is None else grad_tensors, len(outputs))
    )
    only = None if inputs is None else list(map(on_tape, several(inputs)))
    if only is not None and not (only and all(x.requires_grad for x in only)):
        raise RuntimeError("backward: `inputs` must be one or more tensors that require grad.")
    views = (
        [x for x in _with_views.values() if x._gradient and x._gradient[0] is x._t.grad]
        if _with_views
        else []
    )
    for x in views:
        run_python_each_time("the gradient of a tensor is a view")
        x._gradient[0]._write(x._gradient[1]._in(x._order)._share())
    if watched:
        run_python_each_time("a tensor has a hook for after its gradient is accumulated")
    reached = backward_from(roots, only, create_graph if retain_graph is None else retain_graph, create_graph)
    for x in views:
        Mode(grad=False)(overwrite)(x._gradient[1], wrap(snapshot(x._gradient[0]), x._order))
    for leaf in [watched[id(held)] for held in reached if id(held) in watched] if watched else ():
        for hook in list(leaf._post_accumulate_grad_hooks.values()):
            Mode(grad=create_graph)(hook)(leaf)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    ys, xs = several(outputs), several(inputs)
    seeds = several(grad_outputs, len(ys))
    if is_grads_batched:
        rows = [grad(ys, xs, row, True, create_graph, True, allow_unused) for row in zip(*seeds, strict=True)]
        columns = ([g if g is None else g._native() for g in column] for column in zip(*rows, strict=True))
        return tuple(None if column[0] is None else wrap(vb.stack(column)) for column in columns)  # type: ignore[arg-type]
    roots = _held_outputs(ys, seeds)
    found = vb.grad(
        [y for y, _ in roots],
        list(map(on_tape, xs)),
        [g for _, g in roots],
        retain_graph,
        create_graph,
        bool(allow_unused or materialize_grads),
    )
    if materialize_grads:
        found = tuple(vb.zeros_like(x._t) if g is None else g for x, g in zip(xs, found, strict=True))
    # The tape may give one tensor for several inputs, or the very one that it was given.
    copy = Mode(grad=create_graph)(lambda g: g.clone() if create_graph else snapshot(g))
    return tuple(None if g is None else wrap(copy(g), x._order) for x, g in zip(xs, found, strict=True))  # type: ignore[no-untyped-call]
