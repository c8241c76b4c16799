"""The C++ LSTM and GRU against the loop that a GPU gets."""

from functools import partial

import jax
import numpy as np
import pytest

from vbtensor.kernels import recurrent
from vbtensor.kernels.recurrent import cpp


def lstm(gates, lengths, reverse, x, *rest):
    return recurrent.recur(x, lengths, *rest, gates=gates, reverse=reverse)


@pytest.mark.parametrize(
    ("batch", "size", "lengths", "reverse"),
    [
        (1, 1, None, False),
        (11, 37, np.arange(11) % 6, True),
        (6, 16, np.arange(6), False),
        (9, 593, np.arange(9) % 6, True),
    ],
)
@pytest.mark.parametrize(("name", "states"), [("lstm", 2), ("gru", 1)])
def test_values_and_gradients_agree(
    name, states, batch, size, lengths, reverse, any_lstm, normal, natively, plainly, assert_close
):
    state, width, gates = [(batch, size)] * states, (2 + states) * size, getattr(recurrent, f"{name}_gates")
    arrays = normal(
        (5, batch, 3), (3, width), (size, width), (width,), (width,), *state, (5, batch, size), *state
    )
    arrays[2] /= size**0.5
    if batch > 4:
        arrays[0][0, 4, 1] = 1e30

    def both_passes(gates, *arrays):
        outputs, pull_back = jax.vjp(partial(lstm, gates, lengths, reverse), *arrays[: 5 + states])
        return outputs, pull_back(arrays[5 + states :])

    results = natively(f"{name} {name}_backward", partial(both_passes, gates), *arrays)
    assert_close(results, plainly(partial(both_passes, lambda *operands: gates(*operands)), *arrays))


def test_the_gates_keep_their_precision_near_zero_and_their_limits(any_lstm, dtype, natively):
    z = np.array([0, 1e-20, -1e-4, 0.17, -0.6, 3, -20, 100, -1e30, np.inf, -np.inf, np.nan], dtype)
    zeros, bias = np.zeros((1, len(z)), dtype), np.concatenate([z] * 4)
    weights = np.zeros((1, len(bias)), dtype), np.zeros((len(z), len(bias)), dtype), bias, None
    run = partial(lstm, recurrent.lstm_gates, np.array([1]), False)
    _, h, c = natively("lstm", run, np.zeros((2, 1, 1), dtype), *weights, zeros, zeros)
    with np.errstate(over="ignore"):
        gate = 1 / (1 + np.exp(-z.astype("float64")))
    cell = gate * np.tanh(z.astype("float64"))
    np.testing.assert_allclose([c[0], h[0]], [cell, gate * np.tanh(cell)], rtol=8 * np.finfo(dtype).eps)


def test_a_backward_pass_that_overwrites_the_gates_can_run_twice(any_lstm, normal, assert_close):
    given = normal((3, 2, 3), (3, 8), (2, 8), (8,), (8,), (2, 2), (2, 2))

    @jax.jit
    def twice(*given):
        outputs, pull_back = jax.vjp(partial(lstm, recurrent.lstm_gates, None, False), *given)
        return pull_back(outputs), pull_back(tuple(2 * y for y in outputs))

    first, second = twice(*given)
    assert_close(second, [2 * np.asarray(gradient) for gradient in first])


@pytest.mark.parametrize(
    "changed", [{}, {3: (1,), 4: (1,)}, {4: (8, 32)}, {4: (1, 32)}, {1: (3, 1), 3: (1,)}, {6: (8, 1)}]
)
def test_operands_that_need_broadcasting_stay_with_xla(changed):
    shapes = [(8, 8, 3), (3, 32), (8, 32), (32,), (32,), (8, 8), (8, 8)]
    x, *rest = (jax.ShapeDtypeStruct(changed.get(i, shape), "float32") for i, shape in enumerate(shapes))
    assert cpp.suits(x, [np.zeros(a.shape, "f") for a in rest[:4]], rest[4:]) == (not changed)


def test_a_bias_of_one_number_reaches_every_gate():
    rng, zeros = np.random.default_rng(0), np.zeros((8, 8), "float32")
    x, *weights = (rng.standard_normal(shape, "float32") for shape in ((8, 8, 3), (3, 32), (8, 32)))
    run = jax.jit(
        lambda bias: lstm(recurrent.lstm_gates, None, False, x, *weights, bias, bias, zeros, zeros)[0]
    )
    np.testing.assert_allclose(run(np.ones(1, "f")), run(np.ones(32, "f")), atol=1e-5)


def test_a_gpu_gets_one_loop_each_way_and_no_kernel():
    shapes = [(8, 8, 3), (3, 32), (8, 32), (32,), (32,), (8, 8), (8, 8)]
    gradient = jax.grad(lambda *operands: lstm(recurrent.lstm_gates, None, False, *operands)[0].sum())
    traced = jax.jit(gradient).trace(*(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))
    cuda = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert cuda.count("stablehlo.while") == 2 and "custom_call" not in cuda
    assert "@vbtensor_lstm_backward" in traced.lower().as_text()
