"""A module of the dialect as `training.fit`, checkpoints and the rest of the library want one."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax

import vbtensor as vb

from ....core.variable import Variable
from ....ops.placement import snapshot
from ..._core.calls import operand
from ..._core.state import State

_served: weakref.WeakKeyDictionary[Any, Served] = weakref.WeakKeyDictionary()


def _each(function: Callable[[Any], Any], kind: type, nest: Any) -> Any:
    return jax.tree.map(
        lambda x: function(x) if isinstance(x, kind) else x,
        nest,
        is_leaf=lambda x: isinstance(x, kind | vb.Module),
    )


def called_natively(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = _each(operand, Variable, (args, kwargs))
    return _each(lambda y: y._native(), State, function(*args, **kwargs))


class _Score(NamedTuple):
    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return called_natively(self.function, args, {})


class Served(vb.Module):
    """It takes and gives the library's tensors. Its parameters are those that the module holds."""

    def __init__(self, module: Any) -> None:
        self._buffers, self._module = (), weakref.ref(module)

    @classmethod
    def of(cls, module: Any) -> Served:
        return _served.get(module) or _served.setdefault(module, cls(module))

    @property
    def training(self) -> bool:
        return self._stands_for().training  # type: ignore[no-any-return]

    @training.setter
    def training(self, mode: bool) -> None:
        self._stands_for().training = mode

    def _stands_for(self) -> Any:
        return self._module()

    def _held_order(self, name: str) -> Any:
        return operator.attrgetter(name)(self._stands_for())._order

    def _native_score(self, function: Any) -> Any:
        home = getattr(getattr(function, "func", function), "__module__", "")
        return (
            function
            if home.startswith("vbtensor") and not home.startswith("vbtensor.torch")
            else _Score(function)
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return called_natively(self._stands_for(), args, kwargs)

    def train(self, mode: bool = True) -> Self:
        self._stands_for().train(mode)
        return self

    def _walk(self, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any, bool | None]]:
        return self._stands_for()._walk(prefix, above)  # type: ignore[no-any-return]

    def state_dict(self, *, keep_vars: bool = False) -> dict[str, Any]:
        """In PyTorch's layout, and unlike its own, not changed by further training."""
        if keep_vars:
            return super().state_dict(keep_vars=True)
        return _each(lambda x: snapshot(x._native()), State, dict(self._stands_for().state_dict()))  # type: ignore[no-any-return]

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Any:
        return self._stands_for().load_state_dict(state, strict)
