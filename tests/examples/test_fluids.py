import importlib
import re
from pathlib import Path

import jax
import numpy as np
import pytest


@pytest.fixture
def example(monkeypatch):
    """Imports a script as Python would run it, with its own folder on the path."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "fluids")
    return importlib.import_module


@pytest.fixture
def quick_compiles():
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def figures(pattern, output):
    return [float(number) for number in re.search(pattern.replace("#", r"([-+.\de]*\d)"), output).groups()]


@pytest.mark.usefixtures("fast_code")
def test_the_cavity_is_within_two_hundredths_of_the_published_table(example, tmp_path, capsys):
    example("cavity").main(["--time", "10", "--out", str(tmp_path)])
    assert max(figures("in u: #\n.* in v: #", capsys.readouterr().out)) < 0.02
    assert (tmp_path / "cavity.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("quick_compiles")
def test_in_the_tunnel_projection_lowers_divergence_and_the_ball_stays_empty(example, tmp_path, capsys):
    example("tunnel").main(["--cells", "10", "--steps", "8", "--out", str(tmp_path)])
    output = capsys.readouterr().out
    before, after = figures("first step: # before projection, # after", output)
    assert after < before / 5
    assert "lowered it in 8 of 8 steps" in output
    assert figures("inside the ball: #", output) == [0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tunnel.png", "tunnel.vtk"]


def test_a_vtk_file_is_big_endian_with_x_fastest(example, tmp_path):
    index = np.indices((4, 3, 2))
    fields = {"velocity": np.moveaxis(index, 0, -1), "solid": index[0] == 1}
    example("tunnel").write_vtk(fields, tmp_path / "grid.vtk")
    header, rest = (tmp_path / "grid.vtk").read_bytes().split(b"velocity 3 24 float\n")
    velocity, solid = (np.frombuffer(data[:-1], ">f4") for data in rest.split(b"solid 1 24 float\n"))
    assert b"DIMENSIONS 4 3 2\n" in header and header.endswith(b"POINT_DATA 24\nFIELD fields 2\n")
    points = [[x, y, z] for z in range(2) for y in range(3) for x in range(4)]
    assert velocity.reshape(24, 3).tolist() == points
    assert solid.tolist() == [0, 1, 0, 0] * 6


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.sweep
def test_the_inverse_problem_has_the_right_gradient_and_lowers_its_loss_tenfold(example, tmp_path, capsys):
    example("inverse").main(["--cells", "16", "--steps", "3", "--iterations", "30", "--out", str(tmp_path)])
    output = capsys.readouterr().out
    by_gradient, by_differences = figures("# by the gradient, # by differences", output)
    assert by_gradient == pytest.approx(by_differences, rel=1e-5) and by_gradient != 0
    assert figures("by a factor of #", output)[0] > 10
    assert (tmp_path / "inverse.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["cavity", "tunnel", "inverse"])
def test_a_grid_that_is_too_small_is_refused(example, name, tmp_path, capsys):
    with pytest.raises(SystemExit):
        example(name).main(["--cells", "2", "--out", str(tmp_path / "out")])
    assert "--cells must be at least" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
