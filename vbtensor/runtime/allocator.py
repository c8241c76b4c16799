"""Stops glibc from handing a compiled step's scratch memory back to the system after every call.

XLA allocates that block anew for each call. Left alone, glibc unmaps a large block when it is freed, and the
next call pays a page fault for every 4 KB of it.
"""

import ctypes
import os
import platform

import jax

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_MB = 2**20
THREAD_HEAP = 64 * _MB  # XLA allocates on a worker thread, for which glibc keeps no larger block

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
        _keeping = _configure(mmap_from=THREAD_HEAP, trim_from=1024 * _MB, spare=THREAD_HEAP)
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


def hand_back() -> None:
    """Give the system what is free now. What the compiler leaves is in pieces too small for a step to use."""
    if _keeping:
        ctypes.CDLL(None).malloc_trim(0)


def is_keeping() -> bool:
    return bool(_keeping)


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
