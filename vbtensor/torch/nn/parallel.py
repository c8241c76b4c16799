"""`torch.nn.parallel`. The library spreads a whole step over devices instead: see `vb.jit(devices=)`."""

from __future__ import annotations

from typing import Any

from .._core.devices import gpus
from .._core.missing import SEVERAL_DEVICES, unsupported
from .modules.module import Module


def _require_one(device_ids: Any) -> None:
    if len(gpus() if device_ids is None else device_ids) > 1 and gpus():
        raise unsupported("DataParallel on several GPUs", SEVERAL_DEVICES)


class DataParallel(Module):
    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        _require_one(device_ids)
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def data_parallel(module: Module, inputs: Any, device_ids: Any = None) -> Any:
    return DataParallel(module, device_ids)(*inputs if isinstance(inputs, tuple) else [inputs])


class DistributedDataParallel(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise unsupported("DistributedDataParallel", SEVERAL_DEVICES)
