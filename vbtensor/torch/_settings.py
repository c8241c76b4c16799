"""Settings of PyTorch's kernels. XLA has its own, so they are only remembered."""

import os

from ..core.stateful import Stateful

__all__ = [
    "are_deterministic_algorithms_enabled", "get_float32_matmul_precision", "get_num_interop_threads",
    "get_num_threads", "set_float32_matmul_precision", "set_flush_denormal", "set_num_interop_threads",
    "set_num_threads", "use_deterministic_algorithms",
]  # fmt: skip


class _Now(Stateful):
    threads, precision, deterministic = os.cpu_count() or 1, "highest", False


_now = _Now()


def get_num_threads() -> int:
    return _now.threads


def set_num_threads(num: int) -> None:
    _now.threads = num


def get_num_interop_threads() -> int:
    return _now.threads


def set_num_interop_threads(num: int) -> None:
    pass


def set_flush_denormal(mode: bool) -> bool:
    """False, as the setting cannot be changed."""
    return False


def get_float32_matmul_precision() -> str:
    return _now.precision


def set_float32_matmul_precision(precision: str) -> None:
    _now.precision = precision


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    _now.deterministic = mode


def are_deterministic_algorithms_enabled() -> bool:
    return _now.deterministic
