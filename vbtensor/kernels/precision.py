"""The dtype that a kernel works in."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp

P = ParamSpec("P")


def float_dtype(*arrays: Any) -> Any:
    """The dtype of a float result: what the operands promote to, or float32 if that is not a float."""
    dtype = jnp.result_type(*(array for array in arrays if array is not None))
    return dtype if jnp.issubdtype(dtype, jnp.floating) else jnp.promote_types(dtype, jnp.float32)


def rounded_once(kernel: Callable[P, jax.Array]) -> Callable[P, jax.Array]:
    """Run a kernel on floats of at least 32 bits, and round its result to the operands' dtype at the end."""

    @functools.wraps(kernel)
    def run(*arrays: Any, **options: Any) -> jax.Array:
        dtype = float_dtype(*arrays)
        working = jnp.promote_types(dtype, jnp.float32)
        operands = (None if array is None else jnp.asarray(array).astype(working) for array in arrays)
        return kernel(*operands, **options).astype(dtype)  # type: ignore[call-arg,arg-type]

    return run
