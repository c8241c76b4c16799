"""Which dtype a result has, and what may stand beside a tensor."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers


def ones(dtype):
    return vb.ones(2, dtype=dtype)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (vb.float32, vb.float64, vb.float64),
        (vb.float16, vb.bfloat16, vb.float32),
        (vb.int64, vb.float32, vb.float32),
        (vb.int32, vb.bfloat16, vb.bfloat16),
        (vb.uint8, vb.int8, vb.int16),
        (vb.bool, vb.int64, vb.int64),
    ],
    ids=str,
)
def test_promotion_is_jaxs(a, b, result):
    for operation in (operator.mul, vb.maximum, operator.matmul, lambda *x: vb.concat(x)):
        assert operation(ones(a), ones(b)).dtype == result


def with_number(x, number):
    return [x * number, number - x, x / number, x**number, x.clip(number), vb.where(x > 1, x, number)]


@pytest.mark.parametrize("dtype", [vb.bfloat16, vb.float32, vb.float64], ids=str)
def test_a_number_neither_widens_a_tensor_nor_is_rounded_first(dtype):
    array = np.array([0.0625, 7, 9, 13]).astype(dtype)
    x = array.astype(float)
    exact = [x * 0.1, 0.1 - x, x / 0.1, x**0.1, x.clip(0.1), np.where(x > 1, x, 0.1)]
    for function, number in ((with_number, 0.1), (with_number, np.float64(0.1)), (vb.jit(with_number), 0.1)):
        for found, expected in zip(function(vb.tensor(array), number), exact, strict=True):
            assert found.dtype == dtype
            rtol = 0 if dtype == vb.bfloat16 else 2 * np.finfo(dtype).eps
            np.testing.assert_allclose(
                found.numpy().astype(float), expected.astype(dtype).astype(float), rtol
            )
    assert vb.stack([vb.ones((), dtype=dtype), 0.1]).tolist() == np.array([1, 0.1], dtype).tolist()


def test_results_do_not_remember_that_they_came_from_numbers():
    assert (vb.add(1.0, 2.0) * vb.ones(2, dtype=vb.bfloat16)).dtype == vb.float32
    assert (vb.where([True], 1, 0) * vb.ones(2, dtype=vb.int8)).dtype == vb.int64


def test_integers_with_numbers():
    pixels = vb.tensor([0, 255], vb.uint8)
    assert [y.dtype for y in (pixels + 1, pixels / 255, pixels * 0.5)] == [vb.uint8, vb.float32, vb.float32]
    assert (pixels / 255).tolist() == [0, 1]
    assert [(pixels != -1).tolist(), (pixels < 256).tolist()] == [[True, True]] * 2
    assert (vb.tensor([2**53 + 1], vb.int64) + 2**60).item() == 2**60 + 2**53 + 1
    assert (vb.ones(1) * 2**40).item() == 2**40
    assert [(vb.tensor([-7]) // 2).item(), (vb.tensor([-7]) % 2).item()] == [-4, 1]
    with pytest.raises(OverflowError, match="add: 256 does not fit in uint8"):
        pixels + 256


def test_a_large_uint32_does_not_turn_negative_beside_a_signed_integer():
    large, one = vb.tensor([3 * 10**9], vb.uint32), vb.tensor([1], vb.int32)
    assert [(large + one).item(), (one < large).item()] == [3 * 10**9 + 1, True]


@pytest.mark.parametrize("dtype", [vb.bool, vb.uint8, vb.int32, vb.int64], ids=str)
def test_float_functions_of_integers_give_floats(dtype):
    x = ones(dtype)
    for y in (x.exp(), x.sigmoid(), x.reciprocal(), x.softmax(), x / x):
        assert y.dtype == vb.float32
    assert x.mean().dtype == x.std().dtype == (vb.float64 if dtype == vb.int64 else vb.float32)


@pytest.mark.parametrize("convert", [np.float32, jnp.array, list])
@pytest.mark.parametrize(
    "operation", [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.matmul]
)
def test_an_array_on_either_side_keeps_the_tape(convert, operation):
    x, other = vb.tensor([1.0, 2.0], requires_grad=True), [3.0, 4.0]
    for apply in (operation, lambda a, b: operation(b, a)):
        found, expected = apply(x, convert(other)), apply(x, vb.tensor(other))
        assert found.tolist() == expected.tolist()
        assert vb.grad(found.sum(), x)[0].tolist() == vb.grad(expected.sum(), x)[0].tolist()


def test_an_array_on_the_left_of_a_comparison_gives_a_tensor():
    for array in (np.float32([1, 3]), jnp.array([1.0, 3.0]), np.float32(2)):
        assert isinstance(array < ones(vb.float32), vb.Tensor)


def test_a_gradient_has_the_dtype_of_its_tensor():
    x = vb.ones(2, requires_grad=True)
    (x * ones(vb.float64) + x.astype(vb.bfloat16)).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (vb.float32, [2, 2])


def test_numpys_64_bit_defaults_do_not_widen_a_float32_model():
    model = layers.Sequential(layers.Conv2D(1, 2, 1), layers.Flatten(), layers.Linear(2, 3))
    logits = model(np.ones((2, 1, 1, 1)))
    losses = layers.cross_entropy(logits, np.array([0, 1]), np.ones(3)), layers.mse_loss(logits, np.eye(2, 3))
    assert {y.dtype for y in (logits, *losses)} == {vb.float32}


def test_int64_labels_are_not_mistaken_for_float64_under_a_jax_transform():
    labels = vb.tensor(np.array([0, 1]))
    gradient = jax.grad(lambda x: layers.cross_entropy(x, labels).array)(jnp.zeros((2, 2)))
    assert gradient.tolist() == [[-0.25, 0.25], [0.25, -0.25]]


def test_a_bad_index_under_a_jax_transform_gives_nan_and_never_a_neighbour():
    """Nothing can raise there. JAX's "fill" and "drop" modes apply, where its default would clamp."""

    @jax.jit
    def use(x, i):
        x = vb.tensor(x)
        read = [x[i], x.take_along_axis(i), layers.cross_entropy(x.broadcast_to(3, 3), i, reduction="none")]
        x[i] = 0
        return vb.stack(read).array, x.array

    read, written = use(jnp.array([1.0, 2.0, 3.0]), jnp.array([1, 3, -4]))
    assert np.isnan(read).tolist() == [[False, True, True]] * 3
    assert written.tolist() == [1, 0, 3]
