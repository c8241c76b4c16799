"""Calling a module with other tensors in place of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._core.missing import missing_in
from ..._tensor import Tensor
from ..modules.module import Module


def _home(module: Module, path: str) -> tuple[dict[str, Any], str]:
    above, _, name = path.rpartition(".")
    owner = module.get_submodule(above)
    return next((home for home in (owner._parameters, owner._buffers) if name in home), vars(owner)), name


def functional_call(
    module: Module, parameters_and_buffers: dict[str, Tensor], args: Any = None,
    kwargs: dict[str, Any] | None = None, *, tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    """What the module assigns to one of the given names is left in the dict."""
    own = dict(module.named_parameters(remove_duplicate=False)) | dict(
        module.named_buffers(remove_duplicate=False)
    )
    given, tied = dict(parameters_and_buffers), dict[Tensor, Tensor]()
    for name in given.keys() & own.keys() if tie_weights else ():
        if tied.setdefault(own[name], given[name]) is not given[name]:
            raise ValueError(
                f"{name} is tied to a tensor that is given another value. Set tie_weights=False."
            )
    given |= {name: tied[x] for name, x in own.items() if x in tied}
    if strict and given.keys() != own.keys():
        raise RuntimeError(
            f"Unexpected key(s): {sorted(given.keys() - own)}. Missing key(s): {sorted(own.keys() - given)}."
        )
    places = {path: _home(module, path) for path in given}
    before = [(home, name, name in home, home.get(name)) for home, name in places.values()]
    try:
        for path, (home, name) in places.items():
            home[name] = given[path]
        return module(*(args if isinstance(args, tuple) else () if args is None else (args,)), **kwargs or {})
    finally:
        for path, (home, name) in places.items():
            if path in parameters_and_buffers:
                parameters_and_buffers[path] = home[name]
        for home, name, was_there, old in before:
            home.update({name: old}) if was_there else home.pop(name, None)


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
