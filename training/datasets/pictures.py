"""Picture files, through Pillow."""

from __future__ import annotations

import itertools
import os
import struct
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow picks a decoder by content. EPS starts Ghostscript, IPTC can wrap an EPS, and it only names the rest.
_NO_DECODER = {"EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
_FIRST_FRAME_IS_ALL = {"MPO", "PSD"}  # the others are previews or layers
_EXIF_ORIENTATION, _SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 274, 254, 258, 262, 339
_TURNS = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
    7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip
_MAX_PIXELS = 178_000_000  # just under Pillow's own limit, which any other library may switch off
# These decoders invent the pixels that a file lacks. The most that a byte can hold: eight JPEG blocks,
# or 1,032 bytes of one-bit pixels.
_MAX_PIXELS_PER_BYTE = {"JPEG": 8 * 64, "PNG": 1032 * 8}


def read_image(
    path: str | os.PathLike[str],
    size: int | tuple[int, int] | None = None,
    mode: Literal["RGB", "L"] = "RGB",
) -> NDArray[np.float32]:
    """An image as float32 (height, width, channels) in [0, 1], upright as a viewer shows it.

    With `size`, an int or (height, width), the image is scaled to cover that size and its centre is cut
    out. `mode` is `"RGB"` (3 channels) or `"L"` (grey, 1 channel). Transparent parts become white. Images
    of over 178 million pixels are refused. Needs Pillow (the `images` extra).
    """
    shape = checked_shape("read_image", size, mode)
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"read_image: there is no file {path}. Give the path of an image.")
    formats = _formats()
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        # Given a name and not a file, Pillow maps a rotated TIFF into memory with the wrong row length.
        with path.open("rb") as file, Image.open(file, formats=formats) as opened:
            _check_claimed_size(opened, path.stat().st_size)
            _require_one_picture(opened)
            if shape:  # a JPEG can be decoded at a fraction of its size, several times faster
                opened.draft(None, (2 * max(shape), 2 * max(shape)))
            image = _flatten(opened, mode)
            if turn := _TURNS.get(_orientation(opened)):
                image = image.transpose(Image.Transpose[turn])
    except UnidentifiedImageError:
        raise ValueError(
            f"read_image: {path} is damaged, or is in no format that Pillow decodes by itself. Convert it to "
            "PNG or JPEG, or remove it."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds, SyntaxError among them
        raise ValueError(f"read_image: cannot read {path}: {error}. Replace or remove the file.") from None
    if shape:
        image = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image, np.float32))
    if image.mode == "F":
        return pixels.repeat(len(mode), axis=2)
    return pixels / np.float32(255)


def _formats() -> list[str]:
    try:
        from PIL import Image
    except ImportError:
        raise ImportError("Reading images needs Pillow: pip install Pillow") from None
    Image.init()
    return [name for name in Image.ID if name not in _NO_DECODER]


def picture_suffixes() -> set[str]:
    """The endings, such as ".jpe", of the formats that are read. A Pillow plugin adds its own."""
    formats = _formats()
    from PIL import Image

    return {suffix for suffix, name in Image.registered_extensions().items() if name in formats}


def opens_as_picture(path: Path) -> bool:
    """Whether a file's header is that of a picture, whatever its name."""
    from PIL import Image

    if not path.is_file():
        return False
    with path.open("rb") as file:
        try:
            Image.open(file, formats=_formats())
        except Exception as error:  # a text can begin as a picture does, and then fail in any way
            return isinstance(error, Image.DecompressionBombError)
    return True


def checked_shape(caller: str, size: int | tuple[int, int] | None, mode: str) -> tuple[int, int] | None:
    if mode not in ("RGB", "L"):
        raise ValueError(f'{caller}: mode is {mode!r}; it can be "RGB" or "L" (grey).')
    if size is None:
        return None
    sides = np.asarray(size)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(f"{caller}: size is {size!r}; give a positive int or (height, width).")
    return int(sides.flat[0]), int(sides.flat[-1])


def _check_claimed_size(image: Image, file_bytes: int) -> None:
    pixels, claim = image.width * image.height, f"its header claims {image.width} x {image.height} pixels"
    if pixels > _MAX_PIXELS:
        raise ValueError(f"{claim}, over the limit of {_MAX_PIXELS:,}")
    if pixels > file_bytes * _MAX_PIXELS_PER_BYTE.get(image.format or "", _MAX_PIXELS):
        raise ValueError(f"{claim}, more than its {file_bytes:,} bytes can hold")


def _require_one_picture(image: Any) -> None:
    from PIL import ImageSequence

    if not getattr(image, "is_animated", False) or image.format in _FIRST_FRAME_IS_ALL:
        return
    others = itertools.islice(ImageSequence.Iterator(image), 1, None)
    if image.format != "TIFF" or not all(page.tag_v2.get(_SUBFILE_TYPE, 0) & 1 for page in others):  # type: ignore[attr-defined]
        raise ValueError(f"it is a {image.format} of several pages or frames; save each as a file of its own")
    image.seek(0)  # the others are thumbnails


def _orientation(loaded: Image) -> int:
    """`ImageOps.exif_transpose` also writes the tags back, which fails if any has the wrong type."""
    try:
        value = loaded.getexif().get(_EXIF_ORIENTATION, 1)
        return ord(value) if isinstance(value, bytes) else int(value)
    except (SyntaxError, TypeError, ValueError, struct.error):  # viewers then show it as it is stored
        return 1


def _flatten(image: Image, mode: str) -> Image:
    """The image without transparency, in `mode`; or for deep grey images in mode F, scaled to [0, 1]."""
    from PIL import Image

    tags = getattr(image, "tag_v2", {})
    if 2 in tags.get(_SAMPLE_FORMAT, ()):
        raise ValueError("it is a TIFF of signed integers, which do not say what is black and what is white")
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's convert would clip these at 255
        top, values = _white(image, tags), np.array(image, np.float32)
        if not 0 <= values.min() <= values.max() <= top:
            raise ValueError(f"its values span {values.min()} to {values.max()}, outside 0 to {top}")
        values[values == image.info.get("transparency", top)] = top
        return Image.fromarray(values / np.float32(top))
    if image.has_transparency_data:  # convert would expose the arbitrary colours under clear pixels
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return (image.convert("RGB") if image.mode == "LAB" else image).convert(mode)


def _white(image: Image, tags: Any) -> int:
    """The value of white in a grey image of more than 8 bits."""
    bits: int = tags.get(_BITS, [16])[0]
    if tags.get(_PHOTOMETRIC) == 0:
        raise ValueError(f"it is a {bits}-bit white-is-zero TIFF, which Pillow does not convert")
    if image.mode == "F":
        return 1
    if image.format not in ("TIFF", "PNG", "PPM", "JPEG2000") or bits > 16:
        depth = bits if tags else "more than 8"
        raise ValueError(
            f"it is a {image.format} of integers of {depth} bits, which do not say what is white"
        )
    return (1 << bits) - 1
