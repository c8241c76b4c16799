"""Batch normalisation (Ioffe and Szegedy, 2015)."""

import math
from typing import Any

import vbtensor as vb
from vbtensor.core.context import context
from vbtensor.core.dispatch import apply
from vbtensor.core.keywords import pytorch_keywords
from vbtensor.kernels import norm
from vbtensor.ops.arguments import as_array, as_float, cast, working_in
from vbtensor.ops.layer_norm import checked_eps


class BatchNorm(vb.Module):
    """(x - mean) / sqrt(variance + eps) * weight + bias for each channel, on (batch, ..., channels).

    Training uses the batch's own statistics and moves `running_mean` and `running_var` (unbiased) towards
    them by `momentum`. Evaluation uses the running ones. `weight` starts at 1 and `bias` at 0.
    """

    running_mean: vb.Tensor
    running_var: vb.Tensor
    _accumulators = "running_mean", "running_var"

    @pytorch_keywords("track_running_stats", "device", "dtype")
    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        super().__init__()
        if momentum is None or not 0 <= as_float("BatchNorm", "momentum", momentum) <= 1:
            raise ValueError(f"BatchNorm: momentum must be from 0 to 1, got {momentum}.")
        self.num_features, self.eps, self.momentum = num_features, checked_eps("BatchNorm", eps), momentum
        self.weight = vb.Parameter(vb.ones(num_features)) if affine else None
        self.bias = vb.Parameter(vb.zeros(num_features)) if affine else None
        self.register_buffer("running_mean", vb.zeros(num_features))
        self.register_buffer("running_var", vb.ones(num_features))

    def _assign(self, name: str, value: Any) -> None:
        if name == "track_running_stats" and not value:
            raise AttributeError(
                "BatchNorm: setting track_running_stats would do nothing. To keep the running statistics as "
                "they are, write layer.momentum = 0."
            )
        super()._assign(name, value)

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        array = as_array(x, [self.running_mean])
        shape = array.shape
        if len(shape) < 2 or shape[-1] != self.num_features:
            raise ValueError(
                f"BatchNorm: x must be (batch, ..., {self.num_features}), got {shape}. Channels come last; "
                "for NCHW write x.transpose(0, 2, 3, 1)."
            )
        dtype = (self.running_mean if self.weight is None else self.weight).dtype
        if self.weight is None and context.autocast is None and array.dtype in (vb.float16, vb.bfloat16):
            dtype = array.dtype  # the statistics are float32 in a half-precision model too
        (x,) = working_in(dtype, array)
        operands = x, self.running_mean, self.running_var, self.weight, self.bias
        if not self.training:
            return cast(apply(norm.batch_norm, *operands, eps=self.eps), dtype)  # type: ignore[no-any-return]
        if math.prod(shape[:-1]) in (0, 1):
            raise ValueError(
                f"BatchNorm: training needs more than one value per channel, but x is {shape}. Use a larger "
                "batch (drop_last=True), or call model.eval()."
            )
        y, mean, variance = apply(norm.batch_norm_training, *operands, eps=self.eps, momentum=self.momentum)
        with vb.no_grad():
            self.running_mean.copy_(mean.detach())
            self.running_var.copy_(variance.detach())
        return cast(y, dtype)  # type: ignore[no-any-return]
