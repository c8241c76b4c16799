"""Asking for gradients, and making new differentiable ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from ..core import commit, deferred
from ..core.backward import accumulate, edge_of, key_of, sweep
from ..core.context import Mode, context, in_jax_transform
from ..core.dispatch import TensorLike, apply, call
from ..core.dtypes import COMPLEX, INEXACT
from ..core.op import Op, conjugated, unwidened
from ..core.variable import Variable, to_device_array, wrap, write_together
from .arguments import as_array, cast
from .placement import clone, snapshot

if TYPE_CHECKING:
    from ..core.tape import Edge
    from ..tensors import Tensor


def _seed(name: str, output: Variable, gradient: TensorLike | None) -> tuple[Edge, Tensor]:
    if in_jax_transform() or (context.capture is not None and not context.capture.taped):
        raise RuntimeError(
            f"{name}: the tape is off inside a JAX transform and in the body of vb.scan or vb.checkpoint. "
            "Use jax.grad there, or compile with vb.jit instead of jax.jit."
        )
    if not isinstance(output, Variable) or not output.requires_grad:
        raise RuntimeError(
            f"{name}: this value does not require grad. It was made under no_grad, after detach() or .array, "
            "or from tensors that were not made with requires_grad=True."
        )
    output._share()  # under a trace, so that the ops behind it have run, and are fused for good
    if gradient is None:
        if output.dtype in COMPLEX:
            raise RuntimeError(
                f"{name} needs a real loss, but this is {output.dtype}. Take its abs() or real."
            )
        if any(size != 1 for size in output.shape):
            raise RuntimeError(
                f"{name} needs a scalar, but the tensor has shape {output.shape}. Reduce it first, as in "
                "loss.mean().backward(), or pass a gradient of that shape."
            )
        return edge_of(output), apply(jnp.ones_like, snapshot(output))
    array = cast(gradient, output.dtype)
    if as_array(array).shape != output.shape:
        raise ValueError(f"{name}: the gradient has shape {array.shape}, but the tensor has {output.shape}.")
    return edge_of(output), array if isinstance(array, Variable._plain) else wrap(to_device_array(array))


def backward(
    x: Variable,
    gradient: TensorLike | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Add the gradient of x to the `grad` of every leaf that it depends on.

    The graph is freed unless `retain_graph`. With `create_graph` the gradients can be differentiated again.
    """
    backward_from([(x, gradient)], None, create_graph if retain_graph is None else retain_graph, create_graph)


def backward_from(
    roots: Sequence[tuple[Variable, TensorLike | None]],
    only: Sequence[Variable] | None,
    retain: bool,
    create: bool,
) -> list[Variable]:
    """`backward` from several tensors, each with its gradient. Gives those whose `grad` it reached.

    With `only`, it reaches no others.
    """
    edges = None if only is None else list(map(edge_of, only))
    found = sweep([_seed("backward()", x, gradient) for x, gradient in roots], edges, retain, create)
    commit.require_computed([x._share() for x, _ in roots])
    if only is None:
        shares = [(holder, share) for edge, share in found.values() for holder in _holders(*edge)]
    else:
        reached = {key_of(edge_of(x)): x._live() for x in only}
        shares = [(x, found[key][1]) for key, x in reached.items() if key in found]
    Mode(grad=create)(_deposit)(shares)
    return [x for x, _ in shares]


def _holders(source: Any, index: int) -> list[Variable]:
    """The tensors whose `grad` gets what reaches an edge."""
    if isinstance(source, Variable):
        return [source]
    return [x for i, held in source._hooks.retained if i == index and (x := held()) is not None]


def _deposit(shares: list[tuple[Any, Tensor]]) -> None:
    """Add each share to its leaf's `grad`."""
    fresh: dict[Variable, Tensor] = {}
    totals: dict[Tensor, Tensor] = {}  # by the tensor to add to, which leaves may share
    for leaf, share in shares:
        if not leaf._requires_grad:  # frozen since the forward pass
            continue
        if context.grad:
            fresh[leaf] = clone(accumulate(leaf.grad, share))
        elif (earlier := leaf.grad) is None:
            fresh[leaf] = snapshot(share, leaf)
        else:
            totals[earlier] = accumulate(totals.get(earlier, earlier), share)
    if totals:
        write_from_gradients((leaf for leaf, _ in shares), totals.items())
    for leaf, gradient in fresh.items():
        leaf.grad = gradient


def write_from_gradients(
    leaves: Iterable[Variable], writes: Iterable[tuple[Tensor, Tensor]], ends_step: bool = False
) -> None:
    """Write values that come from the gradients of `leaves`. With `ends_step`, all that is deferred runs.

    `backward` does not wait for the gradients that it leaves, so this is where its failure shows. They
    are then dropped, or no later step could succeed.
    """
    try:
        pairs = [(tensor, value._share()) for tensor, value in writes]
        write_together(pairs)
        if ends_step and context.capture is None:
            deferred.finish_step(value for _, value in pairs)
    except jax.errors.JaxRuntimeError:
        having = {leaf: gradient for leaf in leaves if (gradient := leaf.grad) is not None}
        try:
            commit.require_computed(gradient._read() for gradient in having.values())
        except jax.errors.JaxRuntimeError:
            for leaf in having:
                leaf.grad = None
        raise


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: TensorLike | Sequence[TensorLike | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` for each of `inputs`, as a tuple. No `grad` attribute changes.

    An input that the outputs do not depend on raises, or gives None with `allow_unused`.
    """
    sources = [outputs] if isinstance(outputs, Variable) else list(outputs)
    targets = [inputs] if isinstance(inputs, Variable) else list(inputs)
    given: Any = [None] * len(sources) if grad_outputs is None else grad_outputs
    if not isinstance(given, list | tuple) or (
        given and isinstance(given[0], int | float) and len(sources) == 1
    ):
        given = [given]
    if len(given) != len(sources):
        raise ValueError(f"grad: there are {len(sources)} outputs but {len(given)} grad_outputs.")
    for i, target in enumerate(targets):
        if not isinstance(target, Variable) or not target.requires_grad:
            raise RuntimeError(
                f"grad: input {i} does not require grad. Call requires_grad_() on it before using it."
            )
    seeds = [_seed("grad", source, gradient) for source, gradient in zip(sources, given, strict=True)]
    edges = [edge_of(target) for target in targets]
    found = sweep(seeds, edges, create_graph if retain_graph is None else retain_graph, create_graph)
    unused = [i for i, edge in enumerate(edges) if key_of(edge) not in found]
    if unused and not allow_unused:
        raise RuntimeError(
            f"grad: the outputs do not depend on input {unused[0]}. Pass allow_unused=True for None."
        )
    return tuple(None if i in unused else found[key_of(edge)][1] for i, edge in enumerate(edges))


def op(fn: Callable[..., Any], backward: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A JAX function, from arrays to an array or a tuple of them, as a differentiable op on tensors.

    JAX derives the gradient, unless `backward(grad_output, *inputs)` gives it: one array, or None, per input.
    Tensors and arrays given by position are the inputs. Other
    arguments reach `fn` as they are. A tensor that needs a gradient must be an input, not closed over.
    """
    name = getattr(fn, "__name__", "op")

    @functools.wraps(fn)
    def run(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(value, Variable) and value.requires_grad for value in kwargs.values()):
            raise TypeError(f"{name}: a keyword argument gets no gradient. Pass that tensor by position.")
        kwargs = {
            key: value._read() if isinstance(value, Variable) else value for key, value in kwargs.items()
        }
        is_input = [hasattr(value, "shape") and not isinstance(value, type) for value in args]
        in_64_bits = jax.config.jax_enable_x64  # type: ignore[attr-defined]

        def filled(arrays: Sequence[Any]) -> list[Any]:
            fresh = iter(arrays)
            return [
                jnp.asarray(next(fresh)) if flag else value
                for flag, value in zip(is_input, args, strict=True)
            ]

        def kernel(*arrays: Any) -> Any:
            result = fn(*filled(arrays), **kwargs)
            several = isinstance(result, tuple | list)
            if any(isinstance(y, Variable) for y in (result if several else [result])):
                raise TypeError(
                    f"{name}: the function given to vb.op works on JAX arrays, but returned a tensor."
                )
            result = tuple(map(jnp.asarray, result)) if several else jnp.asarray(result)
            return result if in_64_bits else unwidened(result, arrays)

        def rule(arrays: Sequence[Any], cotangent: Any) -> tuple[Any, ...]:
            assert backward is not None
            gradients = backward(conjugated(cotangent), *filled(arrays), **kwargs)
            return tuple(conjugated(_checked_gradients(name, gradients, arrays, is_input)))

        function: Any = kernel
        if backward is not None:
            function = jax.custom_vjp(kernel)
            function.defvjp(lambda *arrays: (function(*arrays), arrays), rule)
        inputs = [value for flag, value in zip(is_input, args, strict=True) if flag]
        with Mode(inside_op=name if context.grad and not in_jax_transform() else None):
            return call(Op(name, function, {}, pure=False), inputs)

    return run


def _checked_gradients(
    name: str, gradients: Any, arrays: Sequence[Any], is_input: list[bool]
) -> tuple[Any, ...]:
    gradients = list(gradients) if isinstance(gradients, tuple | list) else [gradients]
    if len(gradients) == len(is_input):
        gradients = [gradient for gradient, flag in zip(gradients, is_input, strict=True) if flag]
    if len(gradients) != len(arrays):
        raise ValueError(f"{name}: backward gave {len(gradients)} gradients for {len(arrays)} inputs.")
    for i, (gradient, array) in enumerate(zip(gradients, arrays, strict=True)):
        if gradient is not None and jnp.shape(gradient) != array.shape:
            raise ValueError(
                f"{name}: backward gave shape {jnp.shape(gradient)} for input {i}, which is {array.shape}."
            )
    return tuple(
        None
        if gradient is None or array.dtype not in INEXACT
        else jnp.asarray(gradient if array.dtype in COMPLEX else jnp.real(gradient), array.dtype)
        for gradient, array in zip(gradients, arrays, strict=True)
    )
