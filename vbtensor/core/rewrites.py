"""Fusions: kernels that do the work of a chain of others. Each is declared where it is defined."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from .op import Kernel

K = TypeVar("K", bound=Kernel)
Rewrite = tuple[tuple[Kernel, ...], Kernel]

_rewrites: dict[Kernel, list[Rewrite]] = {}
commuting: set[Kernel] = set()


def fuses(*chain: Kernel) -> Callable[[K], K]:
    """Declare that a kernel gives what `chain` does, where each takes the last one's result as first operand.

    It is given the operands of the first, then the other operands of the rest, and the options of all.
    """

    def declare(fused: K) -> K:
        _rewrites.setdefault(chain[-1], []).append((chain, fused))
        return fused

    return declare


def commutes(kernel: K) -> K:
    """Declare that a kernel's two operands may change places, so that a chain may go on through either."""
    commuting.add(kernel)
    return kernel


def ending_in(kernel: Kernel) -> Sequence[Rewrite]:
    return _rewrites.get(kernel, ())
