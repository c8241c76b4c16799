"""No number is narrowed unless the user asked for it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

T = 1700000000  # float32 cannot tell it from the next integer


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: vb.arange(100000).sum(), 4999950000),
        (lambda: vb.tensor([50000]) * 50000, 2500000000),
        (lambda: vb.tensor([2**40]) + 1, 2**40 + 1),
        (lambda: vb.arange(100000, dtype=vb.int32).sum(), 4999950000),
        (lambda: vb.full((3,), 2**30, vb.int32).cumsum()[-1], 3 * 2**30),
        (lambda: vb.full((3,), 2**31, vb.uint32).sum(), 3 * 2**31),
        (lambda: vb.full((5,), 100, vb.int8).prod(), 10**10),
        (lambda: (vb.ones(50000) > 0).sum() ** 2, 2500000000),
        (lambda: vb.tensor([True]) * 50000 * 50000, 2500000000),
        (lambda: vb.where([True], 50000, 0) * 50000, 2500000000),
        (lambda: vb.ones(1, dtype=int) * 50000 * 50000, 2500000000),
        (lambda: vb.square(50000), 2500000000),
        (lambda: vb.tensor([0.0, 1.0]).argmax() * 2**40, 2**40),
        (lambda: vb.tensor([0.0, 1.0]).argsort()[1] * 2**40, 2**40),
        (lambda: vb.tensor([0.0, 1.0]).topk(1)[1] * 2**40, 2**40),
        (lambda: vb.randperm(2).max() * 2**40, 2**40),
        (lambda: vb.randint(-3, -2, (1,)) * 2**40, -3 * 2**40),
        (lambda: vb.multinomial([0.0, 1.0], 1) * 2**40, 2**40),
    ],
)
def test_integers_that_the_user_did_not_narrow_have_64_bits(mode, compute, expected):
    result = mode(compute)()
    assert (result.dtype, result.item()) == (vb.int64, expected)


def test_integers_give_float32_whatever_their_width(mode):
    @mode
    def floats(x, k):
        return x / 2, x * k, x.exp(), vb.op(jnp.sinc)(x), vb.op(lambda i: i + jnp.ones(2))(x)

    assert {y.dtype for y in floats(vb.arange(2), 0.5)} == {vb.float32}
    assert mode(lambda x, k: x - k)(vb.tensor([T + 1]), float(T)).item() == 1


def test_a_seed_draws_the_same_integers_in_32_and_in_64_bits():
    def draw(dtype):
        with vb.rng(0):
            return vb.randint(-5, 5, (20,), dtype).tolist()

    assert draw(vb.int32) == draw(None)


def difference(layer):
    with vb.no_grad():
        layer.weight.copy_(np.reshape([1, -1], layer.weight.shape))
    return layer


@pytest.mark.parametrize(
    ("make", "shape", "expected"),
    [
        (lambda: difference(layers.Linear(2, 1, bias=False)), (1, 2), [1]),
        (lambda: difference(layers.Conv1D(1, 1, 2, bias=False)), (1, 2, 1), [1]),
        (lambda: difference(layers.Conv2D(2, 1, 1, bias=False)), (1, 1, 1, 2), [1]),
        (lambda: difference(layers.ConvTranspose2D(2, 1, 1, bias=False)), (1, 1, 1, 2), [1]),
        (lambda: layers.LayerNorm(2, eps=0), (1, 2), [1, -1]),
        (lambda: layers.GroupNorm(1, 2, eps=0), (1, 2), [1, -1]),
        (lambda: layers.BatchNorm(1, eps=0), (2, 1), [1, -1]),
    ],
)
@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (np.float64([T + 1, T]), vb.float32),
        (np.int64([T + 1, T]), vb.float32),
        (np.float32([257, 256]), vb.bfloat16),
    ],
    ids=["float64", "int64", "float32 into bfloat16"],
)
def test_a_layer_rounds_its_result_and_not_its_input(mode, make, shape, expected, data, dtype):
    layer = make().to(dtype)

    @mode
    def run(x):
        y = layer(x)
        y.sum().backward()
        return y

    y = run(data.reshape(shape))
    assert (y.dtype, layer.weight.grad.dtype, y.flatten().tolist()) == (dtype, dtype, expected)


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_a_recurrent_layer_reads_all_of_a_float64_input(mode, kind):
    layer = kind(2, 3)
    with vb.no_grad():
        layer.cells[0].weight_ih.copy_([[1], [-1]])
    found, expected = (mode(layer)(np.array([[x] * 2]))[0] for x in ([T + 1.0, T], [1.0, 0.0]))
    assert found.dtype == vb.float32
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-6)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_graph_layer_reads_all_of_a_float64_input(mode, outputs):
    layer, adjacency = layers.GraphConv(2, outputs), layers.normalized_adjacency([], 1)
    with vb.no_grad():
        layer.weight.copy_([[1], [-1]])
    y = mode(layer)(np.array([[T + 1.0, T]]), adjacency)
    assert (y.dtype, y.tolist()) == (vb.float32, [[1] * outputs])


def test_attention_reads_all_of_float64_keys(mode):
    keys = np.array([[T + 1.0], [T]])
    y = mode(vb.scaled_dot_product_attention)(vb.ones(1, 1), keys, vb.tensor([[1.0], [0.0]]))
    assert y.dtype == vb.float32 and y.item() == pytest.approx(1 / (1 + np.exp(-1)))


def test_a_list_beside_float64_keeps_its_digits(mode):
    @mode
    def results(x):
        rows = [[T + 1.0], [-T]]
        return (
            (x * [T + 1.0, -T]).sum(),
            x @ rows,
            vb.linear(x, rows),
            vb.concat([x * -T / 2, [T + 1.0]]).sum(),
        )

    assert [y.item() for y in results(vb.ones(2, dtype=vb.float64))] == [1] * 4


def test_tables_and_lists_of_arrays_keep_their_dtype():
    class Table:  # like pandas', it has no dtype of its own
        def __array__(self, dtype=None, copy=None):
            return np.array([[T + 1.0]])

    assert vb.tensor(Table()).item() == vb.tensor([np.array([T + 1.0])]).item() == T + 1


def test_a_float_that_a_compiled_function_computes_keeps_its_digits():
    later = vb.jit(lambda t: t + 1)(float(T))
    assert later.item() == T + 1 and (later * vb.ones(1)).dtype == vb.float32


def test_float64_closed_over_by_a_jax_transform_is_refused():
    layer, x = layers.Linear(2, 1), np.array([T + 1.0, T])
    with pytest.raises(TypeError, match="enable_x64"):
        jax.grad(lambda layer: layer(x).sum().array)(layer)


def test_running_statistics_stay_float32_in_a_half_precision_model(mode):
    layer = layers.BatchNorm(1, momentum=0.01).to(vb.bfloat16)
    step, x = mode(layer), vb.tensor([[9.0], [11.0]], vb.bfloat16)
    for _ in range(300):
        y = step(x)
    assert y.dtype == vb.bfloat16 and layer.running_mean.item() == pytest.approx(10 * (1 - 0.99**300), 1e-4)


def test_a_half_precision_cells_state_stays_float32(mode):
    cell = layers.GRUCell(1, 1).to(vb.bfloat16)
    cell.load_state_dict(
        {n: vb.zeros_like(x) for n, x in cell.state_dict().items()} | {"bias_ih": [0, 6, 20]}
    )
    step, h = mode(vb.no_grad(cell.forward)), None
    for _ in range(400):
        h = step(vb.zeros(1, 1, dtype=vb.bfloat16), h)
    assert h.item() == pytest.approx(1 - (1 + np.exp(-6)) ** -400, 1e-4)


@pytest.mark.parametrize("loss", [layers.mse_loss, layers.l1_loss, lambda *x: 2 * layers.huber_loss(*x)])
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_a_loss_reads_all_of_its_target(mode, loss, dtype):
    value = mode(loss)(vb.tensor([float(T)]), np.array([T + 1], dtype))
    assert (value.dtype, value.item()) == (vb.float32, 1)
