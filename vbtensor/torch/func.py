"""`torch.func`: transforms of functions, by the tape. `vmap` is a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..core.backward import edge_of
from ..core.context import Mode, context
from ..core.tape import Node
from ._core import gradients
from ._core.missing import missing_in, unsupported
from ._ops import creation, joining
from ._tensor import Tensor
from .nn.modules.module import Module
from .nn.utils import stateless

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _each(function: Function, nest: Any, *others: Any) -> Any:
    """`function` of each leaf. A leaf in one of the `others` stands for all of that part of the nest."""

    def part(key: Any) -> Any:
        return _each(
            function, nest[key], *(x[key] if isinstance(x, dict | list | tuple) else x for x in others)
        )

    if isinstance(nest, dict):
        return {key: part(key) for key in nest}
    if isinstance(nest, list | tuple):
        return getattr(type(nest), "_make", type(nest))(map(part, range(len(nest))))
    return function(nest, *others)


def _leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    _each(found.append, nest)
    return found


def functional_call(
    module: Module, parameter_and_buffer_dicts: dict[str, Tensor] | Sequence[dict[str, Tensor]],
    args: Any = None, kwargs: dict[str, Any] | None = None, *, tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    if not isinstance(given := parameter_and_buffer_dicts, dict):
        count, given = sum(map(len, given)), {name: x for each in given for name, x in each.items()}
        if len(given) < count:
            raise ValueError("functional_call: a name is in more than one of the dicts.")
    return stateless.functional_call(module, given, args, kwargs, tie_weights=tie_weights, strict=strict)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    def stacked(*xs: Tensor) -> Tensor:
        return joining.stack(xs).detach().requires_grad_(xs[0].requires_grad)

    return _each(stacked, *((dict(m.named_parameters()), dict(m.named_buffers())) for m in models))  # type: ignore[no-any-return]


def _reaches_others(outputs: list[Tensor], own: list[Tensor]) -> bool:
    """Whether a leaf other than these is behind the outputs, so that the caller may differentiate again."""
    due, seen = [edge_of(y._held())[0] for y in outputs if y.requires_grad], {id(x._t._live()) for x in own}
    while due:
        if id(source := due.pop()) not in seen:
            if not isinstance(source, Node):
                return True
            seen.add(id(source))
            due += [edge[0] for edge in source.parents if edge is not None]
    return False


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    is_recorded = context.grad
    with Mode(grad=True):
        xs = _each(
            lambda x: x.clone() if is_recorded and x.requires_grad else x.detach().requires_grad_(), primals
        )
        inputs = _leaves(xs)
        result = func(*xs)
    ys, outputs = result[0] if has_aux else result, _leaves(result)
    is_nested = is_recorded and _reaches_others([y for y in outputs if isinstance(y, Tensor)], inputs)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        pairs = [
            (y, seed) for y, seed in zip(_leaves(ys), _leaves(cotangents), strict=True) if y.requires_grad
        ]
        if not pairs:
            return _each(creation.zeros_like, xs)
        roots, seeds = zip(*pairs, strict=True)
        keeps = context.grad if create_graph is None else create_graph
        keeps = keeps and (is_nested or any(seed.requires_grad for seed in seeds))
        found = iter(gradients.grad(roots, inputs, seeds, True, keeps, materialize_grads=True))
        return _each(lambda _: next(found), xs)

    shown = result if is_nested else _each(lambda y: y.detach() if isinstance(y, Tensor) else y, result)
    return (shown[0], pull, shown[1]) if has_aux else (shown, pull)


def jvp(func: Function, primals: Any, tangents: Any, *, has_aux: bool = False) -> tuple[Any, ...]:
    """The backward pass is linear in its seeds, and its own backward pass is the forward one."""
    value, pull, *aux = vjp(func, *primals, has_aux=has_aux)
    _, push = vjp(pull, _each(creation.zeros_like, value))
    is_nested = any(x.requires_grad for x in _leaves((value, tangents)))
    return value, _each(lambda y: y if is_nested else y.detach(), push(tangents)[0]), *aux


def _vjp_for(func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> tuple[Any, ...]:
    places = [range(len(args))[i] for i in ([argnums] if isinstance(argnums, int) else argnums)]

    def of_chosen(*chosen: Any) -> Any:
        return func(*(dict(enumerate(args)) | dict(zip(places, chosen, strict=True))).values(), **kwargs)

    value, pull, *aux = vjp(of_chosen, *(args[i] for i in places), has_aux=has_aux)
    return value, (lambda seeds: pull(seeds)[0]) if isinstance(argnums, int) else pull, *aux


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        value, pull, *aux = _vjp_for(func, argnums, has_aux, args, kwargs)
        if not isinstance(value, Tensor) or value.ndim:
            raise RuntimeError(
                "grad: the function must give a scalar tensor. Use vjp or jacrev for any other."
            )
        return pull(creation.ones_like(value)), (value, *aux) if has_aux else value

    return both


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        found, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    @functools.wraps(func, updated=())
    def jacobian(*args: Any) -> Any:
        values, pull, *aux = _vjp_for(func, argnums, has_aux, args, {})
        values = _each(lambda y: y.view_as(y), values)  # one tensor may be given twice

        def of_output(y: Tensor) -> Any:
            def row(seed: Tensor) -> Any:
                return pull(
                    _each(lambda z: seed.reshape(y.shape) if z is y else creation.zeros_like(z), values)
                )

            rows = vmap(row)(creation.eye(y.numel(), dtype=y.dtype, device=y.device))
            return _each(lambda x: x.reshape(*y.shape, *x.shape[1:]), rows)

        return (_each(of_output, values), *aux) if has_aux else _each(of_output, values)

    return jacobian


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    return jacrev(jacrev(func, argnums), argnums)


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    if randomness not in ("error", "different"):
        raise unsupported(f"vmap with randomness={randomness!r}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        sizes = set(_leaves(_each(lambda x, dim: None if dim is None else x.shape[dim], args, in_dims))) - {
            None
        }
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dimensions must have one size, but have {sorted(sizes)}.")
        if sizes == {0}:
            raise unsupported("vmap over an empty dimension")

        def call(i: int) -> Any:
            return func(
                *_each(lambda x, dim: x if dim is None else x.select(dim, i), args, in_dims), **kwargs
            )

        first, *rest = map(call, range(sizes.pop()))
        dims = out_dims[0] if isinstance(first, Tensor) and isinstance(out_dims, tuple) else out_dims
        return _each(
            lambda y, dim, *ys: y if dim is None else joining.stack([y, *ys], dim), first, dims, *rest
        )

    return mapped


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
