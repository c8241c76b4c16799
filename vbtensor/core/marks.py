"""Carrying "this needs a gradient" through JAX's transforms, which the tape cannot follow.

What comes out of one is marked as `UNTAPED`, so that `backward` raises there and never drops a term.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from .context import context
from .tape import UNTAPED
from .tracing import is_traced, trace_state_if_any

if TYPE_CHECKING:
    from .variable import Variable


class Mark:
    """The static part of a tensor as a pytree. Only a parameter comes back as a leaf that requires grad."""

    __slots__ = ("_era", "_made_in", "_rebuilt_in", "is_trainable", "is_wanted")
    _eras: ClassVar[int] = 0  # one ends whenever JAX traces a function of tensors

    def __init__(self, tensor: Variable, is_parameter: bool) -> None:
        self.is_wanted = tensor.requires_grad if context.grad else None
        self.is_trainable = is_parameter and tensor.requires_grad
        self._era, self._made_in = Mark._eras, trace_state_if_any()
        self._rebuilt_in: object = None

    def rebuild(self, kind: type[Variable], leaf: Any) -> Any:
        tensor = kind._new(leaf)
        if self.is_trainable:
            tensor._requires_grad = True
        elif self.is_wanted and context.grad:
            tensor._requires_grad, tensor._edge = True, UNTAPED.edge()
        self._rebuilt_in = tensor._trace
        Mark._eras += is_traced(leaf)
        return tensor

    def __eq__(self, other: object) -> bool:
        """`is_wanted` is no part of a tree's structure: a scan's carry may gain it, and a tangent lacks it.

        But JAX's caches must see it, or weights would get a trace made for data or under `no_grad`.
        """
        if not isinstance(other, Mark) or self.is_trainable != other.is_trainable:
            return False
        if self.is_wanted == other.is_wanted or self._era == other._era:
            return True
        now, (old, new) = trace_state_if_any(), sorted((self, other), key=lambda mark: mark._era)
        was_a_result = old._made_in != now and old._rebuilt_in == now
        return was_a_result or new._made_in != now  # or else a new argument meets one that was traced

    def __hash__(self) -> int:
        return hash(self.is_trainable)

    def __repr__(self) -> str:
        return str(self.is_trainable)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """A pickled tree structure belongs to no trace."""
        return None, {name: getattr(self, name) for name in self.__slots__} | {
            "_made_in": None,
            "_rebuilt_in": None,
        }
