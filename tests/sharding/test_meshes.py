"""Sharded models on the four simulated devices."""

import copy
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import vbtensor as vb
import vbtensor.torch as torch
from vbtensor import layers, training
from vbtensor.layers.models import Bert, Llama

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((8, 32), "float32"), RNG.integers(4, size=8)
SIZES = {
    "vocab_size": 40,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}


def mesh_of(*sizes):
    return jax.make_mesh(sizes, ("data", "model")[: len(sizes)])


def part(x):
    return x.array.addressable_shards[0].data.shape


def mlp():
    vb.manual_seed(0)
    return layers.Sequential(
        layers.Linear(32, 64, False), layers.BatchNorm(64), layers.Dropout(0.2), layers.Linear(64, 4)
    )


def stepper(model, optimizer, wrap):
    def step(x, y):
        loss = layers.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    step = wrap(step)
    return lambda count: [step(X, Y).item() for _ in range(count)]


@pytest.mark.parametrize("wrap", [lambda f: f, vb.jit], ids=["plain", "compiled"])
def test_a_run_goes_on_as_it_was_when_its_model_is_spread_and_gathered(wrap):
    model = mlp()
    expected = stepper(model, training.AdamW(model.parameters(), 0.01), vb.jit)(6)
    model = mlp()
    steps = stepper(model, optimizer := training.AdamW(model.parameters(), 0.01), wrap)
    found = steps(2)
    vb.shard(model, mesh_of(4))
    found += steps(2)
    moments = [
        x for name, x in optimizer.state_dict()["param_groups"][0]["state"].items() if x.shape == (32, 64)
    ]
    assert [part(x) for x in (model[0].weight, *moments, copy.deepcopy(model)[0].weight)] == [(8, 64)] * 4
    model.to("cpu")
    assert part(model[0].weight) == (32, 64)
    np.testing.assert_allclose(found + steps(2), expected, atol=1e-5)


def test_gradients_and_writes_keep_the_layout(mode):
    model = vb.shard(mlp(), mesh_of(2, 2), {"0.*": P("model", "data")})
    for _ in range(2):
        mode(lambda x: model(x).sum().backward())(X)
    model.load_state_dict(mlp().state_dict())
    layers.init.zeros_(model[0].weight)
    assert part(model[0].weight) == part(model[0].weight.grad) == (16, 32)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"*.wieght": P("data")}, "'\\*.wieght' matches no tensor"),
        ({"weight": P(None, "data")}, r"axis 1 of weight, \(8, 6\), does not divide among the 4"),
        ({"weight": P("model")}, "does not fit weight"),
        ({"bias": P(None, "data")}, "does not fit bias"),
    ],
)
def test_a_bad_rule_changes_nothing(rules, message):
    with pytest.raises(ValueError, match=message):
        vb.shard(model := layers.Linear(8, 6), mesh_of(4), rules)
    assert model.weight.device == jax.devices()[0]


def test_a_step_on_other_devices_than_its_model_is_refused():
    with pytest.raises(ValueError, match="runs on one mesh"):
        vb.jit(vb.shard(mlp(), mesh_of(4)), devices=jax.devices()[:2])(X)


def test_a_model_that_is_built_in_parts_is_the_same_on_any_mesh():
    vb.manual_seed(0)
    expected, after = (
        vb.shard(lambda: layers.Linear(32, 64), jax.devices()[:1]).weight.numpy(),
        vb.rand(2).tolist(),
    )
    vb.manual_seed(0)
    model = vb.shard(lambda: layers.Linear(32, 64), jax.devices())
    np.testing.assert_allclose(model.weight.numpy(), expected, atol=1e-7)
    assert part(model.weight) == (8, 64) and model.weight.requires_grad and vb.rand(2).tolist() == after


def test_pretrained_weights_are_read_in_parts(tmp_path, monkeypatch):
    from vbtensor.layers.models import published

    (model := Llama(**SIZES).to(vb.bfloat16)).save_pretrained(tmp_path)
    sizes, read = [], published.read_part
    monkeypatch.setattr(published, "read_part", lambda *given: [x := read(*given), sizes.append(x.size)][0])
    loaded = Llama.from_pretrained(tmp_path, mesh=mesh_of(2, 2), rules=Llama.sharding_rules)
    assert max(sizes) == 40 * 32 // 2 and part(loaded.blocks[0].down_proj.weight) == (24, 16)
    assert (
        loaded.generate([1, 2, 3], 4, 0).tolist() == model.to(vb.float32).generate([1, 2, 3], 4, 0).tolist()
    )
    Bert(**SIZES).save_pretrained(tmp_path)
    assert Bert.from_pretrained(tmp_path, num_classes=2, mesh=mesh_of(4)).pooler.weight.std().item() > 0.01


def test_fit_resumes_from_a_file_on_a_mesh_and_from_a_folder_on_one_device(tmp_path):
    pytest.importorskip("orbax.checkpoint")

    def run(epochs, path, mesh=None):
        model = mlp() if mesh is None else vb.shard(mlp(), mesh)
        optimizer, loader = training.AdamW(model.parameters(), 0.01), partial(training.DataLoader, (X, Y), 4)
        options = {
            "checkpoint": tmp_path / path,
            "devices": mesh,
            "accumulate": 2,
            "callbacks": [training.EarlyStopping(9)],
        }
        return training.fit(
            model, optimizer, layers.cross_entropy, loader(), epochs, validation=loader(), **options
        )["val_loss"]

    expected, _, _ = run(2, "whole"), run(1, "file"), run(1, "folder", mesh_of(2, 2))
    np.testing.assert_allclose([run(2, "file", mesh_of(4)), run(2, "folder")], [expected] * 2, atol=1e-5)
    assert (tmp_path / "file").is_file() and len(list((tmp_path / "folder").iterdir())) == 1
    max((tmp_path / "folder").rglob("d/*"), key=lambda path: path.stat().st_size).write_bytes(b"cut")
    with pytest.raises(ValueError, match="is damaged"):
        training.load(tmp_path / "folder", model=mlp())


def test_a_pytorch_program_is_sharded_by_its_own_axes(tmp_path):
    pytest.importorskip("orbax.checkpoint")

    def run(mesh, resume=False):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4))
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        if mesh:
            vb.shard(model, mesh, {"0.weight": P("model", None)})
        if resume:
            training.load(tmp_path / "run", model=model, optimizer=optimizer)

        @vb.jit(devices=mesh)
        def step(x, y):
            (loss := torch.nn.functional.cross_entropy(model(x), y)).backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        losses = [step(torch.tensor(X), torch.tensor(Y)).item() for _ in range(3 if mesh else 6)]
        if mesh:
            held = model[0].weight, optimizer.state[model[0].weight]["exp_avg"]
            assert [sorted(part(x._held())) for x in held] == [sorted((64 // mesh.shape["model"], 32))] * 2
            training.save(tmp_path / "run", model=model, optimizer=optimizer)
        return losses

    np.testing.assert_allclose(run(mesh_of(2, 2)) + run(mesh_of(1, 4), resume=True), run(None), atol=1e-5)
