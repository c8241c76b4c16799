import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

both_modes = pytest.mark.parametrize("mode", [lambda f: f, vb.jit], ids=["eager", "compiled"])
WEIGHTS = np.float32([[0, 0.75, 0], [0, 0, -0.5], [0.25, 0, 0]])
CURRENTS = np.random.default_rng(0).uniform(0, 1, (2, 6, 3)).astype(np.float32)


def by_hand(currents, cotangent, decay, threshold, slope):
    """The spikes, and the gradients of the currents and weights by backpropagation through time."""
    potentials = [np.zeros_like(currents[:, 0])]
    for current in currents.swapaxes(0, 1):
        fired = potentials[-1] > threshold
        potentials.append(decay * (potentials[-1] - threshold * fired) + current + fired @ WEIGHTS)
    spikes = np.stack(potentials[1:], 1) > threshold
    d_currents, d_weights, later = np.zeros_like(currents), np.zeros_like(WEIGHTS), potentials[0]
    for t in reversed(range(currents.shape[1])):
        d_weights += spikes[:, t].T @ later
        surrogate = 1 / (1 + slope * abs(potentials[t + 1] - threshold)) ** 2
        d_currents[:, t] = later = (cotangent[:, t] + later @ WEIGHTS.T) * surrogate + decay * later
    return spikes, d_currents, d_weights


def test_a_neuron_leaks_fires_above_the_threshold_and_keeps_the_excess():
    layer, state, history = layers.LIF(decay=0.5), None, []
    for current in [1.0, 1.0, 0.0, 2.0]:
        spikes, state = layer.step([current], state)
        history.append((spikes.item(), state.item()))
    assert history == [(0, 1), (1, 1.5), (0, 0.25), (1, 2.125)]


@both_modes
def test_a_recurrent_layer_matches_backpropagation_by_hand(mode):
    recurrent = vb.SparseCsr.from_dense(WEIGHTS)
    recurrent.values = vb.Parameter(recurrent.values)
    layer = layers.LIF(0.8, 0.9, recurrent=recurrent, slope=2)
    currents, cotangent = vb.tensor(CURRENTS, requires_grad=True), CURRENTS[::-1] - 0.5

    def run():
        spikes, _ = layer(currents)
        spikes.backward(cotangent)
        return spikes.detach()

    spikes, d_currents, d_weights = by_hand(CURRENTS, cotangent, 0.8, 0.9, 2)
    assert 0.2 < spikes.mean() < 0.8
    np.testing.assert_array_equal(mode(run)().numpy(), spikes)
    np.testing.assert_allclose(currents.grad.numpy(), d_currents, atol=1e-6)
    (values,) = layer.parameters()
    np.testing.assert_allclose(values.grad.numpy(), d_weights[WEIGHTS != 0], atol=1e-6)


@both_modes
def test_the_state_carries_a_run_on(mode):
    run = mode(layers.LIF(recurrent=vb.SparseCsr.from_dense(WEIGHTS)).forward)
    whole, end = run(CURRENTS.astype(np.float64))
    second, also_end = run(CURRENTS[:, 3:], run(CURRENTS[:, :3])[1])
    assert whole.dtype == vb.float32
    np.testing.assert_array_equal(second.numpy(), whole.numpy()[:, 3:])
    np.testing.assert_allclose(also_end.numpy(), end.numpy(), atol=1e-6)


@both_modes
def test_the_potential_stays_float32_under_autocast(mode):
    linear, neurons = layers.Linear(1, 1, bias=False), layers.LIF(0.95)
    layers.init.ones_(linear.weight)
    spikes, state = mode(vb.autocast()(lambda x: neurons(linear(x))))(vb.full((1, 100, 1), 13 / 256))
    assert (spikes.sum().item(), spikes.dtype, state.dtype) == (1, vb.bfloat16, vb.float32)


@both_modes
def test_float64_currents_are_not_rounded_first(mode):
    layer = layers.LIF(recurrent=vb.SparseCsr.from_dense(WEIGHTS))
    assert mode(layer.forward)(np.array([[[1 + 1e-12, 1, 0]]]))[0].tolist() == [[[1, 0, 0]]]


@both_modes
@pytest.mark.parametrize("kind", [list, tuple, np.array, vb.tensor, vb.Parameter])
def test_each_neuron_may_have_its_own_settings(mode, kind):
    layer = layers.LIF(kind([0.5, 0.9]), kind([0.5, 1.0]), slope=kind([1.0, 2.0]))
    spikes, state = mode(layer.forward)(vb.full((1, 2, 2), 0.4))
    np.testing.assert_allclose(state.numpy(), np.float32([[0.6, 0.76]]), 1e-6, strict=True)
    assert spikes.tolist() == [[[0, 0], [1, 0]]]


@both_modes
def test_settings_that_are_parameters_get_gradients(mode):
    layer = layers.LIF(vb.Parameter([0.5, 0.9]), vb.Parameter(1.0), slope=[0, 5])
    mode(lambda x: layer(x)[0][:, 1].sum().backward())(vb.full((1, 2, 2), 0.4))
    surrogate = np.array([1, 1 / (1 + 5 * 0.24) ** 2])
    np.testing.assert_allclose(layer.decay.grad.numpy(), 0.4 * surrogate, 1e-5)
    np.testing.assert_allclose(layer.threshold.grad.item(), -surrogate.sum(), 1e-5)


def test_no_time_steps_leave_the_state_as_it_was():
    spikes, state = layers.LIF()(np.zeros((1, 0, 2)), [[0.5, 2]])
    assert (spikes.shape, state.tolist()) == ((1, 0, 2), [[0.5, 2]])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.LIF(128), "decay must be from 0 to 1, got 128"),
        (lambda: layers.LIF([0.5, 2]), "decay must be from 0 to 1"),
        (lambda: layers.LIF([0.5, 0.9])(CURRENTS[..., :1]), r"decay has shape \(2,\)"),
        (lambda: layers.LIF(threshold=0), "threshold must be above 0"),
        (lambda: layers.LIF(recurrent=WEIGHTS), "from_dense"),
        (lambda: layers.LIF(recurrent=vb.SparseCsr.from_dense(WEIGHTS[:2])), r"got \(2, 3\)"),
        (lambda: layers.LIF(recurrent=vb.SparseCsr.from_dense(WEIGHTS))(CURRENTS[..., :1]), "per neuron"),
        (lambda: layers.LIF()(CURRENTS[0]), r"layer\.step"),
        (lambda: layers.LIF()(CURRENTS, np.zeros(3)), r"state is \(3,\)"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=f"^LIF: .*{message}"):
        mistake()


@pytest.mark.parametrize("decay", [0.999, [0.999, 0.999], np.float32(0.999)])
def test_a_half_precision_model_keeps_leaking(mode, decay):
    spikes, _ = mode(layers.LIF(decay).to(vb.bfloat16))(vb.full((1, 1200, 2), 0.0009))
    assert spikes.sum().item() == 0


def test_settings_for_each_neuron_are_saved():
    layer = layers.LIF([0.5, 0.5])
    layer.load_state_dict(layers.LIF(vb.tensor([0.25, 0.75])).state_dict())
    assert layer.decay.tolist() == [0.25, 0.75]
