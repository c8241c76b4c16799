"""Settings of PyTorch's kernels. XLA has its own, so all but the precision are only remembered."""

import os

import jax

from ..core.context import matmul_precision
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
    if jax.default_backend() == "cpu":
        return _now.precision
    return "highest" if matmul_precision() in ("highest", "float32") else "high"


def set_float32_matmul_precision(precision: str) -> None:
    """On a GPU anything but "highest" is TF32, for convolutions too."""
    _now.precision = precision
    if jax.default_backend() != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest" if precision == "highest" else "high")


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    _now.deterministic = mode


def are_deterministic_algorithms_enabled() -> bool:
    return _now.deterministic
