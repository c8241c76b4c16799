"""`vb.profile` says which module and op each time belongs to. No test here depends on how long they take."""

import numpy as np
import pytest

import vbtensor as vb
import vbtensor.torch as torch
from vbtensor import layers, training
from vbtensor.compiler import profiler

X = np.random.default_rng(0).standard_normal((8, 16, 16, 32), np.float32)


class Net(vb.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = layers.Conv2D(32, 32, 3), layers.Sequential(layers.Linear(32, 64))

    def forward(self, x):
        return self.head(self.conv(x)).square().mean()


def training_step():
    vb.manual_seed(0)
    model = Net()
    optimizer = training.SGD(model.parameters(), lr=0.1)

    def step(x):
        (loss := model(x)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def test_a_step_is_told_by_module_and_op_and_computes_the_same(mode):
    plain, step = mode(training_step()), mode(training_step())
    losses = [step(X).item()]
    with vb.profile() as found:
        losses += [step(X).item() for _ in range(2)]
    assert losses == [plain(X).item() for _ in range(3)]
    places = {"Net/Conv2D": "conv2d", "Net/Sequential/Linear": "linear"}
    wanted = {(module, op + way) for module, op in places.items() for way in ("", "_backward")}
    assert wanted <= {row[:2] for row in found.rows}
    total = sum(row.seconds for row in found.rows)
    assert 0 < total <= found.seconds and sum(found.by("op").values()) == pytest.approx(total)
    assert "Net/Conv2D" in str(found) and len(found.table(2).splitlines()) in (5, 6)


@pytest.mark.parametrize("way", [vb.no_grad, vb.op_by_op])
def test_single_ops_count_even_if_nothing_reads_them(way):
    model = Net()
    with vb.profile() as found, way():
        kept = model(X)
    assert ("Net/Conv2D", "conv2d") in {row[:2] for row in found.rows} and kept.shape == ()


def test_the_dialects_modules_are_named_too():
    model = torch.nn.Sequential(torch.nn.Linear(32, 8))
    with vb.profile() as found:
        model(torch.tensor(X)).tolist()
    assert "Sequential/Linear" in found.by("module")


@pytest.mark.parametrize(("side", "plain"), [(3, False), (9, True)])
def test_an_op_that_no_tuned_form_suits_is_marked(mode, side, plain):
    filters = vb.randn(side, side, 1, 32 if side == 3 else 32 * 33)
    convolve = mode(lambda x: vb.conv2d(x, filters, padding=1, groups=32))
    with vb.profile() as found:
        convolve(vb.tensor(np.tile(X, (4, 1, 1, 1)))).numpy()
    assert any(row.plain for row in found.rows if row.op == "conv2d") == plain
    assert ("conv2d *" in str(found)) == plain


def test_an_error_ends_the_profile_and_one_cannot_nest():
    with pytest.raises(RuntimeError, match="outside any other profile"), vb.profile(), vb.profile():
        pass
    with vb.profile() as found:
        pass
    assert found.rows == [] and "0.000 ms in ops" in str(found)
    with pytest.raises(ValueError, match="'line'"):
        found.by("line")


def test_time_is_shared_out_once():
    spans = [(0, 10, "while.1"), (1, 2, "dot"), (6, 7, "end: dot"), (5, 9, "add"), (8, 9, "sum")]
    times = profiler._own_times(*profiler._joined(spans))
    assert {name: time for (_, _, name), time in times.items()} == {
        "while.1": 2,
        "dot": 4,
        "add": 3.5,
        "sum": 0.5,
    }
