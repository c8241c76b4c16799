import os
import pickle
import shutil

import numpy as np
import pytest

from vbtensor.training import datasets
from vbtensor.training.datasets import cifar

ROWS = np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
NAMES = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]


def write(folder, binary=False):
    folder.mkdir()
    for i, name in enumerate(NAMES):
        if binary:
            (folder / f"{name}.bin").write_bytes(np.c_[np.uint8([i, 9]), ROWS].tobytes())
        else:
            (folder / name).write_bytes(pickle.dumps({b"data": ROWS, "labels": [i, 9]}, 4))
    return folder


def packed(folder):
    archive = shutil.make_archive(
        str(folder.with_name("cifar-10-python")), "gztar", folder.parent, folder.name
    )
    shutil.rmtree(folder)
    return folder.with_name(os.path.basename(archive))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("place", [lambda f: f, lambda f: f.parent, packed, lambda f: packed(f).parent])
def test_every_published_form_gives_the_same(tmp_path, binary, place):
    (images, labels), test = datasets.cifar10(place(write(tmp_path / "cifar-10-batches", binary)))
    assert (images.shape, images.dtype, labels.dtype) == ((10, 32, 32, 3), np.float32, np.int32)
    assert labels[::2].tolist() == [0, 1, 2, 3, 4] and test[1].tolist() == [5, 9]
    np.testing.assert_allclose(images[1, 2, 3] * 255, ROWS[1, 2 * 32 + 3 :: 1024], 1e-6)


def test_the_file_of_class_names_plays_no_part(tmp_path):
    (write(tmp_path / "batches") / "batches.meta").write_bytes(b"cut off")
    assert datasets.cifar10(tmp_path / "batches")[1][1].tolist() == [5, 9]


def test_cifar100_has_two_kinds_of_label(tmp_path):
    for name in "train", "test":
        (tmp_path / f"{name}.bin").write_bytes(np.c_[np.uint8([[1, 99], [19, 0]]), ROWS].tobytes())
    assert [datasets.cifar100(tmp_path, coarse=coarse)[0][1].tolist() for coarse in (False, True)] == [
        [99, 0],
        [1, 19],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(os.getcwd), "is not data and was not run"),
        (pickle.dumps({"data": ROWS, "labels": [0, 10]}), "the label 10"),
        (pickle.dumps({"data": ROWS, "labels": [0]}), "3072 bytes for each"),
        (pickle.dumps({"data": ROWS, "labels": [0, 1]})[:-99], "damaged"),
    ],
    ids=range(4),
)
def test_a_bad_batch_is_named(tmp_path, content, message):
    (write(tmp_path / "data") / "data_batch_3").write_bytes(content)
    with pytest.raises(ValueError, match=f"data_batch_3.*{message}"):
        datasets.cifar10(tmp_path / "data")


def test_a_missing_damaged_or_huge_archive_is_refused(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.cifar10(tmp_path)
    archive = packed(write(tmp_path / "data"))
    whole = archive.read_bytes()
    for damaged in whole[:-999], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]:
        archive.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"Get (it|the files) again"):
            datasets.cifar10(tmp_path)
    archive.write_bytes(whole)
    monkeypatch.setattr(cifar, "_MAX_BYTES", 10_000)
    with pytest.raises(ValueError, match="limit of 10,000"):
        datasets.cifar10(tmp_path)
