"""Whole programs through `python -m vbtensor.torch`. Those in programs/ were written for PyTorch alone."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAMS = sorted(
    path for path in (Path(__file__).parent / "programs").glob("*.py") if path.stem != "harness"
)
RUNNER = "-m", "vbtensor.torch"


def python(*arguments, folder=None, code=0):
    settings = {"PYTHONPATH": str(Path(__file__).parents[2]), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    return done


def results(*arguments, folder):
    python(*arguments, folder / "results.npz")
    with np.load(folder / "results.npz") as saved:
        return dict(saved)


@pytest.mark.torch
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_trains_as_on_pytorch(program, tmp_path):
    wanted, got = results(program, folder=tmp_path), results(*RUNNER, program, folder=tmp_path)
    assert list(got) == list(wanted)
    for key in wanted:
        np.testing.assert_allclose(got[key], wanted[key], 1e-7, 1e-8, err_msg=key, strict=True)


def test_a_program_needs_no_pytorch(tmp_path):
    got = results(*RUNNER, PROGRAMS[0].with_stem("wgan_gp_conv"), folder=tmp_path)
    np.testing.assert_allclose(
        got["losses"], [23.88454543, 0.1642661185, 67.81784247, 0.8602008434, 83.19689611, 0.3077635307], 1e-7
    )  # PyTorch 2.13's


def test_a_script_sees_what_python_would_show_it(tmp_path):
    (tmp_path / "helper.py").write_text("import torch.nn.functional as F\nimport torchvision.models.resnet")
    (tmp_path / "train.py").write_text(
        "import sys, helper, torch, vbtensor.torch\n"
        "assert torch is vbtensor.torch and helper.F is torch.nn.functional\n"
        "print(__name__, sys.argv[1:], helper.F.relu(torch.tensor([-1, 2])))\n"
        "sys.exit(3)"
    )
    for way, folder in ([tmp_path / "train.py"], None), (["-m", "train"], tmp_path):
        shown = python(*RUNNER, *way, "--help", "-c", folder=folder, code=3).stdout
        assert shown == "__main__ ['--help', '-c'] tensor([0, 2])\n"


def test_what_is_missing_is_named():
    probe = "import torch\nassert not hasattr(torch, 'quantize_per_tensor')\nimport torch.fx"
    assert "does not implement torch.fx" in python(*RUNNER, "-c", probe, code=1).stderr
    assert "there is no file 'trian.py'" in python(*RUNNER, "trian.py", code=1).stderr
