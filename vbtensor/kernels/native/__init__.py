"""Optional C++ kernels that XLA calls inside its programs on a CPU. Each has an XLA form as its fallback."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...runtime import foreign

SOURCES = Path(__file__).parent


def use_native_kernels(enable: bool = True) -> bool:
    """Choose whether a CPU runs vbtensor's C++ kernels or only XLA's code. Gives whether it now runs them.

    They are on from the start wherever they can be: on Linux, with a C++ compiler, when JAX's default device
    is a CPU. Each is compiled when it is first needed and kept in the user's cache folder. The choice holds
    for the whole process, and after a change programs are compiled again.
    """
    if not isinstance(enable, bool):
        raise TypeError(f"use_native_kernels: enable must be True or False, got {enable!r}.")
    if enable != foreign.enabled:
        foreign.enabled = enable
        jax.clear_caches()
    return has("adamw", [np.zeros(1, np.float32)])


def has(source: str, arrays: Sequence[Any], widens: bool = False, halves: bool = False) -> bool:
    """Whether the kernels of a source file can run on these arrays, whose floats must share a dtype.

    If the caller `widens`, half precision counts as float32. Python's numbers do not count. If the source
    takes `halves`, the dtype of the first array decides whether it does.
    """
    types = (each for each in map(jax.typeof, arrays) if each.size and (each.ndim or not each.weak_type))
    dtypes = (each.dtype for each in types if jnp.issubdtype(each.dtype, jnp.floating))
    floats = {"float32" if widens and dtype.itemsize == 2 else dtype.name for dtype in dtypes}
    usable = foreign.enabled and floats in ({"float32"}, {"float64"}) and jax.default_backend() == "cpu"
    stored = {"bfloat16"} if halves and jnp.result_type(arrays[0]) == jnp.bfloat16 else floats
    return usable and foreign.library(SOURCES / f"{source}.cc", *stored) is not None


def call(
    source: str,
    kernel: str,
    results: Any,
    *operands: jax.Array,
    overwrite: dict[int, int] | None = None,
    **options: float | Sequence[float],
) -> Any:
    """Run a kernel for which `has` is true. Nothing checks the shapes: the caller answers for them.

    `results` has the shape and dtype of the result, or of each in a list. `overwrite` maps an operand
    to the result that takes over its memory: XLA copies one that has been reshaped, which costs more than it
    saves. The kernel reads an option as `call.option("name", index)`.
    """
    target = foreign.register(SOURCES / f"{source}.cc", kernel, operands[0].dtype.name)
    run: Any = jax.ffi.ffi_call(target, results, input_output_aliases=overwrite)
    return run(*operands, **{name: np.array(value, np.float64, ndmin=1) for name, value in options.items()})
