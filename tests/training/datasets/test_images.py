import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from vbtensor.training.datasets import image_folder, read_image


def put(path, colour="red", size=(12, 8), mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)
    return path


def encoded(kind):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return bytearray(file.getvalue())


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        ("a.png", "RGB", (255, 51, 0), (1, 0.2, 0)),
        ("a.bmp", "L", 51, (0.2, 0.2, 0.2)),
        ("a.png", "1", 1, (1, 1, 1)),
        ("a.gif", "P", (255, 51, 0), (1, 0.2, 0)),
        ("a.tif", "CMYK", (0, 204, 255, 0), (1, 0.2, 0)),
        ("a.png", "RGBA", (0, 0, 0, 0), (1, 1, 1)),
        ("a.png", "LA", (0, 204), (0.2, 0.2, 0.2)),
        ("a.png", "I;16", 13107, (0.2, 0.2, 0.2)),
        ("a.tif", "I;16B", 13107, (0.2, 0.2, 0.2)),
        ("a.tif", "F", 0.2, (0.2, 0.2, 0.2)),
    ],
)
def test_every_mode_gives_the_colour_that_a_viewer_shows(tmp_path, name, mode, colour, expected):
    path = put(tmp_path / name, colour, mode=mode)
    for size, shape in [(None, (8, 12, 3)), ((4, 5), (4, 5, 3))]:
        wanted = np.broadcast_to(np.float32(expected), shape)
        np.testing.assert_allclose(read_image(path, size), wanted, atol=1e-6, strict=True)
    assert read_image(path, 6, "L").shape == (6, 6, 1)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_applied(tmp_path, name):
    upright = np.zeros((64, 32), np.uint8)
    upright[:32, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=exif, lossless=True)
    np.testing.assert_allclose(read_image(tmp_path / name, mode="L")[..., 0], upright / 255, atol=0.03)


def test_resizing_crops_the_centre_and_does_not_stretch(tmp_path):
    pixels = np.zeros((40, 200), np.uint8)
    pixels[:, 72:128] = 255
    Image.fromarray(pixels).save(tmp_path / "wide.png")
    assert read_image(tmp_path / "wide.png", 10).min() == 1


def test_deep_values_outside_the_range_are_not_clipped(tmp_path):
    with pytest.raises(ValueError, match=r"span 300\.0 to 300\.0, outside 0 to 1"):
        read_image(put(tmp_path / "a.tif", 300.0, mode="F"))


@pytest.mark.parametrize(
    ("side", "cause"), [(5000, "more than its .* bytes can hold"), (60000, "limit of 178,000,000")]
)
@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_header_that_claims_too_much_is_refused(tmp_path, monkeypatch, kind, side, cause):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    data = encoded(kind)
    if kind == "PNG":
        data[16:24] = struct.pack(">II", side, side)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    else:
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    (tmp_path / "a.img").write_bytes(data)
    with pytest.raises(ValueError, match=f"claims {side} x {side} pixels.*{cause}"):
        read_image(tmp_path / "a.img")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP"])
def test_damaged_files_give_an_image_or_a_message_with_their_name(tmp_path, kind):
    rng, good, path = random.Random(0), encoded(kind), tmp_path / "broken.jpg"
    path.write_bytes(good[:-100])
    with pytest.raises(ValueError, match=r"broken\.jpg: .*truncated"):
        read_image(path)
    for _ in range(60):
        data = good.copy()
        data[rng.randrange(200)] = rng.randrange(256)
        path.write_bytes(data)
        try:
            assert read_image(path, 4).shape == (4, 4, 3)
        except ValueError as error:
            assert "broken.jpg" in str(error)


def test_a_folder_as_people_have_it(tmp_path):
    put(tmp_path / "dog" / "B.JPG", "white", (30, 50))
    put(tmp_path / "dog" / "puppies" / "a.PNG", 0, mode="L")
    put(tmp_path / "cat" / "really a png.jpeg", format="PNG")
    put(tmp_path / ".ipynb_checkpoints" / "a.png")
    put(tmp_path / "__MACOSX" / "a.png")
    for stray in [".DS_Store", "README.txt", "dog/.DS_Store", "dog/._B.JPG", "dog/Thumbs.db"]:
        (tmp_path / stray).write_text("not an image")
    (tmp_path / "dog" / "puppies" / "loop").symlink_to(tmp_path / "dog")
    data = image_folder(tmp_path, size=4)
    assert (data.classes, len(data)) == (["cat", "dog"], 3)
    assert [(image.shape, image[0, 0].tolist(), label) for image, label in data] == [
        ((4, 4, 3), [1, 0, 0], 0),
        ((4, 4, 3), [1, 1, 1], 1),
        ((4, 4, 3), [0, 0, 0], 1),
    ]


def test_given_classes_keep_the_labels_of_two_folders_in_step(tmp_path):
    put(tmp_path / "cafe\u0301" / "a.png")
    assert image_folder(tmp_path, classes=["bar", "caf\u00e9"]).labels == [1]
    with pytest.raises(ValueError, match="not in classes"):
        image_folder(tmp_path, classes=["bar"])


def test_images_that_are_left_out_are_reported(tmp_path):
    put(tmp_path / "cat" / "a.png")
    put(tmp_path / "loose.png")
    (tmp_path / "cat" / "IMG_1.HEIC").write_text("from a phone")
    with pytest.warns(UserWarning, match="left out 2 images"):
        assert len(image_folder(tmp_path)) == 1


def test_wrong_folders_and_arguments(tmp_path):
    put(tmp_path / "train" / "cat" / "a.png")
    put(tmp_path / "val" / "cat" / "a.png")
    (tmp_path / "val" / "dog").mkdir()
    for root, options, cause in [
        ("", {}, "look like splits"),
        ("train/cat", {}, "has no subfolders"),
        ("val", {}, "dog holds no images"),
        ("train", {"size": 0}, "size is 0"),
        ("train", {"mode": "gray"}, "mode is 'gray'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            image_folder(tmp_path / root, **options)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        image_folder(tmp_path / "gone")
