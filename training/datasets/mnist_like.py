"""MNIST and Fashion-MNIST: four IDX files each, under the same names."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .downloads import download_file
from .folders import data_folder, missing_files
from .idx import read_idx

Split = tuple[NDArray[np.float32], NDArray[np.int32]]

FASHION_MNIST_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_SAMPLE = Path(__file__).parent / "sample"


@dataclass(frozen=True)
class _Source:
    name: str
    url: str
    checksums: tuple[str, ...]  # of _FILES, gzipped
    first_labels: tuple[int, ...]  # of the test set; they tell the two apart, however the files are packed


FASHION_MNIST = _Source(
    "fashion_mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    (
        "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "md5:25c81989df183df01b3e8a0aad5dffbe",
        "md5:bef4ecab320f06d8554ea6380940ec79",
        "md5:bb300cfdad3c16e7a12a480ee83cd310",
    ),
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7),
)
MNIST = _Source(
    "mnist",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    (
        "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "md5:9fb629c4189551a2d022fa330f9573f3",
        "md5:ec29112dd5afa0611ce80d1b7f02629c",
    ),
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9),
)


def fashion_mnist(
    root: str | os.PathLike[str] | None = None,
    download: bool = False,
    fallback: Literal["sample"] | None = None,
) -> tuple[Split, Split]:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf 2017) as `(train, test)`, each `(images, labels)`.

    Images are float32, (N, 28, 28, 1), in [0, 1]; labels are int32 and index `FASHION_MNIST_CLASSES`.
    `root` is the folder of the four IDX files, gzipped or not (by default `~/.cache/vbtensor/fashion_mnist`),
    and `download=True` fetches them into it. With `fallback="sample"`, an empty or missing folder gives the
    small sample that comes with vbtensor, and a line on stderr says so.
    """
    if fallback not in (None, "sample"):
        raise ValueError(f'fashion_mnist: fallback is {fallback!r}; it can be "sample" or None.')
    folder = data_folder(FASHION_MNIST.name, root)
    if fallback is None or download or any(folder.glob("[!.]*")):
        return _load(FASHION_MNIST, folder, download)
    train, test = _load(FASHION_MNIST, _SAMPLE, download=False)
    print(
        f"Using the built-in Fashion-MNIST sample ({len(train[1]):,} training and {len(test[1]):,} test "
        f"images): the full data set is not in {folder}.",
        file=sys.stderr,
    )
    return train, test


def mnist(root: str | os.PathLike[str] | None = None, download: bool = False) -> tuple[Split, Split]:
    """MNIST (LeCun and Cortes) as `(train, test)`, each `(images, labels)`, like `fashion_mnist`."""
    return _load(MNIST, data_folder(MNIST.name, root), download)


def files_of(source: _Source, folder: Path, download: bool) -> list[Path]:
    """The training images and labels, then those for testing."""
    names = [name if (folder / name).is_file() else f"{name}.gz" for name in _FILES]
    for name in missing_files(source.name, folder, names, download):
        download_file(source.url + name, folder / name, source.checksums[names.index(name)])
    return [folder / name for name in names]


def _load(source: _Source, folder: Path, download: bool) -> tuple[Split, Split]:
    def in_unit_range(images: NDArray[np.uint8], labels: NDArray[np.int32]) -> Split:
        return np.divide(images[..., None], 255, dtype=np.float32), labels

    paths = files_of(source, folder, download)
    other = MNIST if source is FASHION_MNIST else FASHION_MNIST
    test = read_split(source, *paths[2:])
    if tuple(test[1][: len(other.first_labels)]) == other.first_labels:
        raise ValueError(
            f"{source.name}: the files in {folder} are those of {other.name}. Call {other.name}, or give "
            "another folder."
        )
    return in_unit_range(*read_split(source, *paths[:2])), in_unit_range(*test)


def read_split(
    source: _Source, image_path: Path, label_path: Path
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    images, labels = read_idx(image_path), read_idx(label_path)
    if images.ndim != 3 or images.dtype != np.uint8:
        problem = f"{image_path} holds {images.dtype} of shape {images.shape}, not uint8 (N, height, width)"
    elif labels.shape != images.shape[:1]:
        problem = f"{image_path} holds {len(images):,} images but {label_path} has shape {labels.shape}"
    elif (wrong := labels[~np.isin(labels, range(10))]).size:
        problem = f"{label_path} holds the label {wrong[0]}, and the classes are 0 to 9"
    else:
        return images, labels.astype(np.int32)
    raise ValueError(f"{source.name}: {problem}. Download or copy the files again; read_idx reads any IDX.")
