import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vbtensor as vb
from vbtensor.layers.models import ResNet, ViT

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


@pytest.mark.parametrize("kind", [ResNet, ViT])
def test_it_learns_two_colours_and_labels_new_pictures(kind, run, tmp_path, capsys):
    vb.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    first = ResNet(10, 7, width=4) if kind is ResNet else ViT(image_size=8, patch_size=4, **sizes)
    first.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.4] * 3}))

    run("--model", str(tmp_path), "--whole", "--epochs", "1")
    assert "frozen: validation accuracy 100.0%" in capsys.readouterr().out
    model = kind.from_pretrained(folder := tmp_path / "out" / "finetuned")
    assert 0 < abs(next(model.parameters()) - next(first.parameters())).max().item() < 0.01
    assert [x.tolist() for x in model.buffers()] == [x.tolist() for x in first.buffers()]
    run("--model", str(tmp_path), "--whole", "--epochs", "2")
    assert "resumes in epoch 2" in capsys.readouterr().err

    (tmp_path / "config.json").unlink()
    example["main"](
        [str(folder), "--predict", str(tmp_path / "photos/red/0.png"), str(tmp_path / "photos/blue")]
    )
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["red"] + ["blue"] * 10


def test_a_class_of_one_image_is_explained(run, tmp_path, capsys):
    for path in sorted((tmp_path / "photos" / "red").iterdir())[1:]:
        path.unlink()
    with pytest.raises(SystemExit):
        run("--model", str(tmp_path))
    assert "'red' has 1" in capsys.readouterr().err
