"""`torch.compile`, on `vb.jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import vbtensor as vb

from ..core import nests
from ..core.context import context
from .nn.modules.module import Module

_MOST_TRACES = 8


class _Compiled:
    """It skips the Python of a call where `vb.jit` can. Any other call is deferred, as plain code is."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._jitted, self._has_run = function, vb.jit(function), False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The first call makes what is made lazily, such as an optimizer's state. And a traced float would
        # be a tensor, which the function could tell.
        if self._has_run and self._jitted.trace_count < _MOST_TRACES - 1 and not _has_float((args, kwargs)):
            return self._jitted(*args, **kwargs)
        self._has_run = self._has_run or context.capture is None
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Compiled, (self._function,)


def _has_float(nest: Any) -> bool:
    leaves: list[Any] = []
    nests.flatten(nest, leaves)
    return any(
        isinstance(leaf, float) or (hasattr(leaf, "__array__") and not isinstance(leaf, vb.Tensor))
        for leaf in leaves
    )


class OptimizedModule(Module):
    """As in PyTorch, the model is `_orig_mod`, and its attributes show through."""

    def __init__(self, model: Module) -> None:
        super().__init__()
        self._modules["_orig_mod"] = model
        vars(self).update(training=model.training, _call=_Compiled(model))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # A result that `backward` will go through is best compiled together with that.
        return (self._orig_mod if context.grad else self._call)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if "_modules" not in self.__dict__:
            raise AttributeError(name)
        return self._modules[name] if name == "_orig_mod" else getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._orig_mod, name, value)
        if name == "training":
            super().__setattr__(name, value)


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: Any = None,
    disable: bool = False,
) -> Any:
    """The options choose how PyTorch compiles, and change no result."""
    if model is None:
        return functools.partial(compile, disable=disable)
    return model if disable else OptimizedModule(model) if isinstance(model, Module) else _Compiled(model)
