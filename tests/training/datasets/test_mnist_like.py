import dataclasses
import gzip
import hashlib
import struct
from pathlib import Path

import numpy as np
import pytest

from vbtensor.training import datasets
from vbtensor.training.datasets import mnist_like


def idx(array):
    array = np.asarray(array, np.uint8)
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


FILES = {
    "train-images-idx3-ubyte": idx(np.full((3, 28, 28), 255)),
    "train-labels-idx1-ubyte": idx([9, 0, 4]),
    "t10k-images-idx3-ubyte": idx(np.full((2, 28, 28), 51)),
    "t10k-labels-idx1-ubyte": idx([1, 2]),
}


def write(root, rename=str, files=FILES):
    for name, data in files.items():
        path = root / rename(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data, mtime=0) if path.suffix.lower() == ".gz" else data)


def check(splits):
    (x, y), (test_x, test_y) = splits
    np.testing.assert_array_equal(x, np.ones((3, 28, 28, 1), np.float32), strict=True)
    np.testing.assert_array_equal(y, np.int32([9, 0, 4]), strict=True)
    np.testing.assert_array_equal(test_x, np.full((2, 28, 28, 1), 0.2, np.float32), strict=True)
    assert test_y.tolist() == [1, 2]


@pytest.fixture(autouse=True)
def local_sources(monkeypatch, tmp_path, server):
    """Point both data sets at the loopback server, and the default folder at an empty one."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    server.files = {f"{name}.gz": gzip.compress(data) for name, data in FILES.items()}
    checksums = tuple("md5:" + hashlib.md5(data).hexdigest() for data in server.files.values())
    fashion = dataclasses.replace(mnist_like.FASHION_MNIST, url=server.url, checksums=checksums)
    monkeypatch.setattr(mnist_like, "FASHION_MNIST", fashion)
    monkeypatch.setattr(mnist_like, "MNIST", dataclasses.replace(mnist_like.MNIST, url=server.url))


@pytest.mark.parametrize("rename", [str, lambda name: f"{name}.gz"])
def test_files_as_people_have_them(tmp_path, rename):
    write(tmp_path, rename)
    (tmp_path / "._train-images-idx3-ubyte").write_text("macOS litter")
    check(datasets.fashion_mnist(tmp_path))


@pytest.mark.parametrize("rename", [lambda name: name.replace("-idx", ".idx"), "FashionMNIST/raw/{}".format])
def test_another_layout_is_refused_and_never_replaced_by_the_sample(tmp_path, rename):
    write(tmp_path, rename)
    with pytest.raises(FileNotFoundError, match=r"lacks train-images-idx3-ubyte.*Give the folder"):
        datasets.fashion_mnist(tmp_path, fallback="sample")


def test_the_network_is_used_only_when_asked_and_only_once(server):
    with pytest.raises(FileNotFoundError, match=r"does not exist.*download=True"):
        datasets.fashion_mnist()
    assert not server.requests
    check(datasets.fashion_mnist(download=True, fallback="sample"))
    check(datasets.fashion_mnist(download=True))
    check(datasets.fashion_mnist(fallback="sample"))
    assert len(server.requests) == 4


def test_the_other_set_under_the_same_names_is_noticed(tmp_path, monkeypatch):
    fashion = dataclasses.replace(mnist_like.FASHION_MNIST, first_labels=(1, 2))
    monkeypatch.setattr(mnist_like, "FASHION_MNIST", fashion)
    datasets.fashion_mnist(tmp_path, download=True)
    with pytest.raises(ValueError, match="are those of fashion_mnist"):
        datasets.mnist(tmp_path)


def test_the_other_set_is_noticed_when_unpacked_too(tmp_path):
    for path in mnist_like._SAMPLE.glob("*.gz"):
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    with pytest.raises(ValueError, match="are those of fashion_mnist"):
        datasets.mnist(tmp_path)


def test_the_sample_is_small_balanced_credited_and_announced(capsys):
    (x, y), (test_x, test_y) = datasets.fashion_mnist(fallback="sample")
    assert "sample (3,400 training and 1,000 test images)" in capsys.readouterr().err
    assert (x.shape, test_x.shape) == ((3400, 28, 28, 1), (1000, 28, 28, 1))
    assert (np.bincount(y).tolist(), np.bincount(test_y).tolist()) == ([340] * 10, [100] * 10)
    means = np.stack([x[y == label].mean(0).ravel() for label in range(10)])
    nearest = ((test_x.reshape(-1, 1, 784) - means) ** 2).sum(-1).argmin(-1)
    assert (nearest == test_y).mean() > 0.6  # the labels belong to the images
    folder = Path(mnist_like.__file__).parent / "sample"
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 2_000_000
    assert "Zalando" in (folder / "LICENSE").read_text()


def test_an_incomplete_folder_is_an_error_even_with_a_fallback(tmp_path):
    write(tmp_path)
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match="lacks t10k-labels-idx1-ubyte"):
        datasets.fashion_mnist(tmp_path, fallback="sample")


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("train-labels-idx1-ubyte", idx([1, 2]), r"3 images but .* shape \(2,\)"),
        ("train-labels-idx1-ubyte", idx([1, 2, 10]), "the label 10, and the classes are 0 to 9"),
        ("train-images-idx3-ubyte", idx([1, 2, 3]), r"uint8 of shape \(3,\), not"),
        ("t10k-images-idx3-ubyte", FILES["t10k-images-idx3-ubyte"][:900], "t10k-images.* is truncated"),
    ],
    ids=["count", "label", "swapped", "truncated"],
)
def test_damage_is_named(tmp_path, name, data, cause):
    write(tmp_path, files=FILES | {name: data})
    with pytest.raises(ValueError, match=cause):
        datasets.mnist(tmp_path)


def test_wrong_arguments(tmp_path):
    write(tmp_path)
    with pytest.raises(NotADirectoryError, match="is a file"):
        datasets.mnist(tmp_path / "train-images-idx3-ubyte")
    with pytest.raises(ValueError, match="fallback is True"):
        datasets.fashion_mnist(tmp_path, fallback=True)
