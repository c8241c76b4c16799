"""Layers that take the size of their input from the first call, or from a `state_dict`."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._core.missing import unsupported
from ..._core.state import run_python_each_time
from . import batchnorm, conv, linear
from .module import Module

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyLinear",
]


class _Lazy(Module):
    """A layer for 0 inputs, which its first input makes an ordinary one with the same parameters."""

    _input_axis: ClassVar[int]  # of the input's features or channels

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]
        self._lazy_arguments = args, kwargs

    def _take_size(self, size: int) -> None:
        run_python_each_time("it calls a lazy layer for the first time")
        kind, (args, kwargs) = (
            next(x for x in type(self).__mro__ if not issubclass(x, _Lazy)),
            vars(self).pop("_lazy_arguments"),
        )
        full = kind(size, *args, **kwargs)  # type: ignore[call-arg]
        for name, x in (self._parameters | self._buffers).items():
            if x is not None:
                x.data = getattr(full, name).detach().to(x)
        vars(self).update(
            {name: size for name in ("in_features", "in_channels", "num_features") if name in vars(full)}
        )
        self.__class__ = kind  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise unsupported("subclasses of lazy layers")
        super().__init_subclass__()

    def __call__(self, input: Any) -> Any:
        self._take_size(input.shape[self._input_axis])
        return self(input)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if (given := state_dict.get(f"{prefix}weight", state_dict.get(f"{prefix}running_mean"))) is None:
            return super()._load_from_state_dict(state_dict, prefix, *args)
        by_row = given.ndim == 1 or getattr(self, "transposed", False)
        self._take_size(len(given) if by_row else given.shape[1] * getattr(self, "groups", 1))
        return self._load_from_state_dict(state_dict, prefix, *args)


class LazyLinear(_Lazy, linear.Linear):
    _input_axis = -1


class LazyConv1d(_Lazy, conv.Conv1d):
    _input_axis = -2


class LazyConvTranspose1d(_Lazy, conv.ConvTranspose1d):
    _input_axis = -2


class LazyBatchNorm1d(_Lazy, batchnorm.BatchNorm1d):
    _input_axis = 1


class LazyConv2d(_Lazy, conv.Conv2d):
    _input_axis = -3


class LazyConvTranspose2d(_Lazy, conv.ConvTranspose2d):
    _input_axis = -3


class LazyBatchNorm2d(_Lazy, batchnorm.BatchNorm2d):
    _input_axis = 1


class LazyConv3d(_Lazy, conv.Conv3d):
    _input_axis = -4


class LazyConvTranspose3d(_Lazy, conv.ConvTranspose3d):
    _input_axis = -4


class LazyBatchNorm3d(_Lazy, batchnorm.BatchNorm3d):
    _input_axis = 1
