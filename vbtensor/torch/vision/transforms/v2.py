"""`torchvision.transforms.v2`, for one image at a time."""

from typing import TYPE_CHECKING, Any

from ..._core import dtypes
from ..._core.missing import missing_in
from ..._tensor import Tensor
from ...nn.modules._settings import Settings
from . import functional as functional
from .functional import InterpolationMode as InterpolationMode
from .transforms import *  # noqa: F403

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)


class ToImage(
    Settings, function=lambda img: img if isinstance(img, Tensor) else functional.pil_to_tensor(img)
):
    pass


def _to_dtype(img: Tensor, dtype: dtypes.dtype, scale: bool) -> Any:
    return functional.convert_image_dtype(img, dtype) if scale else img.to(dtype)


class ToDtype(Settings, function=_to_dtype):
    dtype: dtypes.dtype
    scale: bool = False


def _grey(img: Any, num_output_channels: int) -> Any:
    grey = functional.rgb_to_grayscale(img, num_output_channels)
    if isinstance(grey, Tensor) and grey.shape[-3] != num_output_channels:
        return grey.repeat_interleave(num_output_channels, -3)
    return grey


class Grayscale(Settings, function=_grey):  # type: ignore[no-redef]
    num_output_channels: int = 1
