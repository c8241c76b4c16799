import jax
import numpy as np
import pytest
from scipy.special import expit

import vbtensor as vb
from vbtensor import layers

x = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)


def by_hand(cell, sequence):
    """The docstrings' formulas, for one sequence."""
    w = {name: p.numpy() for name, p in cell.named_parameters()}
    h, c, outputs = np.zeros(3), np.zeros(3), []
    for item in sequence:
        a, b = item @ w["weight_ih"] + w["bias_ih"], h @ w["weight_hh"] + w["bias_hh"]
        if isinstance(cell, layers.LSTMCell):
            i, f, g, o = np.split(a + b, 4)
            c = expit(f) * c + expit(i) * np.tanh(g)
            h = expit(o) * np.tanh(c)
        else:
            r, z = np.split(expit(a[:6] + b[:6]), 2)
            h = z * h + (1 - z) * np.tanh(a[6:] + r * b[6:])
        outputs.append(h)
    return np.reshape(outputs, (-1, 3)), h


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_each_direction_reads_only_a_sequences_own_length(kind):
    layer, lengths = kind(2, 3, bidirectional=True), np.array([4, 2, 0])
    padded = np.where((np.arange(4) < lengths[:, None])[..., None], x, np.nan)

    @vb.jit
    def run(x, lengths):
        output, state = layer(x, lengths=lengths)
        output.sum().backward()
        return output, state[0] if kind is layers.LSTM else state

    output, last = (y.numpy() for y in run(padded, lengths))
    for i, n in enumerate(lengths):
        onward, back = by_hand(layer.cells[0], x[i, :n]), by_hand(layer.reverse_cells[0], x[i, :n][::-1])
        np.testing.assert_allclose(output[i, :n], np.hstack([onward[0], back[0][::-1]]), atol=1e-5)
        np.testing.assert_allclose(last[:, i], [onward[1], back[1]], atol=1e-5)
        assert not output[i, n:].any()
    assert all(np.isfinite(p.grad.numpy()).all() for p in layer.parameters())


def test_a_cell_called_step_by_step_equals_the_formula():
    cell, state = layers.LSTMCell(2, 3), None
    for t in range(4):
        state = cell(x[:, t], state)
    np.testing.assert_allclose(state[0].numpy()[1], by_hand(cell, x[1])[1], atol=1e-5)


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_both_modes_of_differentiation_match_finite_differences(kind):
    with jax.enable_x64(True):
        parameters, rest = kind(2, 2).to(vb.float64).partition()

        @jax.jit
        def loss(parameters):
            return (vb.combine(parameters, rest)(x, lengths=[4, 2, 3])[0] ** 2).sum().array

        rng = np.random.default_rng(1)
        direction = {name: rng.normal(size=p.shape) for name, p in parameters.items()}
        ends = [loss({n: p + step * direction[n] for n, p in parameters.items()}) for step in (1e-6, -1e-6)]
        gradient = jax.grad(loss)(parameters)
        slopes = [
            jax.jvp(loss, [parameters], [direction])[1],
            sum(np.vdot(gradient[n], direction[n]) for n in gradient),
        ]
        np.testing.assert_allclose(slopes, (ends[0] - ends[1]) / 2e-6, rtol=1e-6)


def test_the_program_does_not_grow_with_the_length():
    layer = layers.LSTM(2, 3)
    gradient = jax.jit(jax.grad(lambda layer, x: layer(x)[0].sum().array))
    texts = [
        gradient.trace(layer, np.ones((1, n, 2))).lower(lowering_platforms=("cuda",)).as_text()
        for n in (8, 800)
    ]
    assert texts[0].count("\n") == texts[1].count("\n")
    assert texts[0].count("stablehlo.while") == 2  # one loop forward and one back


def test_dropout_acts_between_layers_only():
    assert vb.jit(layers.GRU(2, 3, dropout=1.0))(x)[0].numpy().std(axis=0).all()
    assert np.ptp(vb.jit(layers.GRU(2, 3, 2, dropout=1.0))(x)[0].numpy(), axis=0).max() < 1e-7


def test_an_empty_sequence_hands_the_state_back():
    output, state = layers.GRU(2, 3)(x[:, :0], vb.ones(1, 3, 3))
    assert output.shape == (3, 0, 3) and state.tolist() == np.ones((1, 3, 3)).tolist()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: layers.LSTM(3, 3)(x), ValueError, r"\(batch, length, 3\), got \(3, 4, 2\)"),
        (lambda: layers.LSTM(2, 3)(x, vb.ones(1, 3, 3)), ValueError, r"a pair \(h, c\)"),
        (lambda: layers.GRU(2, 3)(x, vb.ones(3, 3)), ValueError, r"\(1, 3, 3\), got \(3, 3\)"),
        (lambda: layers.GRU(2, 3)(x, lengths=[1, 2]), ValueError, "one for each sequence"),
        (lambda: layers.GRU(2, 3)(x, lengths=[1, 2, 5]), IndexError, "a length of 5"),
        (lambda: layers.GRU(2, 3, batch_first=False), ValueError, "always batch first"),
        (lambda: layers.GRUCell(2, 3)(x), ValueError, r"\(batch, 2\)"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
