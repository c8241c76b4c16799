"""`Op`: a kernel with its options. Every kernel, forward or backward, runs through `Op.run`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.options import ROUGHLY
from .context import context, matmul_precision, x64
from .devices import explain_mismatch
from .dtypes import COMPLEX, DOUBLES, INEXACT, NOT_REAL, SINGLE, WIDE, int64
from .tracing import EAGER, is_traced, trace_state

Kernel = Callable[..., Any]
"""It maps arrays by position, and hashable options by keyword, to an array or a tuple of arrays."""

K = TypeVar("K", bound=Kernel)

_LIBRARY = "vbtensor.kernels", "vbtensor.ops", "vbtensor.layers", "vbtensor.distributions"
_ROUGH_BYTES = 2**20  # of the operands. On more, the time to run counts


def takes_complex(kernel: K) -> K:
    """Any other kernel of the library refuses complex operands, on which JAX would give it nonsense."""
    kernel.takes_complex = True  # type: ignore[attr-defined]
    return kernel


class Router(Protocol):
    """How an edge puts a user's kernel in the place of a built-in one."""

    def selected(self) -> Hashable:
        """Differs whenever the active kernels do, so that `vb.jit` replays no program made under others."""

    def forward(self, op: Op, arrays: list[Any]) -> Any:
        """The op's result as JAX arrays, or None to use the built-in kernel."""


class Op:
    """A `pure` kernel is compiled once. Any other may close over values that change, so it is run afresh."""

    router: ClassVar[Router | None] = None

    def __init__(
        self, name: str, kernel: Kernel, options: dict[str, Any], pure: bool, wide: bool = False
    ) -> None:
        self.name, self.kernel, self.options, self.pure = name, kernel, options, pure
        self.wide = wide or options.get("dtype") in WIDE
        is_ours = str(getattr(kernel, "__module__", "")).startswith(_LIBRARY)
        is_real = pure and is_ours and not hasattr(kernel, "takes_complex")

        def forward(*arrays: Any) -> Any:
            if is_real and any(map(_is_complex, arrays)):
                raise TypeError(f"it is not defined for complex numbers. {NOT_REAL}")
            result = jax.tree.map(_strong, kernel(*arrays, **options))
            return unwidened(result, arrays) if pure and options.get("dtype") not in DOUBLES else result

        forward.__name__ = name
        self.forward: Any = jax.jit(forward) if pure else forward
        self._rough: Any = jax.jit(forward, compiler_options=ROUGHLY) if pure else forward
        self._backwards: dict[tuple[tuple[bool, ...], str | None], Op] = {}

    def run(self, arrays: list[Any], wide: bool, needs: Sequence[bool] = ()) -> tuple[Any, Op | None]:
        """The result and, if any operand `needs` a gradient, the op from cotangents to those gradients."""
        with x64(wide):
            if context.profile is not None and trace_state() == EAGER:
                return context.profile._op(self, arrays, lambda: self.run(arrays, wide, needs))  # type: ignore[no-any-return]
            if context.exporter is not None and self.pure and trace_state() != EAGER:
                return context.exporter(self, arrays, wide), None
            # Outside the `try`, so that errors in a user's kernel keep their traceback.
            if (router := Op.router) is not None and (result := router.forward(self, arrays)) is not None:
                return result, None
            try:
                if not any(needs):
                    is_rough = (
                        context.rough
                        and trace_state() == EAGER
                        and sum(getattr(x, "nbytes", 0) for x in arrays) <= _ROUGH_BYTES
                    )
                    return (self._rough if is_rough else self.forward)(*arrays), None
                result, pullback = self._vjp(needs, arrays)
                return result, Op(f"{self.name}_backward", pullback, {}, pure=False, wide=wide)
            except (TypeError, ValueError) as error:
                explain_mismatch(self.name, error, [a for a in arrays if not is_traced(a)])
                if self.pure:
                    raise self._explained(arrays, error) from None
                raise

    def result_types(self, operands: Sequence[Any], wide: bool) -> Any:
        """The shapes and dtypes that `run` would give, or its error."""
        try:
            with x64(wide):
                return self.forward.eval_shape(*operands)
        except (TypeError, ValueError) as error:
            raise self._explained(operands, error) from None

    def backward(self, needs: tuple[bool, ...], precision: str | None) -> Op:
        """The op from (inputs, cotangents) to gradients. Being an op, it has a backward op in turn."""
        if (key := (needs, precision)) not in self._backwards:

            def gradients(*arrays: Any) -> Any:
                with jax.default_matmul_precision(precision or matmul_precision()):
                    return self._vjp(needs, arrays[: len(needs)])[1](*arrays[len(needs) :])

            self._backwards[key] = Op(f"{self.name}_backward", gradients, {}, self.pure, self.wide)
        return self._backwards[key]

    def _vjp(self, needs: Sequence[bool], inputs: Sequence[Any]) -> tuple[Any, Callable[..., Any]]:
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
            return conjugated(pull(conjugated(filled if several else filled[0])))

        return result, pullback

    def _explained(self, arrays: Sequence[Any], error: Exception) -> Exception:
        """JAX's complaint, under the op's name and with what it was given."""
        given = ", ".join(f"{a.dtype} {a.shape}" if hasattr(a, "shape") else repr(a) for a in arrays)
        reason = str(error).partition("\n")[0].removeprefix(f"{self.name}: ").rstrip(".")
        kind = ValueError if isinstance(error, ValueError) or "shape" in reason else TypeError
        return kind(f"{self.name}: {reason}. It was given {given}.")


@functools.lru_cache(maxsize=4096)
def op_of(kernel: Kernel, options: tuple[tuple[str, Any], ...]) -> Op:
    """The one op of a pure kernel with these options."""
    return Op(kernel.__name__.lstrip("_"), kernel, dict(options), pure=True)


def unwidened(result: Any, arrays: Sequence[Any]) -> Any:
    """`result`, with float64 rounded to float32 if only int64 operands put JAX in its 64-bit mode."""
    dtypes = {x.dtype for x in arrays if hasattr(x, "dtype") and not getattr(x, "weak_type", False)}
    if dtypes & WIDE != {int64}:
        return result
    return jax.tree.map(lambda y: y.astype(SINGLE[y.dtype]) if y.dtype in DOUBLES else y, result)


def conjugated(gradients: Any) -> Any:
    """Between JAX's convention for complex gradients and PyTorch's, in which `z -= lr * z.grad` descends."""
    return jax.tree.map(lambda g: jnp.conj(g) if _is_complex(g) else g, gradients)


def _is_complex(array: Any) -> bool:
    return getattr(array, "dtype", None) in COMPLEX


def _strong(array: Any) -> Any:
    """Results never keep JAX's weak type, which would make promotion depend on where they came from."""
    return (
        jax.lax.convert_element_type(array, jnp.result_type(array)) if jax.typeof(array).weak_type else array
    )


def _zero(shape: tuple[int, ...], dtype: Any) -> Any:
    return jnp.zeros(shape, dtype) if dtype in INEXACT else np.zeros(shape, jax.dtypes.float0)
