"""`apply`: the one place where an op meets tensors, 64-bit mode, the tape and the graph."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np

from .context import context, x64
from .deferred import Lazy, defer, flush
from .dtypes import DOUBLES, INEXACT, WIDE, complex64, complex128, float32, float64, host_array
from .graph import GraphNode, forced
from .op import Op, op_of
from .tape import UNTAPED, Node
from .tracing import EAGER, is_traced, trace_state, users_line
from .variable import Facade, Variable, wrap

if TYPE_CHECKING:
    from ..tensors import Tensor
    from .tape import Edge

TensorLike: TypeAlias = Variable | jax.Array | np.ndarray[Any, Any] | np.generic | complex | Sequence[Any]


@overload
def apply(kernel: Callable[..., jax.Array], /, *operands: Any, **options: Any) -> Tensor: ...
@overload
def apply(kernel: Callable[..., Any], /, *operands: Any, **options: Any) -> Any: ...
def apply(kernel: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
    """`kernel(*arrays, **options)` as a tensor or a tuple of tensors, recorded on the tape.

    Operands are tensors, arrays, lists, numbers or None, and may change from call to call for free.
    Options are hashable, and each combination is compiled once.
    """
    return call(op_of(kernel, tuple(options.items())), operands)


def call(op: Op, operands: Sequence[Any]) -> Any:
    arrays: list[Any] = []
    parents: list[Edge | None] = []
    wide, numbers, recording, reachable, wrap_result = op.wide, False, False, False, None
    capture, grad, trains = context.capture, context.grad, context.repeats
    for operand in operands:
        parent = None
        if isinstance(operand, Variable):
            live = operand if operand._capture is capture else operand._live()
            array = live._value  # first, as in `_handle`
            if live._owned is not None:
                array = live._handle()
            if grad and live._requires_grad:
                parent, recording = live._edge or (live, 0), True
                reachable = reachable or parent[0] is not UNTAPED
                trains |= live._optimized
                if live._written and live._edge is None and type(array) is Lazy and array.array is None:
                    flush()  # a weight that was updated by hand: that was the end of a step
            numbers |= operand._is_number
            wide = wide or (array.dtype in WIDE and not operand._is_number)
            wrap_result = wrap_result or operand._wrap_result
        elif isinstance(operand, Facade):
            return call(op, [x._native() if isinstance(x, Facade) else x for x in operands])
        else:
            array = as_operand(operand, operands)
            wide = wide or getattr(array, "dtype", None) in WIDE
        arrays.append(array)
        parents.append(parent)

    state = trace_state()
    foreign = state != (EAGER if capture is None else capture.trace)  # inside the user's own JAX transform
    on_tape = not foreign and (capture is None or capture.taped)  # or else it is JAX that differentiates
    hidden = not on_tape and not grad and context.grad_trace == state  # so JAX must hear of no_grad
    taped = reachable and on_tape
    if wide and foreign:
        _require_x64(op, arrays)
    if numbers:
        arrays, wide, wrap_result = _adapt_numbers(op, operands, arrays, wide, wrap_result)

    node: Node | None
    holders = None
    patient = op.pure and not (hidden or wrap_result or Op.router or context.anomaly or context.exporter)
    if (
        capture is None
        and patient
        and not foreign
        and context.deferring
        and (made := defer(op, arrays, wide, trains))
    ):
        result, node = made[1], Node(op, arrays, parents) if taped else None
        if node:
            node.record = made[0]
    elif capture is None or foreign:
        if capture is not None:
            capture.met_jax = True
        arrays = list(map(forced, arrays))
        needs = [parent is not None for parent in parents] if taped and not op.pure else ()
        result, pullback = op.run(arrays, wide, needs)
        node = Node(op, arrays, parents, pullback) if taped else None
    else:
        node = GraphNode(capture.graph, op, arrays, parents if taped else [None] * len(parents), wide)
        if patient:
            result, holders = node.defer(), node.holders
        else:
            result = node.run()
    if hidden:
        with x64(wide):
            result = jax.lax.stop_gradient(result)
    if context.anomaly:
        _watch_for_nan(op, arrays, result, node)

    outputs = []
    for index, array in enumerate(result if isinstance(result, tuple) else (result,)):
        output = wrap_result(array) if wrap_result else wrap(array, state)
        if recording and array.dtype in INEXACT:
            output._requires_grad, output._edge = True, (node, index) if node and taped else UNTAPED.edge()
        if holders is not None:
            holders.append(weakref.ref(output))
        outputs.append(output)
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def as_operand(value: Any, beside: Sequence[Any] = ()) -> Any:
    """Tensors, JAX arrays, Python numbers and None as they are; anything else as a private NumPy array."""
    if value is None or type(value) in (float, int, bool) or isinstance(value, Variable | Lazy | jax.Array):
        return value
    if isinstance(value, Facade):
        return value._native()
    if isinstance(value, np.number | np.bool_):
        return as_operand(value.item(), beside)  # so that x / np.sqrt(d) does not widen x
    return host_operand(value, beside)


def host_operand(value: Any, beside: Sequence[Any]) -> np.ndarray[Any, Any]:
    """`host_array`, in which a list of floats keeps all its digits if it stands beside a float64 operand."""
    array = host_array(value)
    if array.dtype == float32 and isinstance(value, list | tuple) and any(map(_is_float64, beside)):
        return host_array(value, float64)
    if (
        array.dtype == complex64
        and isinstance(value, list | tuple | complex)
        and any(map(_is_float64, beside))
    ):
        return host_array(value, complex128)
    return array


def _is_float64(x: Any) -> bool:
    return getattr(x, "dtype", None) in DOUBLES and not (np.isscalar(x) or getattr(x, "_is_number", False))


def _adapt_numbers(
    op: Op, operands: Sequence[Any], arrays: list[Any], wide: bool, wrap_result: Any
) -> tuple[list[Any], bool, Any]:
    """Treat traced Python floats as plain ones: float64 among themselves, and else the tensor's dtype."""
    is_number = [isinstance(x, Variable) and x._is_number for x in operands]
    others = [
        a.dtype for a, number in zip(arrays, is_number, strict=True) if not number and hasattr(a, "dtype")
    ]
    if not others and not op.options:
        kind = type(operands[is_number.index(True)])
        return arrays, True, lambda y: kind._new(y) if (y.shape, y.dtype) == ((), float64) else wrap(y)
    floats = [jnp.finfo(dtype).dtype for dtype in others if dtype in INEXACT]  # type: ignore[no-untyped-call]
    with x64():
        dtype = jnp.result_type(*(floats or [float64 if wide else float32]))
        arrays = [
            a.astype(jnp.promote_types(dtype, float32)) if n else a
            for a, n in zip(arrays, is_number, strict=True)
        ]
    # Weakly typed, as a plain float is, so that it is not rounded before the kernel and widens nothing.
    if dtype.itemsize < 4 or (others and not floats):
        with x64(dtype == float64):
            arrays = [jax.lax.full_like(0.0, a) if n else a for a, n in zip(arrays, is_number, strict=True)]
    return arrays, wide, wrap_result


def _require_x64(op: Op, arrays: list[Any]) -> None:
    if not jax.config.jax_enable_x64 and any(map(_is_float64, arrays)):  # type: ignore[attr-defined]
        raise TypeError(
            f"{op.name}: float64 inside a JAX transform would be rounded to float32. Put the whole "
            "transform inside `with jax.enable_x64(True):`, or use float32."
        )


def has_nan(arrays: Sequence[Any]) -> bool:
    floats = (a for a in arrays if isinstance(a, float) or getattr(a, "dtype", None) in INEXACT)
    return any(np.isnan(np.asarray(a)).any() for a in floats if not is_traced(a))


def _watch_for_nan(op: Op, arrays: list[Any], result: Any, node: Node | None) -> None:
    """Raise if the result holds a NaN, and note the user's line in case the backward pass makes one."""
    origin = users_line()
    if has_nan(jax.tree.leaves(result)):
        verb = "was given" if has_nan(arrays) else "made"
        raise FloatingPointError(f"{op.name} {verb} a NaN in the forward pass, at {origin}.")
    if node is not None:
        node.origin = origin
