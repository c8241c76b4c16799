"""Tensors and modules among JAX's own transforms."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import vbtensor as vb
from vbtensor import layers, training

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
Y = np.array([0, 2, 1, 1], np.int32)


def tied():
    model = layers.Sequential(layers.Linear(3, 3), layers.Tanh(), layers.Linear(3, 3))
    model[2].weight = model[0].weight
    return model


def loss(model, x=X, y=Y):
    return layers.cross_entropy(model(x), y).array


def close(a, b):
    np.testing.assert_allclose(
        *(x.numpy() if isinstance(x, vb.Tensor) else x for x in (a, b)), rtol=1e-5, atol=1e-6
    )


def test_jax_grad_gives_a_model_of_the_tapes_gradients():
    model = tied()
    gradients = jax.jit(jax.grad(loss))(model)
    layers.cross_entropy(model(X), Y).backward()
    assert len(jax.tree.leaves(model)) == 3 and gradients[2].weight is gradients[0].weight
    for gradient, parameter in zip(gradients.parameters(), model.parameters(), strict=True):
        close(gradient, parameter.grad)


def test_per_example_gradients():
    model = tied()
    each = jax.vmap(jax.grad(lambda m, x, y: loss(m, x[None], y[None])), (None, 0, 0))(model, X, Y)
    layers.cross_entropy(model(X[2:3]), Y[2:3]).backward()
    close(each[0].weight[2], model[0].weight.grad)


def test_an_ensemble():
    def make(key):
        with vb.rng(key):
            return tied()

    ensemble = jax.vmap(make)(jax.random.split(jax.random.key(0), 5))
    outputs = jax.vmap(lambda model: model(X))(ensemble)
    assert outputs.shape == (5, 4, 3) and outputs[0].tolist() != outputs[3].tolist()
    close(outputs[3], jax.tree.map(lambda a: a[3], ensemble)(X))


def test_any_leaf_survives_a_round_trip():
    model = tied()
    labels = jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path), model)
    assert jax.tree.structure(labels) == jax.tree.structure(model) and "weight" in jax.tree.leaves(labels)[0]
    assert repr(jax.tree.map(lambda _: "leaf", vb.ones(1))) == "Tensor('leaf')"


def test_jax_jit_sees_changed_weights_and_modes():
    model = layers.Sequential(layers.Linear(3, 3), layers.LeakyReLU(0.5))
    forward = jax.jit(lambda model, x: model(x))
    close(forward(model, X), model(X))
    model[1].negative_slope = 0.1
    layers.init.ones_(model[0].weight)
    close(forward(model, vb.tensor(X)), model(X))


def test_export_with_a_symbolic_batch():
    model = layers.Sequential(
        layers.Conv2D(1, 2, 3),
        layers.BatchNorm(2),
        layers.MaxPool2D(2),
        layers.Flatten(),
        layers.Linear(8, 3),
    ).eval()
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 6, 6, 1"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: model(x).softmax().array))(shape)
    x = vb.randn(3, 6, 6, 1)
    close(exported.call(x.array), model(x).softmax())


def test_an_optax_loop_follows_the_imperative_one():
    vb.manual_seed(0)
    model = layers.Sequential(
        layers.Linear(3, 5, bias=False), layers.BatchNorm(5), layers.Dropout(0.2), layers.Linear(5, 3)
    )
    model[3].bias.requires_grad = False
    parameters, rest = model.partition()
    assert list(parameters) == ["0.weight", "1.weight", "1.bias", "3.weight"]
    transform = optax.sgd(0.1)

    def objective(parameters, rest, key):
        inside = vb.combine(parameters, rest)
        with vb.rng(key):
            return loss(inside), inside.partition()[1]

    @jax.jit
    def step(parameters, rest, state, key):
        gradients, rest = jax.grad(objective, has_aux=True)(parameters, rest, key)
        updates, state = transform.update(gradients, state)
        return optax.apply_updates(parameters, updates), rest, state

    state, optimizer = transform.init(parameters), training.SGD(model.parameters(), lr=0.1)
    for key in jax.random.split(jax.random.key(0), 3):
        parameters, rest, state = step(parameters, rest, state, key)
        with vb.rng(key):
            layers.cross_entropy(model(X), Y).backward()
        optimizer.step(), optimizer.zero_grad()
    for name, value in vb.combine(parameters, rest).state_dict().items():
        close(value, model.state_dict()[name])
    with pytest.raises(ValueError, match=r"disagree about \['0.weight'"):
        vb.combine({}, rest)


def test_no_grad_inside_a_transform_stops_gradients_and_outside_does_not():
    def f(x):
        with vb.no_grad():
            constant = vb.square(x)
        return (constant * x).array

    with vb.no_grad():
        assert jax.grad(f)(3.0) == 9 and jax.grad(lambda x: vb.square(x).array)(3.0) == 6


def test_forward_mode_and_compiled_functions_inside_transforms():
    f = vb.jit(lambda x: vb.softmax(vb.relu(x) * x).array)
    close(jax.jacfwd(f)(X[0]), jax.jacrev(lambda x: jax.nn.softmax(jax.nn.relu(x) * x))(X[0]))


def test_float64_needs_the_whole_transform_in_64_bit_mode():
    model = tied().to(vb.float64)
    with pytest.raises(TypeError, match="enable_x64"):
        jax.grad(loss)(model)
    layers.cross_entropy(model(X), Y).backward()
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            jax.grad(loss)(model)[0].weight.numpy(), model[0].weight.grad.numpy(), atol=1e-15
        )


def test_a_bad_label_under_a_transform_is_nan_and_never_clamped():
    assert np.isnan(jax.jit(loss)(tied(), X, np.array([0, 1, 2, 3]))).item()


def test_arrays_on_the_left_keep_the_tape():
    x = vb.ones(2, requires_grad=True)
    (jnp.ones(2) * x + np.ones(2, np.float32) @ x).sum().backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_numpy_and_dlpack_both_ways(dtype):
    source = np.array([1, 2], dtype)
    tensors = vb.tensor(source), vb.from_dlpack(source)
    source[0] = 9
    for tensor in tensors:
        for array in np.asarray(tensor), np.from_dlpack(tensor), tensor.numpy():
            assert (array.tolist(), array.dtype) == ([1, 2], dtype)
    for export in np.asarray, np.from_dlpack, np.mean:
        with pytest.raises(RuntimeError, match="drop its gradient"):
            export(vb.ones(2, requires_grad=True))


@pytest.mark.torch
def test_dlpack_with_pytorch_shares_nothing():
    import torch

    tensor = vb.from_dlpack(torch.ones(2))
    torch.from_dlpack(tensor).zero_()
    assert tensor.tolist() == [1, 1]


def test_importing_changes_no_setting_and_starts_no_backend():
    program = (
        "import jax; before = dict(jax.config.values); import vbtensor.layers, vbtensor.training;"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "jax.config.update('jax_num_cpu_devices', 3); assert len(jax.devices('cpu')) == 3"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.torch
def test_a_pytorch_tensor_is_read_as_an_array(mode):
    import torch

    double, given = mode(lambda x: vb.multiply(x, 2)), torch.ones(2)
    assert double(given).tolist() == vb.jit(lambda x: x * 2)(given).tolist() == [2, 2]
    assert double(given.add_(1)).tolist() == [4, 4] and (vb.ones(2) == given).tolist() == [False, False]
    for unreadable in torch.ones(2, requires_grad=True), torch.ones(2, dtype=torch.bfloat16):
        with pytest.raises(TypeError, match=r"PyTorch.*vb\.from_dlpack"):
            double(unreadable)
