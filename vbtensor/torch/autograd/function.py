"""`Function`: an op whose forward and backward passes are the user's Python."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import vbtensor as vb

from ...core.backward import edge_of
from ...core.context import Mode, context, in_jax_transform
from ...core.dtypes import INEXACT
from ...core.op import Op
from ...core.tape import Barrier, ScriptedNode
from ...ops.placement import snapshot
from .._core.calls import converted
from .._core.missing import unsupported
from .._core.state import State, wrap
from .._tensor import Tensor


def scripted(
    name: str, parents: Sequence[Any], rule: Callable[[dict[int, vb.Tensor]], Sequence[Any]]
) -> ScriptedNode:
    if in_jax_transform() or (context.capture is not None and not context.capture.taped):
        raise unsupported(f"{name} inside vb.scan, vb.checkpoint or a JAX transform")
    node = ScriptedNode(Op(name, rule, {}, pure=False), [None] * len(parents), parents)
    node.rule = rule
    return node


def attached(values: vb.Tensor, node: ScriptedNode, index: int) -> vb.Tensor:
    held = snapshot(values)
    held._set_history(True, (node, index))
    return held


class FunctionCtx:
    """What `forward` leaves for `backward`."""

    needs_input_grad: tuple[bool, ...] = ()
    saved_tensors: tuple[Any, ...] = ()
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_dirty(self, *args: Tensor) -> None:
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        self._constant = args

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize = value

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        return self.saved_tensors


class Function(FunctionCtx):
    """Define the static methods `forward(ctx, ...)` and `backward(ctx, ...)`, and call `apply`."""

    forward: Any
    backward: Any
    setup_context: Any = None

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        ctx = FunctionCtx()
        if cls.setup_context is not None:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {}
        ctx.needs_input_grad = needs = tuple(isinstance(x, Tensor) and x.requires_grad for x in args)
        sources = [x._held() if need and context.grad else None for x, need in zip(args, needs, strict=True)]
        for source in sources:
            if source is not None:
                source._share()  # under a trace its op runs now, and so is not fused away
        parents = [None if source is None else edge_of(source) for source in sources]
        with Mode(grad=False):
            result = cls.forward(*args) if cls.setup_context else cls.forward(ctx, *args, **kwargs)
            if cls.setup_context:
                cls.setup_context(ctx, args, result)
        if not any(parents):
            return result
        outputs = list(result) if isinstance(result, tuple) else [result]
        forms = [(y._t.shape, y._t.dtype, y._order) if isinstance(y, State) else None for y in outputs]
        inputs = [(x.shape, x._t.dtype, x._order) if isinstance(x, State) else None for x in args]
        node = scripted(cls.__name__, parents, functools.partial(_backward, cls, ctx, forms, inputs))
        for index, y in enumerate(outputs):
            if isinstance(y, Tensor) and y._t.dtype in INEXACT and not _among(y, ctx._constant):
                held = attached(y._held(), node, index)
                if _among(y, ctx._dirty):
                    y._assign(held)
                else:
                    outputs[index] = new = wrap(held, y._order, y._strides)
                    if not _among(y, args):  # so that a second derivative goes through it
                        ctx.saved_tensors = tuple(new if x is y else x for x in ctx.saved_tensors)
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _among(x: Any, others: Sequence[Any]) -> bool:
    return any(x is other for other in others)


def _backward(
    function: type[Function],
    ctx: FunctionCtx,
    outputs: list[Any],
    inputs: list[Any],
    given: dict[int, vb.Tensor],
) -> list[Any]:
    arriving: list[Tensor | None] = [None] * len(outputs)
    for index, form in enumerate(outputs):
        if index in given:
            arriving[index] = wrap(given[index].clone(), form[2])
        elif form is not None and ctx._materialize:
            arriving[index] = wrap(vb.zeros(form[0], dtype=form[1]), form[2])
    found = function.backward(ctx, *arriving)
    found = found if isinstance(found, tuple) else (found,)
    if len(found) < len(inputs) or any(extra is not None for extra in found[len(inputs) :]):
        raise RuntimeError(
            f"{function.__name__}.backward returned {len(found)} gradients for {len(inputs)} inputs."
        )
    return [
        converted((g if g.shape == form[0] else g.sum_to_size(form[0]))._in(form[2]), form[1]).clone()
        if need and g is not None
        else None
        for g, form, need in zip(found, inputs, ctx.needs_input_grad, strict=False)
    ]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(backward)
    def run(*args: Any) -> Any:
        found = Mode(grad=False)(backward)(*args)
        if not context.grad:
            return found
        for gradient in found if isinstance(found, tuple) else [found]:
            if gradient is not None:
                gradient._t._set_history(True, _ONCE.edge())
        return found

    return run


_ONCE = Barrier("trying to differentiate twice a function that was marked with @once_differentiable")
