import runpy
from pathlib import Path

import numpy as np
import pytest

from vbtensor.training import datasets

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cora.py"))["main"]


def test_it_classifies_papers_by_their_links_alone(tmp_path, capsys, monkeypatch):
    # Only the three labelled papers have any words; each of the others cites the one of its topic.
    nodes = np.arange(30, dtype=np.int32)
    features, edges = np.eye(30, 3, dtype=np.float32), np.stack([nodes % 3, nodes], axis=1)[3:]
    graph = datasets.Graph(features, edges, nodes % 3, nodes[:3], nodes[3:9], nodes[9:])
    monkeypatch.setattr(datasets, "cora", lambda root, download: graph)
    assert main(["--seeds", "1", "--out", str(tmp_path / "out")]) == 1
    assert "mean test accuracy 100.00%" in capsys.readouterr().out
    assert (tmp_path / "out" / "cora.png").read_bytes().startswith(b"\x89PNG")


def test_missing_data_gets_the_flag_to_add(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["--data", str(tmp_path)])
    assert "ask for a download (--download)" in capsys.readouterr().err
