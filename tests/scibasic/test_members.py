import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import vbtensor as vb
from vbtensor import training
from vbtensor.scibasic import Tensor, TensorF

ROWS = [[1, 2, 3], [4, 5, 6]]


def test_constructors(kind):
    made = [
        (kind(), []),
        (kind(2), [0, 0]),
        (kind([2]), [2]),
        (kind(1, 2), [[0, 0]]),
        (kind((1, 2)), [[0, 0]]),
        (kind(2.5), 2.5),
        (kind([1, 2, 3, 4, 5, 6], 2, 3), ROWS),
        (kind(vb.tensor(ROWS), (3, 2)), [[1, 2], [3, 4], [5, 6]]),
        (kind(np.asfortranarray(np.array(ROWS, ">f4"))), ROWS),
        (kind.zeros([2]), [0, 0]),
        (kind.ones((1, 2)), [[1, 1]]),
        (kind.filled([2], 0.5), [0.5, 0.5]),
        (kind.identity(2), [[1, 0], [0, 1]]),
        (kind.scalar(3), 3),
        (kind.from_2d_array(ROWS), ROWS),
        (kind.range(0, 10, 2), [0, 2, 4, 6, 8]),
        (kind.from_doubles([1, 2], (2, 1)), [[1], [2]]),
        (kind.from_tensor(vb.tensor(ROWS)), ROWS),
    ]
    for tensor, values in made:
        assert (type(tensor), tensor.tolist()) == (kind, values)
        assert tensor.dtype == (vb.float64 if kind is Tensor else vb.float32)
        assert isinstance(tensor, vb.Tensor)


def test_a_constructor_copies_and_loses_no_precision():
    source = np.array([0.1])
    t = Tensor(source)
    source[0] = 1
    assert t.item() == Tensor([0.1]).item() == Tensor.scalar(0.1).item() == (Tensor(1) + 0.1).item() == 0.1


def test_random_tensors_have_their_moments_and_follow_their_seed(kind):
    shape = (200, 50)
    for draw, mean, deviation in [
        (lambda seed: kind.random(shape, seed=seed), 0, 1 / math.sqrt(3)),
        (lambda seed: kind.random(shape, 2, 5, seed), 3.5, math.sqrt(3) / 2),
        (lambda seed: kind.random_normal(shape, 3, 2, seed), 3, 2),
        (lambda seed: kind.xavier_init(*shape, seed), 0, math.sqrt(2 / 250)),
        (lambda seed: kind.he_init(*shape, seed), 0, 0.1),
    ]:
        t = draw(0)
        assert (type(t), t.shape) == (kind, shape)
        assert_allclose([t.data.mean(), t.data.std()], [mean, deviation], atol=0.03 * deviation)
        assert t.tolist() == draw(0).tolist() != draw(1).tolist()
    vb.manual_seed(0)
    first, second = kind.random(shape).tolist(), kind.random(shape).tolist()
    vb.manual_seed(0)
    kind.random(shape, seed=5)
    assert first == kind.random(shape).tolist() != second


def test_shape_and_index_members(kind):
    t = kind(2, 3, 4)
    assert (t.shape, t.rank, t.length, t.size) == ((2, 3, 4), 3, 24, 24)
    assert t.get_flat_index(1, 2, 3) == t.get_flat_index([-1, -1, -1]) == 23
    assert [t.get_indices(i) for i in range(24)] == list(np.ndindex(2, 3, 4))


def test_arithmetic_follows_numpy_and_keeps_the_kind(kind):
    t = kind(ROWS)
    for result, values in [
        (t + t - 1, [[1, 3, 5], [7, 9, 11]]),
        (np.float32([1, 2, 3]) * t / 2, [[0.5, 2, 4.5], [2, 5, 9]]),
        (t.elementwise_multiply(t), [[1, 4, 9], [16, 25, 36]]),
        (t.matmul(t.transpose()), [[14, 32], [32, 77]]),
        (t.get_column(0) + t.get_row(-1), [[5, 6, 7], [8, 9, 10]]),
        (t.sum(0), [5, 7, 9]),
        (t.mean(-1), [2, 5]),
        (t.mean(), 3.5),
        (t[1, 2], 6),
        (t.apply(lambda x: math.floor(x / 2) if x > 2 else -x), [[-1, -2, 1], [2, 2, 3]]),
    ]:
        assert type(result) is kind
        assert_allclose(result.numpy(), np.array(values, result.dtype), rtol=1e-6, strict=True)
    assert (t.total_sum(), t.l2_norm()) == (21, math.sqrt(91))
    assert (type(TensorF(1) + Tensor(1)), type(t > 0), type(t.argmax())) == (Tensor, vb.Tensor, vb.Tensor)


def test_copies_out_are_independent(kind):
    t = kind.wrap(kind(ROWS).data, 2, 3)
    for copy, dtype, shape in [
        (t.to_array(), np.float32, (6,)),
        (t.to_double_array(), np.float64, (6,)),
        (t.to_doubles(), np.float64, (6,)),
        (t.to_2d_array(), np.float32, (2, 3)),
        (t.to_2d_array_double(), np.float64, (2, 3)),
        (t.to_tensor().data, np.float64, (6,)),
        (t.clone().data, t.dtype, (6,)),
    ]:
        assert_array_equal(copy, np.array(ROWS, dtype).reshape(shape), strict=True)
        copy[:] = 0
    t.get_row(0).clear()
    assert t.tolist() == ROWS


def test_fill_clear_and_copy_from(kind):
    t = kind(2)
    t.fill(3)
    assert t.tolist() == [3, 3]
    t.copy_from(Tensor([1, 2]))
    assert t.tolist() == [1, 2]
    t.clear()
    assert t.tolist() == [0, 0]


def test_variables_get_gradients_of_their_own_kind_and_can_be_trained(kind):
    source = kind([1, 2])
    w = kind.variable(source)
    assert (w.is_variable, source.is_variable, w.gradient) == (True, False, None)
    (w.clone().to_tensor() * w).sum().backward()
    assert (type(w.gradient), w.gradient.tolist()) == (kind, [2, 4])
    training.SGD([w], lr=0.25).step()
    assert (w.tolist(), source.tolist()) == ([0.5, 1], [1, 2])
    w.gradient, w.is_variable = None, False
    assert (w.grad, w.requires_grad) == (None, False)


def test_printing(kind, capsys):
    kind([1, 2]).print("w")
    assert capsys.readouterr().out == f"w: {kind.__name__}([1., 2.], shape=(2,), dtype={kind(1).dtype})\n"
    assert "..." in repr(kind(5000))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda t: Tensor([1, 2, 3], 2, 2), ValueError, r"3 values, which do not fill shape \(2, 2\)"),
        (lambda t: Tensor(2, -1), ValueError, "at least 0"),
        (lambda t: Tensor.from_2d_array([1]), ValueError, "rank 2"),
        (lambda t: Tensor.random(2, 1, 0), ValueError, "min must not be above max"),
        (lambda t: Tensor.random_normal(2, 0, -1), ValueError, "must not be negative"),
        (lambda t: Tensor.he_init(0, 2), ValueError, "at least 1"),
        (lambda t: Tensor.variable(t).apply(math.sin), RuntimeError, "no gradient"),
        (lambda t: t.get_row(2), IndexError, "index 2 is out of range"),
        (lambda t: t.get_flat_index(0, 3), IndexError, "index 3 is out of range for axis 1"),
        (lambda t: t.get_indices(6), IndexError, "index 6 is out of range"),
        (lambda t: t.copy_from([1, 2, 3]), ValueError, r"\(2, 3\) and \(3,\)"),
        (lambda t: t.fill([1, 2, 3]), TypeError, "one number"),
        (lambda t: t[0].to_2d_array(), ValueError, "rank 2"),
    ],
)
def test_bad_input_names_the_cause_and_changes_nothing(call, error, cause):
    t = Tensor(ROWS)
    with pytest.raises(error, match=cause):
        call(t)
    assert t.tolist() == ROWS
