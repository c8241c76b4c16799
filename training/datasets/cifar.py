"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), from the Python or the binary version, packed or not."""

import gzip
import os
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .downloads import download_file
from .folders import data_folder, missing_files
from .mnist_like import Split
from .pickles import as_array, unpickled

CIFAR10_CLASSES = "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"

_URL = "https://www.cs.toronto.edu/~kriz/"
_MAX_BYTES = 2**28  # of a file, or of all in an archive. The largest that is published holds 186 MB
_PIXELS = 3 * 32 * 32


@dataclass(frozen=True)
class _Source:
    name: str
    stem: str
    checksum: str  # of the Python version's archive
    batches: tuple[str, ...]  # the last is for testing
    labels: dict[str, int]  # each kind's key and its classes, in the order of a binary record
    meta: str  # the file with the names of the classes


CIFAR10 = _Source(
    "cifar10",
    "cifar-10",
    "md5:c58f30108f718f92721af3b95e74349a",
    (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"),
    {"labels": 10},
    "batches.meta",
)
CIFAR100 = _Source(
    "cifar100",
    "cifar-100",
    "md5:eb9058c3a382ffc7106e4002c42a8d85",
    ("train", "test"),
    {"coarse_labels": 20, "fine_labels": 100},
    "meta",
)


def cifar10(root: str | os.PathLike[str] | None = None, download: bool = False) -> tuple[Split, Split]:
    """CIFAR-10 as `(train, test)`, each `(images, labels)`: float32 (N, 32, 32, 3) in [0, 1], and int32.

    `root` is the published archive, a folder that holds it, or the folder that it unpacks to or in (by
    default `~/.cache/vbtensor/cifar10`). `download=True` fetches the archive into it. No code in a file is
    run.
    """
    return _load(CIFAR10, root, download, "labels")


def cifar100(
    root: str | os.PathLike[str] | None = None, download: bool = False, coarse: bool = False
) -> tuple[Split, Split]:
    """CIFAR-100, like `cifar10`. With `coarse`, the labels are those of its 20 superclasses."""
    return _load(CIFAR100, root, download, "coarse_labels" if coarse else "fine_labels")


def _load(
    source: _Source, root: str | os.PathLike[str] | None, download: bool, key: str
) -> tuple[Split, Split]:
    train, test = (
        (np.divide(images, 255, dtype=np.float32, order="C"), labels)
        for images, labels in read(source, root, download, key)[0]
    )
    return train, test


def read(
    source: _Source, root: str | os.PathLike[str] | None, download: bool, key: str, named: bool = False
) -> tuple[list[tuple[NDArray[np.uint8], NDArray[np.int32]]], list[str]]:
    """The training and the test set as bytes, and with `named` any class names that the files have."""
    place, found, classes = _find(source, root, download), {}, []
    for name, data in _unpacked(source, place) if place.is_dir() else _packed(source, place):
        try:
            if name != source.meta:
                found[name.removesuffix(".bin")] = _batch(source, data, name.endswith(".bin"), key)
            elif named:
                classes = _fields(data).get(key.replace("labels", "label_names"), [])
        except ValueError as error:
            raise ValueError(
                f"{source.name}: cannot read {name} in {place}: {error}. Get the files again."
            ) from None
    if missing := [name for name in source.batches if name not in found]:
        raise FileNotFoundError(f"{source.name}: {place} lacks {', '.join(missing)}.")

    def split(names: tuple[str, ...]) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
        rows, labels = map(np.concatenate, zip(*(found[name] for name in names), strict=True))
        return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels

    return [split(source.batches[:-1]), split(source.batches[-1:])], classes


def _find(source: _Source, root: str | os.PathLike[str] | None, download: bool) -> Path:
    if root is not None and Path(root).expanduser().is_file():
        return Path(root).expanduser()
    folder, archive = data_folder(source.name, root), f"{source.stem}-python.tar.gz"
    for place in (folder, *sorted(folder.glob(f"{source.stem}-*"))):
        if any(_unpacked_files(source, place)) or (
            place.is_file() and place.name.endswith((".tar.gz", ".tar"))
        ):
            return place
    missing_files(source.name, folder, [archive], download)
    return download_file(_URL + archive, folder / archive, source.checksum)


def _unpacked_files(source: _Source, folder: Path) -> Iterator[Path]:
    return filter(
        Path.is_file, (folder / f"{name}{suffix}" for name in source.batches for suffix in ("", ".bin"))
    )


def _require_small(source: _Source, path: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise ValueError(f"{source.name}: {path} holds more than the limit of {_MAX_BYTES:,} bytes.")


def _unpacked(source: _Source, folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in *_unpacked_files(source, folder), *folder.glob(source.meta):
        _require_small(source, path, path.stat().st_size)
        yield path.name, path.read_bytes()


def _packed(source: _Source, path: Path) -> Iterator[tuple[str, bytes]]:
    """Nothing is written to the disk."""
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                _require_small(source, path, member.offset_data + member.size)
                name = PurePosixPath(member.name).name
                if (
                    member.isfile()
                    and name.removesuffix(".bin") in (*source.batches, source.meta)
                    and (file := archive.extractfile(member))
                ):
                    yield name, file.read()
            while archive.fileobj.read(2**20):  # to the end, where gzip compares its checksum
                _require_small(source, path, archive.fileobj.tell())
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"{source.name}: {path} is damaged, or is no tar archive ({reason}). Get it again."
        ) from None


def _fields(data: bytes) -> dict[str, Any]:
    if not isinstance(given := unpickled(data), dict):
        raise ValueError("it holds no dict")
    return {name.decode("latin-1") if isinstance(name, bytes) else name: x for name, x in given.items()}


def _batch(
    source: _Source, data: bytes, is_binary: bool, key: str
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    if is_binary:
        if not data or len(data) % (width := len(source.labels) + _PIXELS):
            raise ValueError(f"its {len(data):,} bytes are not whole records")
        records = np.frombuffer(data, np.uint8).reshape(-1, width)
        rows, labels = records[:, -_PIXELS:], records[:, list(source.labels).index(key)].tolist()
    else:
        fields = _fields(data)
        rows, labels = as_array(fields.get("data")), fields.get(key)
    if not isinstance(labels, list) or rows.shape != (len(labels), _PIXELS) or rows.dtype != np.uint8:
        raise ValueError(f"it does not hold a list {key!r} with {_PIXELS} bytes for each")
    if wrong := [label for label in labels if type(label) is not int or not 0 <= label < source.labels[key]]:
        raise ValueError(
            f"it holds the label {wrong[0]!r:.20}, and the classes are 0 to {source.labels[key] - 1}"
        )
    return rows, np.array(labels, np.int32)
