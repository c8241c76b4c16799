"""Jacobians, Hessians and their products, by backward passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._core.gradients import grad, several
from .._core.missing import missing_in
from .._ops import creation, joining
from .._tensor import Tensor
from .grad_mode import enable_grad

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

Function = Callable[..., Any]


def _called(func: Function, inputs: Any, create_graph: bool) -> tuple[list[Tensor], Any]:
    xs = [
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in several(inputs)
    ]
    return xs, func(*xs)


def _as(given: Any, parts: Any, keep_graph: bool = True) -> Any:
    """One of them if one tensor was given, and else a tuple."""
    parts = [part if keep_graph else part.detach() for part in parts]
    return parts[0] if isinstance(given, Tensor) else tuple(parts)


def _pull(
    ys: list[Tensor], xs: list[Tensor], seeds: list[Any], create_graph: bool, strict: bool
) -> list[Tensor]:
    pairs = [(y, seed) for y, seed in zip(ys, seeds, strict=True) if y.requires_grad or strict]
    if not pairs:
        return [creation.zeros_like(x) for x in xs]
    outputs, given = zip(*pairs, strict=True)
    return list(grad(outputs, xs, given, True, create_graph, materialize_grads=not strict))


@enable_grad
def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    xs, result = _called(func, inputs, create_graph)
    ys = several(result)
    return _as(result, ys, create_graph), _as(
        inputs, _pull(ys, xs, several(v, len(ys)), create_graph, strict)
    )


@enable_grad
def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    xs, result = _called(func, inputs, create_graph)
    ys = several(result)
    seeds = [creation.zeros_like(y, requires_grad=True) for y in ys]
    pushed = _pull(_pull(ys, xs, seeds, True, strict), seeds, several(v, len(xs)), create_graph, strict)
    return _as(result, ys, create_graph), _as(result, pushed)


@enable_grad
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "",
) -> Any:
    xs, result = _called(func, inputs, create_graph)
    blocks = []
    for y in several(result):
        seeds = creation.eye(y.numel(), dtype=y.dtype, device=y.device).reshape(-1, *y.shape)
        rows = [_pull([y], xs, [seed], create_graph, strict) for seed in seeds]
        columns = zip(xs, zip(*rows, strict=True), strict=True)
        blocks.append(
            _as(inputs, [joining.stack(column).reshape(y.shape + x.shape) for x, column in columns])
        )
    return _as(result, blocks)


def _gradient_of(func: Function, inputs: Any, strict: bool) -> Function:
    return lambda *xs: _as(inputs, _pull([func(*xs)], list(xs), [None], True, strict))


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "",
) -> Any:
    return jacobian(_gradient_of(func, inputs, strict), inputs, create_graph, strict)


@enable_grad
def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    xs, y = _called(func, inputs, create_graph)
    products = _pull(_pull([y], xs, [None], True, strict), xs, several(v, len(xs)), create_graph, strict)
    return _as(y, [y], create_graph), _as(inputs, products)


vhp = hvp
