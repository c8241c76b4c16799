"""Making `import torch` and `import torchvision` give this package."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._core.missing import MissingModule, unsupported

_HOMES = {"torch": "vbtensor.torch", "torchvision": "vbtensor.torch.vision"}


def home_of(name: str) -> str | None:
    """The module that stands for one of PyTorch's."""
    package, dot, rest = name.partition(".")
    return _HOMES[package] + dot + rest if package in _HOMES else None


class _Aliases:
    """A finder and loader by which one module has two names, and so is not run twice."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (home := home_of(name)) is None:
            return None
        is_package = hasattr(importlib.import_module(home.rpartition(".")[0]), "__path__")
        if home not in sys.modules and not (is_package and importlib.util.find_spec(home)):
            raise MissingModule(*unsupported(name).args)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(str(home_of(name)))


def stand_in_for_torch() -> None:
    """From now on, in this process, `import torch` and `import torchvision` give vbtensor's."""
    for name, home in _HOMES.items():
        if getattr(sys.modules.get(name), "__name__", home) != home:
            raise RuntimeError(f"{name} has been imported already, so vbtensor.torch cannot take its place.")
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Aliases())
