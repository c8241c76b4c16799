import runpy
from pathlib import Path

import pytest

from vbtensor import training

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "shakespeare.py"))["main"]
SMALL = [
    "--layers",
    "1",
    "--heads",
    "1",
    "--width",
    "32",
    "--context",
    "8",
    "--steps",
    "300",
    "--sample",
    "12",
]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "text.txt").write_text("naïve 文\n" * 50, encoding="utf-8")
    return lambda *more: main([str(tmp_path / "text.txt"), "--out", str(tmp_path / "out"), *SMALL, *more])


def test_an_interrupted_run_goes_on_learns_the_text_and_writes_it(run, monkeypatch, capsys):
    save = training.save

    def save_and_stop(*args, **kwargs):
        save(*args, **kwargs)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "save", save_and_stop)
        run()
    assert run("--prompt", "ve", "--temperature", "0") < 0.3
    printed = capsys.readouterr().out
    assert "going on from step 250" in printed and printed.endswith("ve 文\nnaïve 文\nn\n")
    with pytest.raises(SystemExit):
        run("--steps", "400")
    assert "another text or recipe" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt", "z"], "all found in the text"),
        (["--context", "300"], "has 400 characters"),
        (["--heads", "5"], "does not divide"),
        (["--steps", "0"], "at least 1"),
        (["--download"], "either a text file or --download"),
    ],
)
def test_mistakes_are_explained_before_training(run, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run(*arguments)
    assert message in capsys.readouterr().err
