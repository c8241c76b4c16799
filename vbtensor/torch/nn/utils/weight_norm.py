"""Weight norm by a hook, whose parameters are `weight_g` and `weight_v`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from ..._core.missing import missing_in
from ..._core.state import run_python_each_time
from ..._tensor import Parameter, Tensor
from ..modules.module import Module
from ._norms import hook_key, lengths, with_lengths

M = TypeVar("M", bound=Module)


class WeightNorm:
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        return with_lengths(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)

    def __call__(self, module: Module, inputs: Any) -> None:
        run_python_each_time("the hook of weight_norm keeps its result in the module")
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    if hook_key(module, WeightNorm, name) is not None:
        raise RuntimeError(f"{name} has a weight_norm already.")
    hook, weight = WeightNorm(name, dim), module._parameters.pop(name)
    module.register_parameter(f"{name}_g", Parameter(lengths(weight.detach(), hook.dim)))
    module.register_parameter(f"{name}_v", Parameter(weight.detach()))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    if (key := hook_key(module, WeightNorm, name)) is None:
        raise ValueError(f"weight_norm of '{name}' not found in {module}")
    weight = module._forward_pre_hooks.pop(key).compute_weight(module)  # type: ignore[attr-defined]
    for suffix in "", "_g", "_v":
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight.detach()))
    return module


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
