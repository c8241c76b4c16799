"""`torch.amp`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...core.context import Mode, context
from .._core import dtypes
from .._core.devices import gpus
from .._core.missing import missing_in, require_default
from .grad_scaler import GradScaler as GradScaler

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)


def autocast(
    device_type: str,
    dtype: dtypes.dtype | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> Mode:
    """It applies only if that is the kind of device which does the work."""
    if (device_type == "cuda") != bool(gpus()):
        return Mode()
    dtype = dtype or get_autocast_dtype(device_type)
    return Mode(autocast=dtype._held if enabled and dtype.itemsize == 2 else None)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return context.autocast is not None and (device_type == "cuda") == bool(gpus())


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    if context.autocast is not None and is_autocast_enabled(device_type):
        return dtypes.SHOWN[context.autocast]
    return dtypes.float16 if device_type == "cuda" else dtypes.bfloat16


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str = "cuda", cast_inputs: Any = None
) -> Any:
    require_default("custom_fwd", cast_inputs=cast_inputs)
    return fwd or (lambda function: function)


custom_bwd = custom_fwd
