"""What a traced function may use of libraries: only what is known to depend on its arguments alone."""

from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from .libraries import is_library


class Unseen(BaseException):
    """The function does something that no guard could follow, so its Python has to run on every call.

    This is raised before that code runs. It is no `Exception`, which the function itself might catch.
    """

    def __init__(self, what: str, line: str) -> None:
        super().__init__(f"{what}, at {line}")


class AsksForType(Unseen):
    """It would get another answer of the tensor that stands for an argument."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PACKAGES = _words(
    """builtins abc bisect _bisect cmath collections _collections contextlib copy dataclasses decimal einops
    enum fractions functools _functools heapq _heapq itertools jax jaxlib math ml_dtypes numbers numpy
    operator _operator optax re statistics string types typing vbtensor"""
)
_BUT_NOT = (
    "numpy.random",
    "vbtensor.training.datasets",
    "vbtensor.torch.utils.data",
    "vbtensor.torch.vision.datasets",
)
_MIXED = _words("builtins numpy vbtensor.training")  # used whole, they may give one of the names below
_NOR = _words(
    """__import__ breakpoint eval exec globals input open print id hash vars
    load save savez savez_compressed loadtxt savetxt genfromtxt fromfile memmap datetime64 seterr Config
    redirect_stdout redirect_stderr chdir
    fit evaluate predict DataLoader History pretrained_file load_torch_state set_kernel use_native_kernels
    keep_freed_memory enable_compilation_cache save_image set_grad_enabled set_detect_anomaly"""
)
FILE_METHODS = _words(
    """read_text read_bytes write_text write_bytes open exists is_file is_dir stat glob iterdir mkdir touch
    rglob unlink __dict__ tofile dump from_pretrained"""
)
"""Of paths and arrays, which are otherwise plain values."""


def is_pure(value: Any) -> bool:
    """For a library's module, class, function or object."""
    if isinstance(value, Iterator):
        return False
    if isinstance(value, ModuleType):
        return is_pure_home(value.__name__) and value.__name__ not in _MIXED
    if type(value).__name__ == "_lru_cache_wrapper":  # the user's would keep a traced tensor
        return is_library(value.__module__) and is_pure_home(value.__module__)
    wraps = hasattr(value, "__wrapped__") and not isinstance(value, FunctionType)  # the guards look inside
    named = (
        value
        if callable(value) and isinstance(getattr(value, "__name__", 0), str) and not wraps
        else type(value)
    )
    home = getattr(named, "__module__", None) or type(value).__module__
    return is_pure_home(home) and named.__name__ not in _NOR


def is_pure_home(module: str) -> bool:
    return module.partition(".")[0] in _PACKAGES and not module.startswith(_BUT_NOT)


def is_harmless(module: str, function: str) -> bool:
    """For a library's Python function that the user's code calls. What is named there has been judged."""
    on_values = module.partition(".")[0] in (
        "pathlib",
        "argparse",
        "importlib",
        "_frozen_importlib",
        "ctypes",
    )
    return is_pure_home(module) or on_values or function.startswith("__") or module.startswith("_")
