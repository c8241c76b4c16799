import runpy
from pathlib import Path

import numpy as np

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "by_hand.py"))["main"]


def test_training_by_hand_learns_and_follows_autograd(tmp_path):
    main(["--steps", "20", "--out", str(tmp_path)])
    _, by_hand, automatic = np.loadtxt(tmp_path / "by_hand.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(by_hand, automatic, rtol=1e-10)
    assert by_hand[-5:].mean() < 0.6 * by_hand[0]
