"""Image files, and folders of them with one subfolder for each class."""

from __future__ import annotations

import operator
import os
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow picks a decoder by content, and some of its others start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_SUFFIXES = {"jpg", "jpeg", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "ppm", "pgm", "pbm", "avif"}
_UNREADABLE_SUFFIXES = {"heic", "heif", "jxl", "jp2", "svg", "psd", "dng", "cr2", "nef", "arw", "dcm"}
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}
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
    shape = _checked_shape("read_image", size, mode)
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"read_image: there is no file {path}. Give the path of an image.")
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise ImportError("read_image needs Pillow: pip install Pillow") from None
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        # Given a name and not a file, Pillow maps a rotated TIFF into memory with the wrong row length.
        with path.open("rb") as file, Image.open(file, formats=formats) as opened:
            _check_claimed_size(opened, path.stat().st_size)
            if shape:  # a JPEG can be decoded at a fraction of its size, several times faster
                opened.draft(None, (2 * max(shape), 2 * max(shape)))
            image = _flatten(ImageOps.exif_transpose(opened) or opened, mode)
    except UnidentifiedImageError:
        raise ValueError(
            f"read_image: {path} is damaged, or is none of {', '.join(formats)}. Replace or remove the file."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds, SyntaxError among them
        raise ValueError(f"read_image: cannot read {path}: {error}. Replace or remove the file.") from None
    if shape:
        image = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image, np.float32))
    if image.mode == "F":
        return pixels.repeat(len(mode), axis=2)
    return pixels / np.float32(255)


def _checked_shape(caller: str, size: int | tuple[int, int] | None, mode: str) -> tuple[int, int] | None:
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


def _flatten(image: Image, mode: str) -> Image:
    """The image without transparency, in `mode`; or for deep grey images in mode F, scaled to [0, 1]."""
    from PIL import Image

    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's convert would clip these at 255
        top = 1 if image.mode == "F" else 65535
        values = np.asarray(image, np.float32)
        if not 0 <= values.min() <= values.max() <= top:
            raise ValueError(f"its values span {values.min()} to {values.max()}, outside 0 to {top}")
        return Image.fromarray(values / np.float32(top))
    if image.has_transparency_data:  # convert would expose the arbitrary colours under clear pixels
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


@dataclass(frozen=True)
class ImageFolder:
    """What `image_folder` returns: a data set of `(image, label)` that reads each file when asked.

    `classes[label]` is the name of a label; `paths` and `labels` have one entry for each image.
    """

    classes: list[str]
    paths: list[Path] = field(repr=False)
    labels: list[int] = field(repr=False)
    size: tuple[int, int] | None
    mode: Literal["RGB", "L"]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[NDArray[np.float32], int]:
        return read_image(self.paths[operator.index(index)], self.size, self.mode), self.labels[index]


def image_folder(
    root: str | os.PathLike[str],
    size: int | tuple[int, int] | None = 224,
    mode: Literal["RGB", "L"] = "RGB",
    classes: Sequence[str] | None = None,
) -> ImageFolder:
    """The images under `root`, labelled by the name of their subfolder, for a `DataLoader`.

    Classes are numbered in sorted order. Pass `classes=train.classes` for a validation folder, so that its
    labels agree even if it lacks a class. `size` and `mode` are those of `read_image`. Hidden files and
    files that are not images are passed over.
    """
    shape, root = _checked_shape("image_folder", size, mode), Path(root).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(
            f"image_folder: there is no folder {root}. Give one with a subfolder per class."
        )
    entries = _visible(root)
    folders = {_composed(entry.name): entry for entry in entries if entry.is_dir()}
    names = sorted(folders) if classes is None else [_composed(name) for name in classes]
    if not folders:
        raise ValueError(
            f"image_folder: {root} has no subfolders. Put each class's images in one of its own."
        )
    if classes is None and {name.lower() for name in names} <= _SPLIT_NAMES:
        raise ValueError(
            f"image_folder: the subfolders of {root}, {names}, look like splits and not classes. Give one of "
            f"them, such as {folders[names[0]]}, or confirm with classes={names}."
        )
    if unknown := sorted(folders.keys() - set(names)):
        raise ValueError(f"image_folder: {root} has subfolders {unknown} that are not in classes={names}.")

    paths: list[Path] = []
    labels: list[int] = []
    left_out = [path for path in entries if path.is_file() and _suffix(path) in _SUFFIXES]
    for name, folder in folders.items():
        files = _files_under(folder)
        images = [path for path in files if _suffix(path) in _SUFFIXES]
        if not images and classes is None:
            raise ValueError(
                f"image_folder: {folder} holds no images ({', '.join(sorted(_SUFFIXES))}). Add some, or "
                "remove the folder."
            )
        left_out += [path for path in files if _suffix(path) in _UNREADABLE_SUFFIXES]
        paths += images
        labels += [names.index(name)] * len(images)
    if left_out:
        warnings.warn(
            f"image_folder: left out {len(left_out)} images that are in no class folder or in a format that "
            f"cannot be read, such as {left_out[0]}. Move them, or convert them to JPEG or PNG.",
            stacklevel=2,
        )
    return ImageFolder(names, paths, labels, shape, mode)


def _visible(folder: Path) -> list[Path]:
    litter = (".", "__MACOSX", "__pycache__", "@eaDir")
    return sorted(path for path in folder.iterdir() if not path.name.startswith(litter))


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    if folder.resolve() in above:  # a link back to a folder that is being walked
        return []
    above = (*above, folder.resolve())
    return [
        path
        for entry in _visible(folder)
        for path in (_files_under(entry, above) if entry.is_dir() else [entry])
    ]


def _suffix(path: Path) -> str:
    return path.suffix[1:].lower()


def _composed(name: str) -> str:
    """macOS spells an accent as a separate character, which would make "é" two different classes."""
    return unicodedata.normalize("NFC", name)
