"""What the two forms of weight norm and of spectral norm share: by a hook, and by a parametrization."""

from __future__ import annotations

from typing import Any

import vbtensor as vb

from ..._core.calls import axis_of
from ..._tensor import Tensor
from .. import functional as F
from ..modules.conv import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ..modules.module import Module


def hook_key(module: Module, kind: type[Any], name: str) -> int | None:
    """That of the module's hook of this kind for the tensor of this name."""
    hooks = module._forward_pre_hooks.items()
    return next((key for key, hook in hooks if isinstance(hook, kind) and hook.name == name), None)


def lengths(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`. With -1 it is that of the whole."""
    if dim == -1:
        return weight.norm()
    others = [axis for axis in range(weight.ndim) if axis != axis_of(dim, weight.ndim)]
    return weight.norm(2, others, keepdim=True) if others else weight.abs()


def with_lengths(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / lengths(direction, dim))


def output_dim(module: Module, dim: int | None) -> int:
    return (
        int(isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d)) if dim is None else dim
    )


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def require_iterations(count: int) -> int:
    if count <= 0:
        raise ValueError(f"n_power_iterations must be positive, got {count}.")
    return count


@vb.no_grad
def random_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@vb.no_grad
def iterate(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """The power method, in place. It starts from `right`."""
    for _ in range(count):
        left.copy_(F.normalize(matrix @ right, dim=0, eps=eps))
        right.copy_(F.normalize(left @ matrix.conj(), dim=0, eps=eps))
