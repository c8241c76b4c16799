"""`apply`: the one place where a kernel meets tensors, 64-bit mode and the tape."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np

from .context import context, matmul_precision, x64
from .devices import explain_mismatch
from .dtypes import FLOATS, WIDE, float32, float64, host_array, int64
from .tape import UNTAPED, Node
from .tracing import EAGER, is_traced, name_scope_here, trace_state
from .variable import Variable, wrap

if TYPE_CHECKING:
    from ..compiler.capture import Capture
    from ..tensors import Tensor
    from .tape import Edge

TensorLike: TypeAlias = Variable | jax.Array | np.ndarray[Any, Any] | np.generic | float | Sequence[Any]


class Router(Protocol):
    """How `vbtensor.compute` puts a user's kernel in the place of a built-in one."""

    def selected(self) -> Hashable:
        """Differs whenever the active kernels do, so that `vb.jit` replays no program made under others."""

    def forward(self, op: Op, arrays: list[Any]) -> Any:
        """The op's result as JAX arrays, or None to use the built-in kernel."""


router: Router | None = None


class Op:
    """A kernel with its static options. A kernel maps arrays to an array or a tuple of arrays.

    A `pure` kernel is compiled once. Any other may close over values that change, so it is run afresh.
    """

    def __init__(self, name: str, kernel: Callable[..., Any], options: dict[str, Any], pure: bool) -> None:
        self.name, self.kernel, self.options, self.pure = name, kernel, options, pure
        self.wide = options.get("dtype") in WIDE

        def forward(*arrays: Any) -> Any:
            result = jax.tree.map(_strong, kernel(*arrays, **options))
            return unwidened(result, arrays) if pure and options.get("dtype", float32) != float64 else result

        forward.__name__ = name
        self.forward = jax.jit(forward) if pure else forward
        self._backwards: dict[tuple[tuple[bool, ...], str | None], Op] = {}

    def vjp(self, needs: Sequence[bool], inputs: Sequence[Any]) -> tuple[Any, Callable[..., Any]]:
        """The result, and a function from one cotangent (or None) per output to the needed gradients."""

        def of_needed(*needed: Any) -> Any:
            fresh = iter(needed)
            return self.forward(*(next(fresh) if need else x for need, x in zip(needs, inputs, strict=True)))

        result, pull = jax.vjp(of_needed, *(x for need, x in zip(needs, inputs, strict=True) if need))
        types = [(y.shape, y.dtype) for y in jax.tree.leaves(result)]
        several = isinstance(result, tuple)

        def pullback(*cotangents: Any) -> Any:
            given = dict(enumerate(cotangents))
            filled = tuple(_zero(*types[i]) if given.get(i) is None else given[i] for i in range(len(types)))
            return pull(filled if several else filled[0])

        return result, pullback

    def backward(self, needs: tuple[bool, ...], precision: str | None) -> Op:
        """The op from (inputs, cotangents) to gradients. Being an op, it has a backward op in turn."""
        if (key := (needs, precision)) not in self._backwards:

            def gradients(*arrays: Any) -> Any:
                with jax.default_matmul_precision(precision or matmul_precision()):
                    return self.vjp(needs, arrays[: len(needs)])[1](*arrays[len(needs) :])

            self._backwards[key] = Op(f"{self.name}_backward", gradients, {}, self.pure)
            self._backwards[key].wide = self.wide
        return self._backwards[key]


@overload
def apply(kernel: Callable[..., jax.Array], /, *operands: Any, **options: Any) -> Tensor: ...
@overload
def apply(kernel: Callable[..., Any], /, *operands: Any, **options: Any) -> Any: ...
def apply(kernel: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
    """`kernel(*arrays, **options)` as a tensor or a tuple of tensors, recorded on the tape.

    Operands are tensors, arrays, lists, numbers or None, and may change from call to call for free.
    Options are hashable, and each combination is compiled once.
    """
    return call(_op(kernel, tuple(options.items())), operands)


@functools.lru_cache(maxsize=4096)
def _op(kernel: Callable[..., Any], options: tuple[tuple[str, Any], ...]) -> Op:
    return Op(kernel.__name__.lstrip("_"), kernel, dict(options), pure=True)


def call(op: Op, operands: Sequence[Any]) -> Any:
    arrays: list[Any] = []
    parents: list[Edge | None] = []
    wide, numbers, recording, reachable, wrap_result = op.wide, False, False, False, None
    for operand in operands:
        parent = None
        if isinstance(operand, Variable):
            array, live = operand._read(), operand._live()
            if live._requires_grad and context.grad:
                parent, recording = live._edge or (live, 0), True
                reachable = reachable or parent[0] is not UNTAPED
            numbers |= operand._is_number
            wide = wide or (array.dtype in WIDE and not operand._is_number)
            wrap_result = wrap_result or operand._wrap_result
        else:
            array = as_operand(operand, operands)
            wide = wide or getattr(array, "dtype", None) in WIDE
        arrays.append(array)
        parents.append(parent)

    capture, state = context.capture, trace_state()
    foreign = state != (EAGER if capture is None else capture.trace)
    taped = reachable and not foreign and _is_taped(capture)
    if wide and foreign:
        _require_x64(op, arrays)
    if numbers:
        arrays, wide, wrap_result = _adapt_numbers(op, operands, arrays, wide, wrap_result)

    result = pullback = None
    if (active := router) is not None:  # outside the `try`: errors in a user's kernel keep their traceback
        with x64(wide):
            result = active.forward(op, arrays)
    try:
        with x64(wide):
            if result is None and recording and taped and (capture is not None or not op.pure):
                # XLA does not merge every forward pass that a later VJP would repeat.
                result, pullback = op.vjp([parent is not None for parent in parents], arrays)
                pullback = _as_at_forward_time(pullback, wide)
            elif result is None:
                result = op.forward(*arrays)
            if not context.grad and context.grad_trace == state and (foreign or not _is_taped(capture)):
                result = jax.lax.stop_gradient(result)  # JAX differentiates here, so it must hear of no_grad
    except (TypeError, ValueError) as error:
        explain_mismatch(op.name, error, [a for a in arrays if not is_traced(a)])
        if op.pure:
            raise _explained(op, arrays, error) from None
        raise

    origin = _watch_for_nan(op, arrays, result) if context.anomaly else None
    node = Node(op, arrays, parents, pullback, origin, matmul_precision()) if recording and taped else None
    outputs = []
    for index, array in enumerate(result if isinstance(result, tuple) else (result,)):
        output = (wrap_result or wrap)(array)
        if recording and array.dtype in FLOATS:
            output._requires_grad, output._edge = True, UNTAPED.edge() if node is None else (node, index)
        outputs.append(output)
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _is_taped(capture: Capture | None) -> bool:
    return capture is None or capture.taped


def as_operand(value: Any, beside: Sequence[Any] = ()) -> Any:
    """Tensors, JAX arrays, Python numbers and None as they are; anything else as a private NumPy array."""
    if value is None or type(value) in (float, int, bool) or isinstance(value, Variable | jax.Array):
        return value
    if isinstance(value, np.number | np.bool_):
        return value.item()  # so that x / np.sqrt(d) does not widen x
    return host_operand(value, beside)


def host_operand(value: Any, beside: Sequence[Any]) -> np.ndarray[Any, Any]:
    """`host_array`, in which a list of floats keeps all its digits if it stands beside a float64 operand."""
    array = host_array(value)
    if array.dtype == float32 and isinstance(value, list | tuple) and any(map(_is_float64, beside)):
        return host_array(value, float64)
    return array


def _is_float64(x: Any) -> bool:
    return getattr(x, "dtype", float32) == float64 and not (np.isscalar(x) or getattr(x, "_is_number", False))


def unwidened(result: Any, arrays: Sequence[Any]) -> Any:
    """`result`, with float64 rounded to float32 if only int64 operands put JAX in its 64-bit mode."""
    dtypes = {x.dtype for x in arrays if hasattr(x, "dtype") and not getattr(x, "weak_type", False)}
    if dtypes & WIDE != {int64}:
        return result
    return jax.tree.map(lambda y: y.astype(float32) if y.dtype == float64 else y, result)


def _strong(array: Any) -> Any:
    """Results never keep JAX's weak type, which would make promotion depend on where they came from."""
    return (
        jax.lax.convert_element_type(array, jnp.result_type(array)) if jax.typeof(array).weak_type else array
    )


def _zero(shape: tuple[int, ...], dtype: Any) -> Any:
    return jnp.zeros(shape, dtype) if dtype in FLOATS else np.zeros(shape, jax.dtypes.float0)


def _as_at_forward_time(pullback: Callable[..., Any], wide: bool) -> Callable[..., Any]:
    scope = name_scope_here()

    def pull(*cotangents: Any) -> Any:
        with x64(wide), scope():
            return pullback(*cotangents)

    return pull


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
    floats = [dtype for dtype in others if dtype in FLOATS]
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


def _explained(op: Op, arrays: list[Any], error: Exception) -> Exception:
    """JAX's complaint, under the op's name and with what it was given."""
    given = ", ".join(f"{a.dtype} {a.shape}" if hasattr(a, "shape") else repr(a) for a in arrays)
    reason = str(error).partition("\n")[0].removeprefix(f"{op.name}: ").rstrip(".")
    kind = ValueError if isinstance(error, ValueError) or "shape" in reason else TypeError
    return kind(f"{op.name}: {reason}. It was given {given}.")


def has_nan(arrays: Sequence[Any]) -> bool:
    floats = (a for a in arrays if isinstance(a, float) or getattr(a, "dtype", None) in FLOATS)
    return any(np.isnan(np.asarray(a)).any() for a in floats if not is_traced(a))


def _watch_for_nan(op: Op, arrays: list[Any], result: Any) -> str:
    """The user's line that called the op. Raises if the result holds a NaN."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "vbtensor":
        frame = frame.f_back
    origin = f"{Path(frame.f_code.co_filename)}:{frame.f_lineno}"
    if has_nan(jax.tree.leaves(result)):
        verb = "was given" if has_nan(arrays) else "made"
        raise FloatingPointError(f"{op.name} {verb} a NaN in the forward pass, at {origin}.")
    return origin
