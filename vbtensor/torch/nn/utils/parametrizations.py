"""Weight norm and spectral norm as parametrizations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from ..._core.calls import axis_of
from ..._core.missing import missing_in
from ..._tensor import Tensor
from .. import functional as F
from ..modules.module import Module
from ._norms import as_matrix, iterate, lengths, output_dim, random_vectors, require_iterations, with_lengths
from .parametrize import register_parametrization

M = TypeVar("M", bound=Module)


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_lengths(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """It also loads what the older `nn.utils.weight_norm` saved."""

    def rename(module: Module, saved: dict[str, Any], prefix: str, *_: Any) -> None:
        keys = f"{prefix}{name}_g", f"{prefix}{name}_v"
        for index, key in enumerate(keys if saved.keys() >= {*keys} else ()):
            saved[f"{prefix}parametrizations.{name}.original{index}"] = saved.pop(key)

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(rename)
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        self.dim, self.eps = axis_of(dim, weight.ndim), eps
        self.n_power_iterations = require_iterations(n_power_iterations)
        if weight.ndim > 1:
            u, v = random_vectors(matrix := as_matrix(weight, self.dim), eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)
            iterate(matrix, u, v, 15, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / self._u.conj().dot(matrix @ self._v)  # type: ignore[no-any-return]

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {name!r}.")
    norm = _SpectralNorm(weight, n_power_iterations, output_dim(module, dim), eps)
    return register_parametrization(module, name, norm)


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
