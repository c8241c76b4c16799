"""Limiting gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import vbtensor as vb

from ..._core.calls import native
from ..._core.gradients import several
from ..._core.state import wrap
from ..._ops import creation, joining
from ..._tensor import Tensor

if TYPE_CHECKING:  # in the source tree it lies beside the package
    from training.optim.clipping import clip_grad_norm_ as clip_held
else:
    from ....training.optim.clipping import clip_grad_norm_ as clip_held


@vb.no_grad
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    norms = [x.norm(float(norm_type)) for x in several(tensors)]
    total = joining.stack(norms).norm(float(norm_type)) if norms else creation.tensor(0.0)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"The total norm of order {norm_type} for gradients is non-finite, so it cannot be clipped."
        )
    return total


@vb.no_grad
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    factor = (max_norm / (total_norm + 1e-6)).clamp(max=1.0)
    for parameter in several(parameters):
        if parameter.grad is not None:
            parameter.grad.mul_(factor)


@vb.no_grad
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    having = [(x, gradient) for x in several(parameters) if (gradient := x.grad) is not None]
    if (
        having
        and len({id(x) for x, gradient in having if gradient._link is None}) == len(having)
        and max_norm >= 0
    ):
        return wrap(
            clip_held([x._t for x, _ in having], native(max_norm), float(norm_type), error_if_nonfinite)
        )
    total = get_total_norm([gradient for _, gradient in having], norm_type, error_if_nonfinite)
    clip_grads_with_norm_([x for x, _ in having], max_norm, total)
    return total


@vb.no_grad
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    for parameter in several(parameters):
        if parameter.grad is not None:
            parameter.grad.clamp_(-float(clip_value), float(clip_value))


clip_grad_norm = clip_grad_norm_
