"""`torchvision.transforms.functional`, on Pillow's images and on tensors."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from ....core.dispatch import apply
from ..._core import dtypes
from ..._core.host import from_host, on_host
from ..._core.missing import missing_in, unsupported
from ..._core.state import wrap
from ..._ops import creation, joining
from ..._tensor import Tensor
from ...nn import functional as F
from ...nn.functional._layout import Sizes, channels_last, each

if TYPE_CHECKING:  # in the source tree it lies beside the package
    from training.augment.colour import turned
else:
    from ....training.augment.colour import turned

    __getattr__ = missing_in(__name__)

Picture = Any  # one of Pillow's images, or a tensor (..., channels, height, width)


class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def _mode(interpolation: Any) -> InterpolationMode:
    """Older programs give Pillow's number for it."""
    return (
        InterpolationMode[Image.Resampling(interpolation).name]
        if isinstance(interpolation, int)
        else interpolation
    )


def _resampling(interpolation: Any) -> Image.Resampling:
    return Image.Resampling[_mode(interpolation).name.removesuffix("_EXACT")]


def _sides(img: Picture) -> tuple[int, int]:
    if not isinstance(img, Tensor | Image.Image):
        raise TypeError(f"img should be a PIL Image or a tensor, got {type(img).__name__}.")
    return img.shape[-2:] if isinstance(img, Tensor) else img.size[::-1]


def get_image_size(img: Picture) -> list[int]:
    return list(_sides(img)[::-1])


def pil_to_tensor(pic: Any) -> Tensor:
    return wrap(from_host(np.ascontiguousarray(np.atleast_3d(np.array(pic)).transpose(2, 0, 1))))


def to_tensor(pic: Any) -> Tensor:
    if not isinstance(pic, np.ndarray | Image.Image):
        raise TypeError(f"pic should be PIL Image or ndarray. Got {type(pic)}")
    pixels = np.atleast_3d(
        np.asarray(pic.convert("L") if getattr(pic, "mode", "") == "1" else pic)  # type: ignore[union-attr]
    ).transpose(2, 0, 1)
    if pixels.dtype == np.uint8:
        return wrap(from_host(np.divide(pixels, 255, dtype=dtypes.defaults.dtype, order="C")))
    return creation.tensor(pixels)


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    pixels = (
        np.atleast_3d(pic)
        if isinstance(pic, np.ndarray)
        else pic.reshape(-1, *pic.shape[-2:]).numpy(force=True).transpose(1, 2, 0)
    )
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (pixels * 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return image if mode in (None, image.mode) else Image.frombytes(str(mode), image.size, image.tobytes())


def convert_image_dtype(image: Tensor, dtype: dtypes.dtype = dtypes.float32) -> Tensor:
    if image.is_floating_point() and dtype == dtypes.uint8:
        return (image * 255.999).byte()
    if image.dtype != dtype and not dtype.is_floating_point:
        raise unsupported(f"convert_image_dtype from {image.dtype} to {dtype}")
    return (
        image.to(dtype)
        if image.is_floating_point() or image.dtype == dtype
        else image.to(dtype) / dtypes.iinfo(image.dtype).max
    )


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point() or tensor.ndim < 3:
        raise TypeError("normalize takes a float tensor of shape (..., C, H, W). Put ToTensor() before it.")
    shift, scale = (np.array(x, tensor._t.dtype).reshape(-1, 1, 1) for x in (mean, std))
    if not scale.all() or max(len(shift), len(scale)) not in (1, tensor.shape[-3]):
        raise ValueError(
            f"normalize: std {std} has a zero, or it or the mean does not fit the shape {list(tensor.shape)}."
        )
    values = on_host(tensor._native())
    result = (tensor - shift) / scale if values is None else wrap(from_host((values - shift) / scale))
    return tensor.copy_(result) if inplace else result


def _as_batch(function: Callable[[Tensor], Tensor], img: Tensor) -> Tensor:
    """`function` of a batch of float images."""
    result = function((img if img.is_floating_point() else img.float()).reshape(-1, *img.shape[-3:]))
    result = (
        result
        if img.is_floating_point()
        else result.round().clamp(0, dtypes.iinfo(img.dtype).max).to(img.dtype)
    )
    return result.reshape(*img.shape[:-2], *result.shape[-2:])


def resize(
    img: Picture,
    size: Sizes,
    interpolation: Any = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    sides, wanted = _sides(img), each(size, 1)
    if len(wanted) == 1:
        short, long = wanted[0], int(wanted[0] * max(sides) / min(sides))
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
        wanted = (long, short) if sides[1] <= sides[0] else (short, long)
    if tuple(sides) == wanted:
        return img
    if not isinstance(img, Tensor):
        return img.resize(wanted[::-1], _resampling(interpolation))
    mode = _mode(interpolation).value
    return _as_batch(
        lambda x: F.interpolate(x, wanted, mode=mode, antialias=bool(antialias) and mode.startswith("bi")),
        img,
    )


def pad(img: Picture, padding: Sizes, fill: Any = 0, padding_mode: str = "constant") -> Picture:
    left, top, right, bottom = (each(padding, 2) * 2)[:4]
    if isinstance(img, Tensor):
        if padding_mode == "constant":
            return F.pad(img, (left, right, top, bottom), value=fill)
        rows, columns = (
            np.pad(np.arange(n), pair, padding_mode)  # type: ignore[call-overload]
            for n, pair in zip(_sides(img), [(top, bottom), (left, right)], strict=True)
        )
        return img[..., rows[:, None], columns]
    if padding_mode == "constant":
        return ImageOps.expand(img, (left, top, right, bottom), _colour(img, fill))
    pixels = np.asarray(img)
    return Image.fromarray(
        np.pad(pixels, [(top, bottom), (left, right), (0, 0)][: pixels.ndim], padding_mode)  # type: ignore[call-overload]
    )


def _colour(img: Image.Image, fill: Any) -> Any:
    values = tuple(map(int, each(fill or 0, len(img.getbands()))))
    return values if len(values) > 1 else values[0]


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """What lies outside is black."""
    if not isinstance(img, Tensor):
        return img.crop((left, top, left + width, top + height))
    margins = -left, left + width - img.shape[-1], -top, top + height - img.shape[-2]
    return F.pad(img, margins) if max(margins) > 0 else img[..., top : top + height, left : left + width]


def center_crop(img: Picture, output_size: Sizes) -> Picture:
    wanted = each(output_size, 2)
    starts = (
        round((n - size) / 2) if n >= size else -((size - n) // 2)
        for n, size in zip(_sides(img), wanted, strict=True)
    )
    return crop(img, *starts, *wanted)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Sizes,
    interpolation: Any = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Picture) -> Picture:
    return img.flip(-1) if isinstance(img, Tensor) else ImageOps.mirror(img)


def vflip(img: Picture) -> Picture:
    return img.flip(-2) if isinstance(img, Tensor) else ImageOps.flip(img)


def _sampled(img: Tensor, back: Any, middle: Any, shift: Any, interpolation: Any, fill: Any) -> Tensor:
    """The pixel at p is taken from `middle + back @ (p - middle - shift)`."""
    size = np.array(get_image_size(img))
    places = np.stack(np.meshgrid(*map(np.arange, size)), -1) + 0.5
    grid = 2 * (middle + (places - middle - shift) @ back.T) / size - 1

    def sample(x: Tensor) -> Any:
        return F.grid_sample(x, x.new_tensor(grid).expand(len(x), -1, -1, -1), _mode(interpolation).value)

    def filled(x: Tensor) -> Any:
        inside = sample(x.new_ones(1, 1, *x.shape[2:]))
        return sample(x) * inside + (1 - inside) * x.new_tensor(fill).view(-1, 1, 1)

    return _as_batch(sample if fill is None else filled, img)


def rotate(
    img: Picture,
    angle: float,
    interpolation: Any = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Any = None,
    fill: Any = None,
) -> Picture:
    if isinstance(img, Tensor):
        if expand:
            raise unsupported("rotate of a tensor with expand=True", "Apply it before ToTensor().")
        return affine(img, -angle, (0, 0), 1, 0, interpolation, fill, center)
    return img.rotate(angle, _resampling(interpolation), expand, center, fillcolor=_colour(img, fill))


def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Any,
    interpolation: Any = InterpolationMode.NEAREST,
    fill: Any = None,
    center: Any = None,
) -> Picture:
    turn, (across, down) = math.radians(angle), np.tan(np.radians([*np.ravel(shear), 0][:2]))
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    back = np.linalg.inv(scale * rotation @ [[1, 0], [-down, 1]] @ [[1, -across], [0, 1]])
    middle = np.array(get_image_size(img)) / 2 if center is None else np.array(center)
    if isinstance(img, Tensor):
        return _sampled(img, back, middle, translate, interpolation, fill)
    matrix = np.column_stack([back, middle - back @ (middle + translate)])
    return img.transform(
        img.size,
        Image.Transform.AFFINE,
        matrix.ravel().tolist(),
        _resampling(interpolation),
        fillcolor=_colour(img, fill),
    )


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    if not isinstance(img, Tensor):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if img.shape[-3] == 1:
        return img.clone()  # as in torchvision, whatever is asked for
    red, green, blue = img.split(1, -3)
    return joining.cat(
        [(0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)] * num_output_channels, -3
    )


to_grayscale = rgb_to_grayscale


def _blended(img: Tensor, other: Any, factor: float) -> Tensor:
    return (factor * img + (1 - factor) * other).clamp(0, 1 if img.is_floating_point() else 255).to(img.dtype)  # type: ignore[no-any-return]


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    return (
        _blended(img, 0, brightness_factor)
        if isinstance(img, Tensor)
        else ImageEnhance.Brightness(img).enhance(brightness_factor)
    )


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    if isinstance(img, Tensor):
        return _blended(img, (rgb_to_grayscale(img) * 1.0).mean((-3, -2, -1), True), contrast_factor)
    return ImageEnhance.Contrast(img).enhance(contrast_factor)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    if isinstance(img, Tensor):
        return _blended(img, rgb_to_grayscale(img), saturation_factor)
    return ImageEnhance.Color(img).enhance(saturation_factor)


def _turned(img: Tensor, turns: float) -> Tensor:
    pixels = img.reshape(-1, *img.shape[-3:])._in(order := channels_last(4))
    return wrap(apply(turned, pixels, float(turns)), order).reshape(img.shape)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    if isinstance(img, Tensor):
        if img.shape[-3] == 1:
            return img
        return convert_image_dtype(
            _turned(convert_image_dtype(img) if img.dtype == dtypes.uint8 else img, hue_factor), img.dtype
        )
    if len(img.getbands()) == 1:
        return img
    hue, *others = img.convert("HSV").split()
    return Image.merge(
        "HSV", [hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)]), *others]
    ).convert(img.mode)


def gaussian_blur(img: Picture, kernel_size: Sizes, sigma: Any = None) -> Picture:
    if not isinstance(img, Tensor):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = each(kernel_size, 2)
    sigmas = [0.15 * size + 0.35 for size in sizes] if sigma is None else each(sigma, 2)
    across, down = (
        np.exp(-(((np.arange(n) - n // 2) / s) ** 2) / 2) for n, s in zip(sizes, sigmas, strict=True)
    )
    window = np.tile(np.outer(down, across) / (down.sum() * across.sum()), (img.shape[-3], 1, 1, 1))
    margins = [sizes[0] // 2] * 2 + [sizes[1] // 2] * 2
    return _as_batch(
        lambda x: F.conv2d(F.pad(x, margins, "reflect"), x.new_tensor(window), groups=len(window)), img
    )


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v
    return img
