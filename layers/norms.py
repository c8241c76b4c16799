"""Norms that treat each sample alone, and so act the same in training and evaluation."""

import vbtensor as vb
from vbtensor.core.keywords import pytorch_keywords
from vbtensor.kernels import layer_norm as kernels
from vbtensor.ops.arguments import Shape, as_array, as_shape
from vbtensor.ops.layer_norm import apply_norm, checked_eps


class LayerNorm(vb.Module):
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axes, which are `normalized_shape`.

    `weight` starts at 1 and `bias` at 0.
    """

    @pytorch_keywords("device", "dtype")
    def __init__(
        self, normalized_shape: Shape, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = as_shape("LayerNorm", [normalized_shape], 1)
        self.eps = checked_eps("LayerNorm", eps)
        self.weight = vb.Parameter(vb.ones(shape)) if elementwise_affine else None
        self.bias = vb.Parameter(vb.zeros(shape)) if elementwise_affine and bias else None

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        return vb.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(vb.Module):
    """x / sqrt(mean(x^2) + eps) * weight, over the last axes, which are `normalized_shape`.

    `weight` starts at 1. `eps` defaults to the machine epsilon of float32, or of float64 in that dtype.
    """

    @pytorch_keywords("device", "dtype")
    def __init__(
        self, normalized_shape: Shape, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = as_shape("RMSNorm", [normalized_shape], 1)
        self.eps = None if eps is None else checked_eps("RMSNorm", eps)
        self.weight = vb.Parameter(vb.ones(shape)) if elementwise_affine else None

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        shape = self.normalized_shape
        return apply_norm("RMSNorm", kernels.rms_norm, shape, x, self.weight, rank=len(shape), eps=self.eps)


class GroupNorm(vb.Module):
    """Normalises each group of neighbouring channels of each sample, on (batch, ..., channels).

    Each channel then has its own `weight`, which starts at 1, and `bias`, which starts at 0.
    """

    @pytorch_keywords("device", "dtype")
    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__()
        self.num_groups, self.num_channels = as_shape("GroupNorm", (num_groups, num_channels), 1)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups.")
        self.eps = checked_eps("GroupNorm", eps)
        self.weight = vb.Parameter(vb.ones(num_channels)) if affine else None
        self.bias = vb.Parameter(vb.zeros(num_channels)) if affine else None

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        if len(shape := as_array(x).shape) < 2:
            raise ValueError(f"GroupNorm: x must be (batch, ..., channels), got {shape}. Write x[None].")
        operands = (self.num_channels,), x, self.weight, self.bias
        return apply_norm("GroupNorm", kernels.group_norm, *operands, groups=self.num_groups, eps=self.eps)
