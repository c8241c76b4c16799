"""Modules as JAX pytrees. A shared tensor is one leaf, and is shared again when the module is rebuilt."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import jax

from .core.marks import Mark
from .core.variable import Facade
from .tensors import Parameter, Tensor

if TYPE_CHECKING:
    from .module import Module

M = TypeVar("M", bound="Module")
_modules: set[type] = set()


class _Static:
    """An attribute that is not state. JAX compares these: by value if it is hashable, or else by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        try:
            self._key = type(value), value, hash(value)
        except TypeError:
            self._key = type(value), None, id(value)

    def __hash__(self) -> int:
        return self._key[2]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key

    def __repr__(self) -> str:
        return repr(self.value)


def _take_apart(module: Module) -> tuple[list[tuple[str, Tensor]], Hashable]:
    tensors: list[tuple[str, Tensor]] = []
    seen: dict[int, int] = {}

    def describe(path: str, value: Any) -> Any:
        kind = type(value)
        if id(value) in seen:
            return "shared", seen[id(value)]
        if isinstance(value, Tensor):
            seen[id(value)] = len(seen)
            tensors.append((path[1:], value))
            return "tensor", kind, Mark(value, isinstance(value, Parameter))
        if isinstance(value, Facade):
            seen[id(value)] = len(seen)
            return "facade", value._around(), describe(path, value._t)
        if kind in _modules:
            seen[id(value)] = len(seen)
            return (
                "module",
                kind,
                tuple((n, describe(f"{path}.{n}", getattr(value, n))) for n in list(vars(value))),
            )
        if isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return "container", kind, tuple((key, describe(f"{path}.{key}", item)) for key, item in items)
        return "static", _Static(value)

    return tensors, describe("", module)


def _put_together(description: Any, leaves: Iterable[Any]) -> Any:
    remaining = iter(leaves)
    made: list[Any] = []

    def build(part: Any) -> Any:
        match part:
            case "shared", index:
                return made[index]
            case "tensor", kind, mark:
                made.append(tensor := mark.rebuild(kind, next(remaining)))
                return tensor
            case "facade", around, tensor:
                place = len(made)
                made.append(None)
                made[place] = around(build(tensor))
                return made[place]
            case "module", kind, attributes:
                made.append(module := kind.__new__(kind))
                vars(module).update((name, build(item)) for name, item in attributes)
                return module
            case "container", kind, items:
                built = {key: build(item) for key, item in items}
                if issubclass(kind, dict):
                    container = kind.__new__(kind)
                    container.update(built)
                    return container
                return getattr(kind, "_make", kind)(built.values())
        return part[1].value

    return build(description)


def register(kind: type[Module]) -> None:
    def flatten(module: Module) -> tuple[list[tuple[Any, Any]], Hashable]:
        tensors, description = _take_apart(module)
        return [(jax.tree_util.GetAttrKey(name), tensor.array) for name, tensor in tensors], description

    _modules.add(kind)
    jax.tree_util.register_pytree_with_keys(kind, flatten, _put_together)


def rebuilt(module: M, leaves: dict[int, Any]) -> M:
    """A copy of `module` in which the tensors with these ids hold these leaves."""
    tensors, description = _take_apart(module)
    copy: M = _put_together(description, (leaves.get(id(t), t.array) for _, t in tensors))
    return copy
