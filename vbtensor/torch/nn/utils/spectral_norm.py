"""Spectral norm by a hook, whose state is `weight_orig`, `weight_u` and `weight_v`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from ..._core.missing import missing_in
from ..._core.state import run_python_each_time
from ..._tensor import Parameter, Tensor
from ..modules.module import Module
from ._norms import as_matrix, hook_key, iterate, output_dim, random_vectors, require_iterations

M = TypeVar("M", bound=Module)
_SUFFIXES = "_orig", "_u", "_v"


class SpectralNorm:
    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        self.name, self.dim, self.eps = name, dim, eps
        self.n_power_iterations = require_iterations(n_power_iterations)

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        weight, u, v = (getattr(module, self.name + suffix) for suffix in _SUFFIXES)
        matrix = as_matrix(weight, self.dim)
        if do_power_iteration:
            iterate(matrix.T, v, u, self.n_power_iterations, self.eps)
        return weight / u.dot(matrix @ v)  # type: ignore[no-any-return]

    def __call__(self, module: Module, inputs: Any) -> None:
        run_python_each_time("the hook of spectral_norm keeps its result in the module")
        setattr(module, self.name, self.compute_weight(module, module.training))


class SpectralNormStateDictHook:
    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, state_dict: Any, prefix: str, local_metadata: dict[str, Any]) -> None:
        local_metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = 1


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    if hook_key(module, SpectralNorm, name) is not None:
        raise RuntimeError(f"{name} has a spectral_norm already.")
    if (weight := module._parameters[name]) is None:
        raise ValueError(f"spectral_norm: {name} is None.")
    hook = SpectralNorm(name, n_power_iterations, output_dim(module, dim), eps)
    u, v = random_vectors(as_matrix(weight, hook.dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, name, weight.data)  # so that an initialiser which is applied later reaches the parameter
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    module.register_forward_pre_hook(hook)
    module.register_state_dict_post_hook(SpectralNormStateDictHook(hook))
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    if (key := hook_key(module, SpectralNorm, name)) is None:
        raise ValueError(f"spectral_norm of '{name}' not found in {module}")
    hook: Any = module._forward_pre_hooks.pop(key)
    weight = hook.compute_weight(module, False).detach()
    for suffix in ("", *_SUFFIXES):
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    for key in [key for key, other in module._state_dict_hooks.items() if getattr(other, "fn", None) is hook]:
        del module._state_dict_hooks[key]
    return module


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
