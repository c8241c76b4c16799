"""Saying what the dialect lacks."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any, NoReturn

SEVERAL_DEVICES = "To train on several devices, compile the step with vb.jit(step, devices=...)."


class MissingName(NotImplementedError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr` can choose another way."""


class MissingModule(NotImplementedError, ModuleNotFoundError):
    """It is an `ImportError` too, so that an optional import is passed over."""


def unsupported(what: str, advice: str = "") -> NotImplementedError:
    if not advice and ("sparse" in what or "coalesce" in what):
        advice = "There are no sparse layouts: use dense tensors, index_add, or vb.SparseCsr."
    return NotImplementedError(f"vbtensor.torch does not implement {what}. {advice}".rstrip())


def require_default(function: str, **given: object) -> None:
    """Refuse the arguments that are set: those other than None and False."""
    for name, value in given.items():
        if value is not None and value is not False:
            raise unsupported(f"{function} with {name}={value!r:.40}")


def refusing(what: str, advice: str = "") -> Callable[..., NoReturn]:
    """A function that can be imported, and raises when it is called."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported(what, advice)

    return refuse


def public_name(module: str) -> str:
    return module.replace("vbtensor.torch.vision", "torchvision").removeprefix("vbtensor.")


def missing_in(module: str, advice: str = "") -> Callable[[str], Any]:
    """A module's `__getattr__`, which loads submodules on demand. Define it under `if not TYPE_CHECKING`."""

    def missing(name: str) -> Any:
        if name.isidentifier() and PathFinder.find_spec(name, vars(sys.modules[module]).get("__path__", [])):
            return importlib.import_module(f"{module}.{name}")
        raise MissingName(*unsupported(f"{public_name(module)}.{name}", advice).args)

    return missing
