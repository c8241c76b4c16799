import operator

import numpy as np
import pytest

import vbtensor as vb


def setting(index, value):
    return lambda x: operator.setitem(x, index, value)


def increment_first(x):
    x[0] += 1


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda x: x.zero_(), [[0, 0], [0, 0]]),
        (lambda x: x.fill_(7), [[7, 7], [7, 7]]),
        (lambda x: x.copy_(np.array([5, 6])), [[5, 6], [5, 6]]),
        (lambda x: x.add_(x, alpha=2).sub_(1).mul_(2).div_(4), [[1, 2.5], [4, 5.5]]),
        (lambda x: x.clip_(2, 3), [[2, 2], [3, 3]]),
        (lambda x: operator.iadd(x, np.ones(2)), [[2, 3], [4, 5]]),
        (increment_first, [[2, 3], [3, 4]]),
        (setting(0, [[8, 9]]), [[8, 9], [3, 4]]),
        (setting((slice(None, None, -1), 1), [8, 9]), [[1, 9], [3, 8]]),
        (lambda x: operator.setitem(x, x > 2, 0), [[1, 2], [0, 0]]),
        (lambda x: operator.setitem(x, x[:, 0] > 2, [8, 9]), [[1, 2], [8, 9]]),
        (setting(np.eye(2, dtype=bool), [8, 9]), [[8, 2], [3, 9]]),
    ],
)
def test_a_write_changes_the_tensor_and_not_what_was_taken_from_it(mode, write, expected):
    x = vb.tensor([[1.0, 2.0], [3.0, 4.0]])
    earlier = [x.detach(), x.clone(), x[:], x.reshape(2, 2), vb.tensor(x)]

    @mode
    def step():
        write(x)

    step()
    assert (x.dtype, x.tolist()) == (vb.float32, expected)
    assert [y.tolist() for y in earlier] == [[[1, 2], [3, 4]]] * 5


def test_a_leaf_that_requires_grad_is_written_under_no_grad_only():
    w = vb.ones(2, requires_grad=True)
    for write in (vb.Tensor.zero_, increment_first, lambda x: operator.isub(x, 1)):
        with pytest.raises(RuntimeError, match=r"vb\.no_grad"):
            write(w)
    with vb.no_grad():
        w -= 3
    assert (w.tolist(), w.is_leaf, w.requires_grad) == ([-2, -2], True, True)


def test_gradients_flow_through_writes(mode):
    @mode
    def gradient(w):
        total = vb.zeros(3)
        total += w
        total *= total
        total[0] = 5 * w[2]
        return vb.grad(total.sum(), w)[0]

    assert gradient(vb.tensor([1.0, 2.0, 3.0], requires_grad=True)).tolist() == [0, 4, 11]


@pytest.mark.parametrize(
    ("write", "error", "words"),
    [
        (lambda x: x.add_(vb.ones(2, 2, dtype=int)), ValueError, r"\(2, 2\), which does not fit \(2,\)"),
        (lambda x: x.copy_([1, 2, 3]), ValueError, r"copy_: .*\(3,\).*\(2,\)"),
        (lambda x: x.mul_(0.5), TypeError, "float32 result does not fit a int32"),
        (lambda x: x.fill_(2**31), OverflowError, "does not fit in int32"),
        (setting(2, 0), IndexError, "index 2 is out of range"),
        (setting([0, 1], [1, 2, 3]), ValueError, r"\(3,\)"),
        (setting(np.ones(3, bool), 0), IndexError, r"mask of shape \(3,\)"),
    ],
)
def test_a_write_that_does_not_fit_changes_nothing(write, error, words):
    x = vb.tensor([4, 5], vb.int32)
    with pytest.raises(error, match=words):
        write(x)
    assert x.tolist() == [4, 5]
