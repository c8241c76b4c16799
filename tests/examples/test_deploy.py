import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_exported_model_labels_a_picture_without_vbtensor(tmp_path, capsys, fast_code):
    pytest.importorskip("onnxruntime")
    runpy.run_path(str(EXAMPLES / "deploy.py"))["main"](["--epochs", "2", "--out", str(tmp_path)])
    label = capsys.readouterr().out.strip().rpartition(": ")[2]
    alone = "import runpy, sys; sys.modules.update(dict.fromkeys(['vbtensor', 'jax', 'onnx', 'scipy'])); "
    alone += f"runpy.run_path({str(EXAMPLES / 'deployed.py')!r}, run_name='__main__')"
    command = [sys.executable, "-c", alone, tmp_path / "fashion.onnx", tmp_path / "picture.png"]
    assert subprocess.check_output(command, text=True).startswith(f"{label} (")
