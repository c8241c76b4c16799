import numpy as np
import pytest

from vbtensor import training

LOGITS = [[0.0, 1.0], [2.0, 1.0], [0.0, 3.0], [5.0, 1.0]]


@pytest.mark.parametrize(
    ("prediction", "target"),
    [
        (LOGITS, [1, 0, 1, 1]),
        (LOGITS, [[0, 1], [1, 0], [0.2, 0.8], [0, 1]]),
        ([LOGITS[:2], LOGITS[2:]], [[1, 0], [1, 1]]),
        ([0.3, -1.0, 2.0, -4.0], [1, 0, 1, 1]),
        ([[0.3], [-1.0], [2.0], [-4.0]], [1, 0, 1, 1]),
        ([[0.3], [-1.0], [2.0], [-4.0]], [[1.0], [0.0], [1.0], [1.0]]),
    ],
)
def test_accuracy_for_each_form_of_target(prediction, target):
    assert training.accuracy(prediction, target).item() == 0.75


def test_accuracy_never_broadcasts():
    with pytest.raises(ValueError, match=r"\(4, 2\) and the target \(4, 1\)"):
        training.accuracy(LOGITS, np.ones((4, 1), np.int32))
