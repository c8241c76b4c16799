import colorsys

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers
from vbtensor.training import augment

IMAGE = np.random.default_rng(0).random((6, 8, 3), np.float32)
BATCH = np.tile(IMAGE, (64, 1, 1, 1))


@pytest.fixture(autouse=True)
def _seeded():
    vb.manual_seed(0)


def kinds(batch):
    return {image.tobytes() for image in np.asarray(batch)}


def test_each_image_gets_its_own_crop_and_flip():
    padded = np.pad(IMAGE, [(1, 1), (0, 0), (0, 0)])
    windows = [padded[top : top + 6, left : left + 7] for top in range(3) for left in range(2)]
    assert kinds(augment.RandomCrop((6, 7), (1, 0))(BATCH)) == kinds(windows)
    assert kinds(augment.RandomFlip()(BATCH)) == kinds([IMAGE, IMAGE[:, ::-1]])
    assert kinds(augment.RandomFlip(1, vertical=True)(BATCH)) == kinds([IMAGE[::-1]])
    assert kinds(augment.CenterCrop(4)(BATCH)) == kinds([IMAGE[1:5, 2:6]])


def test_a_resized_crop_magnifies_a_box_inside_the_image():
    ramp = np.broadcast_to(np.arange(32, dtype="f")[:, None], (64, 32, 32, 1))
    y = augment.RandomResizedCrop(16, (0.25, 0.25), (1, 1))(ramp).numpy()[:, 0, :, 0]
    np.testing.assert_allclose(np.diff(y), 1, atol=1e-4)
    assert 0 <= y[:, 0].min() < 2 and 14 < y[:, 0].max() <= 16
    assert augment.Resize(3)(BATCH).shape == (64, 3, 4, 3)


def test_erasing_fills_one_box():
    erased = (augment.RandomErasing(1, (0.25, 0.25), (3, 3), -1)(BATCH) == -1).all(-1)
    assert erased.any(1).sum(1).unique().tolist() == [2] and erased.sum((1, 2)).unique().tolist() == [12]


def test_colours_change_as_they_are_named():
    def jittered(**options):
        return augment.ColorJitter(**options)(BATCH).numpy()[0]

    grey = IMAGE @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(jittered(brightness=(0.5, 0.5)), IMAGE / 2, atol=1e-6)
    np.testing.assert_allclose(jittered(contrast=(0, 0)), grey.mean(), atol=1e-6)
    np.testing.assert_allclose(jittered(saturation=(0, 0))[..., 1], grey, atol=1e-6)
    before, after = (
        np.array([colorsys.rgb_to_hsv(*rgb) for rgb in x.reshape(-1, 3)]) for x in (IMAGE, jittered(hue=0.3))
    )
    np.testing.assert_allclose(after[:, 1:], before[:, 1:], atol=1e-5)
    turns = (after[:, 0] - before[:, 0] + 0.5) % 1 - 0.5
    assert np.ptp(turns) < 1e-4 and 0 < abs(turns[0]) <= 0.3
    with pytest.raises(ValueError, match="from 0 to 1"):
        augment.ColorJitter(0.1)(BATCH * 255)


@pytest.mark.parametrize("mix", [augment.mixup, augment.cutmix])
def test_labels_blend_as_the_pixels_do(mix):
    labels = np.arange(64) % 2
    x, y = mix(np.ones_like(BATCH) * labels.reshape(-1, 1, 1, 1).astype("f"), labels, 1.0, 2)
    np.testing.assert_allclose(x.numpy().mean((1, 2, 3), float), y[:, 1].numpy(), atol=1e-6)
    assert np.allclose(y.sum(1).numpy(), 1) and 0.1 < y[::2, 1].mean().item() < 0.7


def test_it_all_compiles_into_the_step_and_rests_in_eval_mode():
    pipeline = layers.Sequential(
        augment.RandomCrop((6, 8), 2),
        augment.RandomResizedCrop((6, 8)),
        augment.RandomFlip(),
        augment.ColorJitter(0.2, hue=0.1),
        augment.RandomErasing(value="random"),
        augment.Normalize(0.5, [0.25] * 3),
    )
    plain = pipeline(BATCH).numpy()
    vb.manual_seed(0)
    step = vb.jit(pipeline)
    np.testing.assert_allclose(step(BATCH).numpy(), plain, atol=1e-4)
    assert len(kinds(step(BATCH)) | kinds(plain)) == 128 and (step.report().way, step.trace_count) == (
        "compiled",
        1,
    )
    np.testing.assert_allclose(pipeline.eval()(BATCH).numpy(), BATCH * 4 - 2, atol=1e-6)
