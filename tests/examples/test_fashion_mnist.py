import runpy
from pathlib import Path

import pytest

from vbtensor.training import datasets

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fashion_mnist.py"))["main"]


def test_it_learns_from_the_sample_and_says_so(tmp_path, capsys, monkeypatch):
    load = datasets.fashion_mnist

    def fewer(*args):
        (x, y), (test_x, test_y) = load(*args)
        return (x[:1536], y[:1536]), (test_x[:250], test_y[:250])

    monkeypatch.setattr(datasets, "fashion_mnist", fewer)
    history = main(["--epochs", "2", "--out", str(tmp_path / "out")])
    assert history["val_accuracy"][-1] > 0.55
    output = capsys.readouterr().out
    assert "only a sample" in output and "epoch 2: loss" in output
    assert sorted(path.suffix for path in (tmp_path / "out").iterdir()) == [
        ".csv",
        ".png",
        ".png",
        ".safetensors",
    ]


@pytest.mark.parametrize(
    ("option", "cause"), [("--data", "does not exist. Give the folder"), ("--device", "There is no device")]
)
def test_a_wrong_option_ends_with_its_cause(tmp_path, capsys, option, cause):
    with pytest.raises(SystemExit, match="1"):
        main([option, "nowhere", "--out", str(tmp_path)])
    assert cause in capsys.readouterr().err
