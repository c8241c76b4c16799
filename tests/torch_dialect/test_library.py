"""The dialect's modules under the library's `fit`, checkpoints, `vb.jit` and JAX."""

import copy

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import vbtensor as vb
import vbtensor.torch as torch
from vbtensor import training
from vbtensor.torch import nn
from vbtensor.torch.nn import functional as F

IMAGES = np.random.default_rng(0).standard_normal((8, 2, 4, 4), np.float32)
LABELS = np.arange(8) % 3


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(16, 3))


def stepper(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        model[0].weight.data[0, :, 1].mul_(0.5)
        return loss.detach()

    return step


def assert_same_state(got, wanted):
    assert list(got.state_dict()) == list(wanted.state_dict())
    torch.testing.assert_close(got.state_dict(), wanted.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("compile", [torch.compile, vb.jit])
def test_a_compiled_step_leaves_what_the_plain_one_does(model, compile):
    twin, batch = copy.deepcopy(model), (torch.tensor(IMAGES), torch.tensor(LABELS))
    row, plain, compiled = twin[4].weight.detach()[1], stepper(model), compile(stepper(twin))
    for _ in range(4):
        assert compiled(*batch).item() == pytest.approx(plain(*batch).item(), 1e-4)
    assert_same_state(twin, model)
    assert row.tolist() == twin[4].weight[1].tolist()


SHARING = {
    "returns a view": ("lambda x, y: x[1]", "f(a, b).add_(4)", "a"),
    "returns its argument": ("lambda x, y: x", "f(a, b)[0].add_(4)", "a"),
    "returns a view of a global": ("lambda x, y: b.t()", "f(a, a)[0].zero_()", "b"),
    "returns a tensor and its view": ("lambda x, y: (z := x * 2, z[0])", "c, d = f(a, b); c += 1", "d"),
    "returns two views": ("lambda x, y: ((z := x * 2)[0], z.t())", "c, d = f(a, b); c += 1", "d"),
    "writes to a view": ("lambda x, y: x.mul_(2).sum()", "f(a[0], b)", "a"),
    "writes to a base": ("lambda x, y: x.mul_(2).sum()", "c = a[0]; f(a, b)", "c"),
    "reads a global view of what it wrote": ("lambda x, y: x.mul_(2).sum() + row", "c = f(b, a)", "c"),
    "writes to a global view of what it reads": ("lambda x, y: row.mul_(2) + x", "c = f(b, a)", "c"),
    "reads a view of what it wrote": ("lambda x, y: x.mul_(2).sum() + y", "c = f(a, a[0])", "c"),
    "reads a view of a global that it wrote": ("lambda x, y: b.mul_(2).sum() + y", "c = f(a, b[0])", "c"),
    "reads a view of a weight that it stepped": (
        "lambda x, y: (w.sum().backward(), sgd.step(), y * 1)[2]",
        "c = f(a, w.detach())",
        "c",
    ),
}


@pytest.mark.parametrize("compile", [torch.compile, vb.jit])
@pytest.mark.parametrize("case", SHARING)
def test_memory_is_shared_across_a_compiled_call(compile, case):
    function, program, shown = SHARING[case]

    def results(wrapped):
        names = {"b": torch.ones(2, 2), "w": torch.ones(2, requires_grad=True)}
        names |= {"sgd": torch.optim.SGD([names["w"]], 0.5), "f": wrapped(eval(function, names))}
        names["row"] = names["b"][0]
        for _ in range(4):
            names["a"] = torch.arange(4.0).view(2, 2).clone()
            exec(program, names)
            yield names[shown].tolist()

    assert list(results(compile)) == list(results(lambda f: f))


def test_a_global_may_get_its_first_view_after_the_trace():
    total = torch.ones(2)
    step = vb.jit(lambda x: total.mul_(2).sum() + x)
    assert step(torch.ones(2)[0]).item() == 5
    assert step(total[0]).item() == 12


def test_a_step_skips_its_python():
    model, data = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU(True)), torch.rand(8, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    @vb.jit
    def step(x):
        optimizer.zero_grad()
        (loss := model(x).sum()).backward()
        optimizer.step()
        return loss.detach()

    for batch in data.chunk(4):
        step(batch.clone())
    assert step.report().way == "compiled", step.report().reason


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(), F.cross_entropy, vb.cross_entropy])
def test_fit_takes_the_steps_of_a_plain_loop(model, loss):
    twin = copy.deepcopy(model)
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(twin(torch.tensor(IMAGES)), torch.tensor(LABELS)).backward()
        optimizer.step()
    loader = training.DataLoader((IMAGES, LABELS), batch_size=8)
    training.fit(model, training.SGD(model.parameters(), lr=0.1), loss, loader, epochs=3)
    assert_same_state(model, twin)
    with torch.no_grad():
        wanted = twin.eval()(torch.tensor(IMAGES)).numpy()
    np.testing.assert_allclose(training.predict(model, IMAGES), wanted, 1e-4, 1e-5)


def test_a_checkpoint_holds_pytorchs_layout(model, tmp_path):
    twin = copy.deepcopy(model)
    stepper(model)(torch.tensor(IMAGES), torch.tensor(LABELS))
    training.save(tmp_path / "model.safetensors", model=model)
    training.load(tmp_path / "model.safetensors", model=twin)
    assert_same_state(twin, model)
    stored = load_file(tmp_path / "model.safetensors")
    assert {(4, 2, 3, 3), (3, 16)} <= {x.shape for x in stored.values()}


def test_an_average_follows_the_weights(model):
    average, before = training.EMA(model, 0.75), model[0].weight.detach().clone()
    average.update()
    model[0].weight.data.add_(1)
    average.update()
    torch.testing.assert_close(average.module[0].weight.detach(), before + 0.25)


def test_jax_differentiates_a_module(model):
    x = torch.tensor(IMAGES)
    parameters, rest = model.eval().partition()
    slopes = jax.grad(lambda p: vb.combine(p, rest)(x).square().sum()._native().array)(parameters)
    model(x).square().sum().backward()
    sizes = [p.grad.norm().item() for p in model.parameters()]
    assert sorted(np.linalg.norm(g.ravel()) for g in jax.tree.leaves(slopes)) == pytest.approx(
        sorted(sizes), 1e-4
    )


@pytest.mark.parametrize("turned", [False, True])
def test_a_write_to_the_end_of_a_large_shared_array_is_seen(turned):
    array = np.full((700, 600), np.nan, "float32")
    array = array.T if turned else array
    x = torch.from_numpy(array)
    copied = x.clone()
    array[-1, -1] = 3
    assert x.nansum().item() == 3 and copied.nansum().item() == 0
