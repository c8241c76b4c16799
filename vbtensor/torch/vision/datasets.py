"""`torchvision.datasets`, in its folders and through the library's readers."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from PIL import Image

from .._core.missing import missing_in
from .._ops import creation
from ..utils.data import Dataset
from .transforms.functional import to_pil_image

if TYPE_CHECKING:  # in the source tree it lies beside the package
    from training.datasets import cifar, mnist_like
else:
    from ...training.datasets import cifar, mnist_like

    __getattr__ = missing_in(__name__)

Root = str | os.PathLike[str]
Transform = Callable[[Any], Any] | None
IMG_EXTENSIONS = ".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"
_DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"


class VisionDataset(Dataset[Any]):
    classes: Sequence[str]

    def __init__(
        self,
        root: Root | None = None,
        transforms: Any = None,
        transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms, self.transform, self.target_transform = transforms, transform, target_transform

    @property
    def class_to_idx(self) -> dict[str, int]:
        return vars(self).get("class_to_idx") or {name: i for i, name in enumerate(self.classes)}

    @class_to_idx.setter
    def class_to_idx(self, value: dict[str, int]) -> None:
        vars(self)["class_to_idx"] = value

    def _sample(self, image: Any, target: Any) -> tuple[Any, Any]:
        image = image if self.transform is None else self.transform(image)
        return image, target if self.target_transform is None else self.target_transform(target)

    def __repr__(self) -> str:
        name, count = type(self).__name__, len(self)  # type: ignore[arg-type]
        return f"Dataset {name}\n    Number of datapoints: {count}\n    Root location: {self.root}"


class _InMemory(VisionDataset):
    data: Any
    targets: Any

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.train = train
        try:
            self._read(download)
        except FileNotFoundError as error:
            raise RuntimeError(f"Dataset not found. {error}") from None

    def _read(self, download: bool) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = self.data[index]
        return self._sample(
            Image.fromarray(image if isinstance(image, np.ndarray) else image._native().numpy()),
            int(self.targets[index]),
        )


class MNIST(_InMemory):
    classes = [f"{i} - {name}" for i, name in enumerate(_DIGITS)]  # noqa: RUF012
    _source = mnist_like.MNIST

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    def _read(self, download: bool) -> None:
        paths = mnist_like.files_of(self._source, Path(self.raw_folder), download)
        images, labels = mnist_like.read_split(self._source, *paths[:2] if self.train else paths[2:])
        self.data, self.targets = creation.tensor(images), creation.tensor(labels.astype(np.int64))

    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)


class FashionMNIST(MNIST):
    classes = list(mnist_like.FASHION_MNIST_CLASSES)  # noqa: RUF012
    _source = mnist_like.FASHION_MNIST


class CIFAR10(_InMemory):
    _source: ClassVar[tuple[Any, str]] = cifar.CIFAR10, "labels"

    def _read(self, download: bool) -> None:
        source, key = self._source
        splits, self.classes = cifar.read(source, self.root, download, key, named=True)
        self.data, labels = splits[not self.train]
        self.targets = labels.tolist()


class CIFAR100(CIFAR10):
    _source = cifar.CIFAR100, "fine_labels"


def default_loader(path: str) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


class DatasetFolder(VisionDataset):
    def __init__(
        self,
        root: Root,
        loader: Callable[[str], Any],
        extensions: tuple[str, ...] | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        is_valid = is_valid_file or (lambda path: path.lower().endswith(extensions or ()))
        self.samples: list[tuple[str, int]] = []
        for name, label in sorted(self.class_to_idx.items()):
            folders = sorted(os.walk(os.path.join(self.root, name), followlinks=True))
            paths = list(
                filter(
                    is_valid,
                    (os.path.join(folder, file) for folder, _, files in folders for file in sorted(files)),
                )
            )
            if not paths and not allow_empty:
                raise FileNotFoundError(
                    f"Found no valid file for the class {name!r} in {self.root}. "
                    f"The extensions are {extensions}."
                )
            self.samples += [(path, label) for path in paths]
        self.targets = [label for _, label in self.samples]

    def find_classes(self, directory: Root) -> tuple[list[str], dict[str, int]]:
        if not (names := sorted(entry.name for entry in os.scandir(directory) if entry.is_dir())):
            raise FileNotFoundError(f"Couldn't find any class folder in {directory}.")
        return names, {name: i for i, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._sample(self.loader(path), target)


class ImageFolder(DatasetFolder):
    def __init__(
        self,
        root: Root,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(
            root,
            loader,
            None if is_valid_file else IMG_EXTENSIONS,
            transform,
            target_transform,
            is_valid_file,
            allow_empty,
        )
        self.imgs = self.samples


class FakeData(VisionDataset):
    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform = None,
        target_transform: Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(None, None, transform, target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = (
            size,
            image_size,
            num_classes,
            random_offset,
        )

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        draws = np.random.default_rng(range(self.size)[index] + self.random_offset)
        noise = draws.integers(256, size=(*self.image_size[1:], self.image_size[0]), dtype=np.uint8)
        return self._sample(to_pil_image(noise), int(draws.integers(self.num_classes)))
