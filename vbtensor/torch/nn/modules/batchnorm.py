"""Batch normalisation."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._core.devices import DeviceLike
from ..._ops import creation
from ..._tensor import Tensor
from .. import functional as F, init
from ..parameter import new_parameter
from .module import Module

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm",
]  # fmt: skip


class Affine(Module):
    """A norm's optional scale and shift."""

    def _make_affine(
        self, shape: tuple[int, ...], scales: bool, shifts: bool, device: DeviceLike, dtype: Any
    ) -> None:
        self.register_parameter("weight", new_parameter(shape, device, dtype, value=1) if scales else None)
        self.register_parameter("bias", new_parameter(shape, device, dtype) if scales and shifts else None)

    def reset_parameters(self) -> None:
        for name, value in ("weight", 1), ("bias", 0):
            if (parameter := getattr(self, name, None)) is not None:
                init.constant_(parameter, value)


class _NormBase(Affine):
    _version = 2
    _input_ranks: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._make_affine((num_features,), affine, bias, device, dtype)
        for name, start in {
            "running_mean": creation.zeros(num_features, device=device, dtype=dtype),
            "running_var": creation.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": creation.tensor(0, device=device),
        }.items():
            self.register_buffer(name, start if track_running_stats else None)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._input_ranks:
            raise ValueError(
                f"expected {' or '.join(f'{rank}D' for rank in self._input_ranks)} input (got "
                f"{input.ndim}D input)"
            )

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any
    ) -> None:
        if local_metadata.get("version", 1) < 2 and self.track_running_stats:  # older files have no count
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

    def extra_repr(self) -> str:
        names = "eps", "momentum", "affine", "track_running_stats"
        return ", ".join([str(self.num_features), *(f"{name}={getattr(self, name)}" for name in names)])


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        momentum, running = self.momentum, (self.running_mean, self.running_var)
        if self.training and not self.track_running_stats:
            running = None, None
        elif self.training and self.num_batches_tracked is not None:
            count = self.num_batches_tracked.add_(1)
            momentum = 1 / float(count) if momentum is None else momentum
        uses_batch = self.training or running[0] is None
        return F.batch_norm(input, *running, self.weight, self.bias, uses_batch, momentum or 0.0, self.eps)


class BatchNorm1d(_BatchNorm):
    _input_ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    _input_ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _input_ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """There is one process, so this is a plain batch norm."""

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        return module
