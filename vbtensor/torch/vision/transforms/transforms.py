"""Transforms as objects. Those that are random draw from the generator that `torch.manual_seed` seeds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core import dtypes
from ..._ops.random import _on_host
from ..._tensor import Tensor
from ...nn.functional._layout import Sizes, each
from ...nn.modules._settings import Settings
from ...nn.modules.module import Module
from . import functional as F
from .functional import InterpolationMode, Picture, _sides

__all__ = [
    "CenterCrop", "ColorJitter", "Compose", "ConvertImageDtype", "GaussianBlur", "Grayscale", "Lambda",
    "Normalize", "PILToTensor", "Pad", "RandomAffine", "RandomApply", "RandomChoice", "RandomCrop",
    "RandomErasing", "RandomGrayscale", "RandomHorizontalFlip", "RandomResizedCrop", "RandomRotation",
    "RandomVerticalFlip", "Resize", "ToPILImage", "ToTensor",
]  # fmt: skip

_Range = tuple[float, float]


class Compose:
    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img

    def __repr__(self) -> str:
        return "".join([f"{type(self).__name__}(", *(f"\n    {each}" for each in self.transforms), "\n)"])


class Lambda:
    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)


class RandomApply(Module):
    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms, p

    def forward(self, img: Picture) -> Picture:
        return Compose(self.transforms)(img) if _on_host(None).random() < self.p else img


class RandomChoice(Compose):
    def __init__(self, transforms: Sequence[Callable[[Any], Any]], p: Sequence[float] | None = None) -> None:
        self.transforms, self.p = transforms, p

    def __call__(self, img: Any) -> Any:
        shares = None if self.p is None else np.divide(self.p, sum(self.p))
        return self.transforms[_on_host(None).choice(len(self.transforms), p=shares)](img)


class ToTensor(Settings, function=F.to_tensor):
    pass


class PILToTensor(Settings, function=F.pil_to_tensor):
    pass


class ToPILImage(Settings, function=F.to_pil_image):
    mode: str | None = None


class ConvertImageDtype(Settings, function=F.convert_image_dtype):
    dtype: dtypes.dtype


class Normalize(Settings, function=F.normalize):
    mean: Any
    std: Any
    inplace: bool = False


class Resize(Settings, function=F.resize):
    size: Sizes
    interpolation: Any = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True


class CenterCrop(Settings, function=lambda img, size: F.center_crop(img, size)):
    size: Sizes


class Pad(Settings, function=F.pad):
    padding: Sizes
    fill: Any = 0
    padding_mode: str = "constant"


class Grayscale(Settings, function=F.rgb_to_grayscale):
    num_output_channels: int = 1


def _sometimes(function: Callable[[Picture], Picture]) -> Callable[..., Picture]:
    return lambda img, p: function(img) if _on_host(None).random() < p else img


def _grey(img: Picture) -> Picture:
    return F.rgb_to_grayscale(img, img.shape[-3] if isinstance(img, Tensor) else len(img.getbands()))


class RandomHorizontalFlip(Settings, function=_sometimes(F.hflip)):
    p: float = 0.5


class RandomVerticalFlip(Settings, function=_sometimes(F.vflip)):
    p: float = 0.5


class RandomGrayscale(Settings, function=_sometimes(_grey)):
    p: float = 0.1


def _somewhere(img: Picture, output_size: Sequence[int]) -> tuple[int, ...]:
    """The top, left, height and width of a part of that size."""
    room = np.subtract(_sides(img), output_size)
    if room.min() < 0:
        raise ValueError(
            f"Required crop size {tuple(output_size)} is larger than input image size {tuple(_sides(img))}"
        )
    return *_on_host(None).integers(room + 1).tolist(), *output_size


def _random_crop(
    img: Picture, size: Sizes, padding: Sizes | None, pad_if_needed: bool, fill: Any, padding_mode: str
) -> Picture:
    img = img if padding is None else F.pad(img, padding, fill, padding_mode)
    if pad_if_needed:
        img = F.pad(img, np.subtract(each(size, 2), _sides(img)).clip(0)[::-1].tolist(), fill, padding_mode)
    return F.crop(img, *_somewhere(img, each(size, 2)))


class RandomCrop(Settings, function=_random_crop):
    size: Sizes
    padding: Sizes | None = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    get_params = staticmethod(_somewhere)


def _random_sides(img: Picture, scale: _Range, ratio: _Range, margin: int) -> tuple[int, int] | None:
    """Two sides with that share of the area and ratio of second to first, if ten tries find some."""
    (height, width), draws = _sides(img), _on_host(None)
    for _ in range(10):
        area, shape = height * width * draws.uniform(*scale), math.exp(draws.uniform(*np.log(ratio)))
        sides = round(math.sqrt(area / shape)), round(math.sqrt(area * shape))
        if 0 < sides[0] <= height - margin and 0 < sides[1] <= width - margin:
            return sides
    return None


def _random_part(img: Picture, scale: _Range, ratio: _Range) -> tuple[int, ...]:
    if sides := _random_sides(img, scale, ratio, 0):
        return _somewhere(img, sides)
    height, width = _sides(img)
    sides = min(height, round(width / min(ratio))), min(width, round(height * max(ratio)))
    return (height - sides[0]) // 2, (width - sides[1]) // 2, *sides


def _random_resized_crop(img: Picture, size: Sizes, scale: _Range, ratio: _Range, **options: Any) -> Picture:
    return F.resize(F.crop(img, *_random_part(img, scale, ratio)), each(size, 2), **options)


class RandomResizedCrop(Settings, function=_random_resized_crop):
    size: Sizes
    scale: _Range = (0.08, 1.0)
    ratio: _Range = (3 / 4, 4 / 3)
    interpolation: Any = InterpolationMode.BILINEAR
    antialias: bool | None = True

    get_params = staticmethod(_random_part)


def _random_erase(img: Tensor, p: float, scale: _Range, ratio: _Range, value: Any, inplace: bool) -> Tensor:
    draws = _on_host(None)
    if draws.random() >= p or not (sides := _random_sides(img, scale, (1 / ratio[1], 1 / ratio[0]), 1)):
        return img
    filling = (
        draws.standard_normal((img.shape[-3], *sides)) if value == "random" else np.reshape(value, (-1, 1, 1))
    )
    return F.erase(img, *_somewhere(img, sides), filling, inplace)  # type: ignore[call-arg, arg-type]


class RandomErasing(Settings, function=_random_erase):
    p: float = 0.5
    scale: _Range = (0.02, 0.33)
    ratio: _Range = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False


def _within(spread: Any, centre: float = 0, least: float = -math.inf) -> float:
    """A draw from a range, or from that far round the centre."""
    bounds = spread if isinstance(spread, Sequence) else (max(centre - spread, least), centre + spread)
    return float(_on_host(None).uniform(*bounds))


class RandomRotation(
    Settings, function=lambda img, degrees, **options: F.rotate(img, _within(degrees), **options)
):
    degrees: Any
    interpolation: Any = InterpolationMode.NEAREST
    expand: bool = False
    center: Any = None
    fill: Any = 0


def _random_affine(
    img: Picture, degrees: Any, translate: Any, scale: Any, shear: Any, **options: Any
) -> Picture:
    shift = [
        round(_within(share * side))
        for share, side in zip(translate or (0, 0), _sides(img)[::-1], strict=True)
    ]
    slants = (shear[:2], shear[2:] or 0) if isinstance(shear, Sequence) else (shear or 0, 0)
    return F.affine(
        img, _within(degrees), shift, _within(scale or 0, 1), list(map(_within, slants)), **options
    )


class RandomAffine(Settings, function=_random_affine):
    degrees: Any
    translate: _Range | None = None
    scale: _Range | None = None
    shear: Any = None
    interpolation: Any = InterpolationMode.NEAREST
    fill: Any = 0
    center: Any = None


def _jitter(img: Picture, **spreads: Any) -> Picture:
    for name in _on_host(None).permutation([name for name, spread in spreads.items() if spread]):
        factor = _within(spreads[name]) if name == "hue" else _within(spreads[name], 1, 0)
        img = getattr(F, f"adjust_{name}")(img, factor)
    return img


class ColorJitter(Settings, function=_jitter):
    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0


class GaussianBlur(
    Settings,
    function=lambda img, kernel_size, sigma: F.gaussian_blur(img, kernel_size, _within(each(sigma, 2))),
):
    kernel_size: Sizes
    sigma: Any = (0.1, 2.0)
