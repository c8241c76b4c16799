"""Stops glibc from handing a compiled step's scratch memory back to the system after every call.

XLA allocates that block anew for each call. Left alone, glibc unmaps a large block when it is freed, and the
next call pays a page fault for every 4 KB of it.
"""

import ctypes
import math
import operator
import os
import platform
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_MB = 2**20
_THREAD_HEAP = 64 * _MB  # XLA allocates on a worker thread, for which glibc keeps no larger block
_MOST_KEPT = 1024 * _MB  # of one program's scratch

_keeping: bool | None = None  # None until training starts or the user decides


def keep_freed_memory(enabled: bool = True) -> bool:
    """Choose whether the C allocator keeps freed blocks of up to 64 MB for reuse. Gives whether it now does.

    This speeds up training on a CPU, so there the first optimizer or `vb.jit` compile turns it on, for the
    whole process. Call `vb.keep_freed_memory(False)` beforehand to have the allocator left alone, or
    afterwards to have the memory handed back. It does nothing without glibc 2.35 or later.
    """
    global _keeping
    if not isinstance(enabled, bool):
        raise TypeError(f"keep_freed_memory: enabled must be True or False, got {enabled!r}.")
    if enabled and not _keeping:
        _keeping = _configure(mmap_from=_THREAD_HEAP, trim_from=1024 * _MB, spare=_THREAD_HEAP)
    elif _keeping and not enabled:
        # glibc's self-adjusting thresholds cannot be turned on again. These are the values they rise to.
        _configure(mmap_from=32 * _MB, trim_from=64 * _MB, spare=_MB // 8)
        ctypes.CDLL(None).malloc_trim(0)
    _keeping = bool(enabled and _keeping)
    return _keeping


def keep_by_default() -> None:
    """Keep freed memory on a CPU, unless the user has chosen, here or in glibc's own variables."""
    if _keeping is None:
        tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
            f"MALLOC_{name}_" in os.environ
            for name in ("MMAP_MAX", "MMAP_THRESHOLD", "TOP_PAD", "TRIM_THRESHOLD")
        )
        keep_freed_memory(jax.default_backend() == "cpu" and not tuned)


def keeping_scratch(jit: Callable[[dict[str, int]], Any], arguments: Sequence[Any]) -> Any:
    """`jit(options)`, with XLA told to split a large scratch block into several that glibc can keep."""
    whole, config = jit({}), cast(Any, jax.config)
    cached = (
        config.jax_compilation_cache_dir and config.jax_enable_compilation_cache
    )  # XLA cannot save a split
    if cached or not _keeping or jax.default_backend() != "cpu":
        return whole
    text = whole.lower(*arguments).as_text()  # JAX lowers and compiles once, however often it is asked
    types = Counter(re.findall(r"tensor<((?:\d+x)+)(\w+)", text))
    sizes = [_bytes(shape, dtype) for shape, dtype in types]
    # XLA logs a warning for each array that does not fit a block. It may pad one, most of all for a cumsum.
    largest = max(sizes, default=0) * (2 if "reduce_window" in text else 17 / 16)
    block = max(_THREAD_HEAP // 2 - _MB, int(largest))
    if sum(map(operator.mul, sizes, types.values())) < _THREAD_HEAP or block > _THREAD_HEAP - _MB:
        return whole
    split = jit({"xla_multiheap_size_constraint_per_heap": block})
    scratch = split.lower(*arguments).compile().memory_analysis().temp_size_in_bytes
    # Each of XLA's threads that happens to run the program keeps blocks of its own.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return split if scratch <= min(_MOST_KEPT, memory // 16) else whole


def _bytes(shape: str, dtype: str) -> int:
    """Of a StableHLO type such as ("2x3x", "f32"). XLA may widen a narrow dtype to 32 bits."""
    return math.prod(map(int, shape[:-1].split("x"))) * (
        16 if dtype == "complex" else 8 if "64" in dtype else 4
    )


def _configure(mmap_from: int, trim_from: int, spare: int) -> bool:
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # An older glibc refuses the first value, and the others would do harm without it.
    return bool(
        mallopt(_M_MMAP_THRESHOLD, mmap_from)
        and mallopt(_M_TRIM_THRESHOLD, trim_from)
        and mallopt(_M_TOP_PAD, spare)
    )
