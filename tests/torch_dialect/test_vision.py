"""The part of torchvision that the dialect has."""

import gzip
import pickle
import struct

import numpy as np
import pytest
from PIL import Image

import vbtensor.torch as torch
from vbtensor.torch.utils.data import DataLoader
from vbtensor.torch.vision import datasets, models, transforms, utils
from vbtensor.torch.vision.transforms import functional as F, v2

PIXELS = np.random.default_rng(0).integers(0, 256, (13, 18, 3), np.uint8)


@pytest.mark.parametrize(
    "transform",
    [
        transforms.CenterCrop(8),
        transforms.CenterCrop((16, 21)),
        transforms.Pad((1, 2, 3, 4), padding_mode="reflect"),
        transforms.Pad((1, 2), fill=9),
        transforms.RandomHorizontalFlip(1),
        transforms.Resize(7),
        transforms.Grayscale(3),
        transforms.ColorJitter(contrast=(1.4, 1.4)),
        lambda image: F.rotate(image, 20, fill=9),
        lambda image: F.affine(image, 10, (1, 2), 0.9, (3, 4)),
        lambda image: F.crop(image, -2, 3, 9, 20),
    ],
)
def test_a_tensor_is_changed_as_pillow_changes_an_image(transform):
    image = Image.fromarray(PIXELS)
    wanted, got = np.array(transform(image)), transform(F.pil_to_tensor(image))
    assert got.dtype == torch.uint8
    np.testing.assert_allclose(got.permute(1, 2, 0).int().numpy(), wanted, atol=1)  # Pillow rounds on the way


def test_a_third_of_a_turn_of_hue_moves_each_channel_on():
    image = F.to_tensor(PIXELS)
    torch.testing.assert_close(F.adjust_hue(image, 1 / 3), image.roll(1, 0))


def test_only_version_two_repeats_a_grey_tensor():
    assert [len(each.Grayscale(3)(torch.ones(1, 2, 2))) for each in (transforms, v2)] == [1, 3]


def test_a_grid_has_its_images_row_by_row(tmp_path):
    utils.save_image(
        torch.tensor([1.0, 3, 5]).view(3, 1, 1, 1),
        tmp_path / "a.png",
        nrow=2,
        padding=1,
        normalize=True,
        pad_value=0.2,
    )
    grid = np.full((5, 5, 3), 51)
    grid[1, 1], grid[1, 3], grid[3, 1] = 0, 128, 255
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), grid)


def test_a_resnet_has_torchvisions_weights():
    state = (model := models.resnet18()).state_dict()
    assert (len(state), sum(p.numel() for p in model.parameters())) == (122, 11_689_512)
    assert state["layer2.0.downsample.0.weight"].shape == (128, 64, 1, 1)


def test_mnist_is_read_from_torchvisions_folder(tmp_path):
    with pytest.raises(RuntimeError, match="Dataset not found"):
        datasets.MNIST(tmp_path)
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True, exist_ok=True)
    images = np.resize(PIXELS, (2, 28, 28))
    for split in "train", "t10k":
        (raw / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 2, 28, 28) + images.tobytes()
        )
        (raw / f"{split}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2i2b", 2049, 2, 7, 1))
        )
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.5,), (0.25,))])
    [(x, y)] = DataLoader(datasets.MNIST(tmp_path, transform=prepare), batch_size=2, num_workers=1)
    assert (y.tolist(), y.dtype) == ([7, 1], torch.int64)
    np.testing.assert_allclose(x.numpy(), images[:, None] / 255 * 4 - 2, atol=1e-6)


def test_cifar_has_its_classes(tmp_path):
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    rows, names = np.resize(PIXELS, (2, 3072)), [f"class {i}" for i in range(10)]
    for name in *(f"data_batch_{i}" for i in range(1, 6)), "test_batch":
        (folder / name).write_bytes(pickle.dumps({"data": rows, "labels": [3, 9]}))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": names}))
    data = datasets.CIFAR10(tmp_path, train=False, transform=transforms.PILToTensor())
    assert (len(data), list(data.classes), data[1][1]) == (2, names, 9)
    assert data[1][0].flatten().tolist() == rows[1].tolist()


def test_a_folder_of_images_is_labelled_by_name(tmp_path):
    for path in "dog/a.PNG", "cat/deep/b.png", "cat/c.jpg":
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[..., 0]).save(tmp_path / path)
    (tmp_path / "cat" / "notes.txt").touch()
    data = datasets.ImageFolder(tmp_path)
    assert (data.class_to_idx, data.targets, data[2][0].mode) == ({"cat": 0, "dog": 1}, [0, 0, 1], "RGB")
