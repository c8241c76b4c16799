import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import vbtensor as vb
from vbtensor import training
from vbtensor.layers.models import ResNet

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "finetune.py"))


@pytest.fixture
def run(tmp_path):
    """On ten noisy images of each of two colours."""
    rng = np.random.default_rng(0)
    for name, colour in {"blue": [0, 0, 200], "red": [200, 0, 0]}.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i in range(10):
            pixels = colour + rng.integers(50, size=(12, 16, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "photos" / name / f"{i}.png")
    fixed = [str(tmp_path / "photos"), "--out", str(tmp_path / "out"), "--size", "8", "--batch-size", "4"]
    return lambda *more: example["main"]([*fixed, *more])


def test_it_learns_two_colours_and_saves_a_model_that_loads(run, tmp_path, capsys):
    vb.manual_seed(0)
    first = {name: x.numpy() for name, x in ResNet(10, 7, width=4).state_dict().items()}
    layout = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}
    save_file(
        {n: x.transpose(layout[x.ndim]).copy() for n, x in first.items()}, tmp_path / "model.safetensors"
    )
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet10", "num_classes": 7}))

    assert run("--model", str(tmp_path), "--whole", "--epochs", "1") == 1
    assert "frozen: validation accuracy 100.0%" in capsys.readouterr().out
    model = example["Classifier"](str(tmp_path), 2)
    assert training.load(tmp_path / "out" / "finetuned.safetensors", model=model)["classes"] == [
        "blue",
        "red",
    ]
    assert 0 < np.abs(model.resnet.conv1.weight.numpy() - first["conv1.weight"]).max() < 0.01
    np.testing.assert_array_equal(model.resnet.bn1.running_mean, first["bn1.running_mean"])


def test_a_class_of_one_image_is_explained(run, tmp_path, capsys):
    for path in sorted((tmp_path / "photos" / "red").iterdir())[1:]:
        path.unlink()
    with pytest.raises(SystemExit):
        run("--model", str(tmp_path))
    assert "'red' has 1" in capsys.readouterr().err
