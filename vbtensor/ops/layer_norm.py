"""Layer normalisation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.context import context
from ..core.dispatch import TensorLike, apply
from ..core.dtypes import float32, float64
from ..kernels import layer_norm as kernels
from .arguments import Shape, as_array, as_float, as_shape, cast, float_or_default, working_in

if TYPE_CHECKING:
    from ..tensors import Tensor


def layer_norm(
    x: TensorLike,
    normalized_shape: Shape,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias over the last axes, which are `normalized_shape`."""
    shape = as_shape("layer_norm", [normalized_shape], 1)
    eps = checked_eps("layer_norm", eps)
    return apply_norm("layer_norm", kernels.layer_norm, shape, x, weight, bias, rank=len(shape), eps=eps)


def checked_eps(name: str, eps: float) -> float:
    if not (eps := as_float(name, "eps", eps)) >= 0:
        raise ValueError(f"{name}: eps must not be negative, got {eps}.")
    return eps


def apply_norm(
    name: str, kernel: Callable[..., Any], shape: tuple[int, ...], x: TensorLike, *affine: Any, **options: Any
) -> Tensor:
    """The kernel's result for x, which must end in `shape`, and its weight and bias, in their dtype."""
    array, affine = as_array(x, affine), tuple(None if a is None else as_array(a, [x]) for a in affine)
    if not shape or array.shape[-len(shape) :] != shape:
        raise ValueError(
            f"{name}: x is {array.shape}, but must end in {shape}. Features and channels come last; for NCHW "
            "write x.transpose(0, 2, 3, 1)."
        )
    given = [a for a in affine if a is not None]
    if any(a.shape != shape for a in given):
        raise ValueError(f"{name}: weight and bias must be {shape}, got {[a.shape for a in given]}.")
    dtype = float_or_default((given or [array])[0].dtype)
    dtype = float32 if context.autocast is not None and dtype != float64 else dtype
    return cast(apply(kernel, *working_in(dtype, array, *affine), **options), dtype)  # type: ignore[no-any-return]
