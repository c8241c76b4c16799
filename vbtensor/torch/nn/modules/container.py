"""Modules that hold others, or parameters, by position or by name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ..._tensor import Parameter, Tensor
from .module import Module

__all__ = [
    "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential",
]  # fmt: skip


class _Holder(Module):
    def _member_dict(self) -> dict[str, Any]:
        return self._modules

    def _put_member(self, name: str, member: Any) -> None:
        self.add_module(name, member)

    def __len__(self) -> int:
        return len(self._member_dict())


class _Listed(_Holder):
    """Its members are named 0, 1, 2..."""

    def _key_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range")
        return list(self._member_dict())[index]

    def _refill(self, members: Iterable[Any]) -> Self:
        members = list(members)
        self._member_dict().clear()
        return self.extend(members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._member_dict().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])  # type: ignore[call-arg]
        return self._member_dict()[self._key_at(index)]

    def __setitem__(self, index: int, member: Any) -> None:
        self._put_member(self._key_at(index), member)

    def __delitem__(self, index: int | slice) -> None:
        members = list(self)
        del members[index]
        self._refill(members)

    def __iadd__(self, members: Iterable[Any]) -> Self:
        return self.extend(members)

    def append(self, member: Any) -> Self:
        self._put_member(str(len(self)), member)
        return self

    def extend(self, members: Iterable[Any]) -> Self:
        for member in list(members):
            self.append(member)
        return self

    def insert(self, index: int, module: Any) -> Self:
        members = list(self)
        members.insert(index, module)
        return self._refill(members)

    def pop(self, key: int | slice) -> Any:
        member = self[key]
        del self[key]
        return member


class Sequential(_Listed):
    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], dict) else enumerate(args)
        for name, module in named:
            self.add_module(str(name), module)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(dict(list(self._modules.items())[index]))
        return super().__getitem__(index)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Listed):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])


class _OfParameters(_Holder):
    def _member_dict(self) -> dict[str, Any]:
        return self._parameters

    def _put_member(self, name: str, member: Any) -> None:
        is_plain = isinstance(member, Tensor) and not isinstance(member, Parameter)
        self.register_parameter(name, Parameter(member) if is_plain else member)


class ParameterList(_OfParameters, _Listed):
    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Named(_Holder):
    def __getitem__(self, key: str) -> Any:
        return self._member_dict()[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self._put_member(key, member)

    def __delitem__(self, key: str) -> None:
        del self._member_dict()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())  # type: ignore[no-any-return]

    def __contains__(self, key: str) -> bool:
        return key in self._member_dict()

    def keys(self) -> Any:
        return self._member_dict().keys()

    def values(self) -> Any:
        return self._member_dict().values()

    def items(self) -> Any:
        return self._member_dict().items()

    def pop(self, key: str) -> Any:
        return self._member_dict().pop(key)

    def clear(self) -> None:
        self._member_dict().clear()

    def update(self, members: Any) -> None:
        for key, member in members.items() if isinstance(members, Mapping | _Named) else members:
            self[key] = member


class ModuleDict(_Named):
    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterDict(_OfParameters, _Named):
    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or ())

    def update(self, members: Any) -> None:
        """PyTorch sorts the keys of a plain dict."""
        super().update(sorted(members.items()) if type(members) is dict else members)

    def get(self, key: str, default: Any = None) -> Any:
        return self._parameters.get(key, default)
