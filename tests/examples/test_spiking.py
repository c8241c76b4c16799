import runpy
from pathlib import Path

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "spiking.py"))["main"]


def test_the_classifier_learns_from_the_sample():
    assert main(["classify", "--neurons", "64", "--steps", "4", "--epochs", "2"]) > 0.55


def test_the_network_fires_sparsely_and_is_plotted(tmp_path):
    rate = main(
        ["simulate", "--neurons", "100", "--synapses", "2600", "--steps", "100", "--out", str(tmp_path)]
    )
    assert 0.01 < rate < 0.15
    assert (tmp_path / "raster.png").read_bytes().startswith(b"\x89PNG")
