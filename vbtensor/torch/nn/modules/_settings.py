"""Layers that only call a function with their settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, dataclass_transform

from .module import Module

_BUFFERS = "weight", "pos_weight"


@dataclass_transform(eq_default=False)
class Settings(Module):
    """A subclass names a `function`. Its annotations are its arguments, attributes and keywords for that."""

    _functional: ClassVar[Callable[..., Any]]
    _settings_signature: ClassVar[inspect.Signature] = inspect.Signature()

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is None:
            return
        cls._functional = staticmethod(function)
        if names := inspect.get_annotations(cls):
            kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
            cls._settings_signature = inspect.Signature(
                [inspect.Parameter(n, kind, default=vars(cls).get(n, empty)) for n in names]
            )
            for name in names.keys() & vars(cls).keys():
                delattr(cls, name)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        given = self._settings_signature.bind(*args, **kwargs)
        given.apply_defaults()
        for name, value in self._settled(given.arguments).items():
            (self.register_buffer if name in _BUFFERS else self.__setattr__)(name, value)

    def _settled(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings

    def _settings_now(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in self._settings_signature.parameters
            if name not in ("size_average", "reduce")
        }

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._functional(*args, **kwargs, **self._settings_now())

    def extra_repr(self) -> str:
        shown = {
            name: x
            for name, x in self._settings_now().items()
            if name not in _BUFFERS and (x or name != "inplace")
        }
        return ", ".join(f"{name}={value!r}" for name, value in shown.items() if name != "return_indices")
