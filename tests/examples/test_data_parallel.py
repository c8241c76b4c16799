import runpy
from pathlib import Path

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "data_parallel.py"))["main"]


def test_it_learns_on_every_device(capsys):
    first, second = main(["--epochs", "2"])
    assert second < 0.8 * first and "on 4 devices" in capsys.readouterr().out
