import copy
import inspect
import io
import math
import pickle

import numpy as np
import pytest

import vbtensor as vb
import vbtensor.torch as torch
from vbtensor.core import deferred
from vbtensor.torch import nn, optim
from vbtensor.torch.amp.grad_scaler import GradScaler

from .optim_table import assert_same, carried


def rosenbrock(torch, **options):
    x = torch.tensor([-1.2, 1.0], dtype=torch.float64, requires_grad=True)
    optimizer, visited = torch.optim.LBFGS([x], **options), []

    def closure():
        optimizer.zero_grad()
        visited.append(x.tolist())
        loss = 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
    return [*visited, x.tolist()]


@pytest.mark.torch
@pytest.mark.parametrize(
    "options", [{}, {"lr": 1e-3, "max_iter": 3, "max_eval": 9}, {"lr": 40, "history_size": 2}]
)
def test_the_line_search_visits_pytorchs_points(options):
    import torch as real

    got, expected = (rosenbrock(side, line_search_fn="strong_wolfe", **options) for side in (torch, real))
    np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-9)


def trainer(torch, kind, **options):
    model = torch.nn.Linear(3, 2)
    model.load_state_dict({"weight": torch.arange(6.0).view(2, 3) / 7, "bias": torch.ones(2)})
    optimizer = getattr(torch.optim, kind)(model.named_parameters(), **options)

    def step():
        optimizer.zero_grad()
        model(torch.arange(3.0)).square().sum().backward()
        optimizer.step()

    return model, optimizer, step


@pytest.mark.torch
def test_saved_state_goes_both_ways():
    import torch as real

    for giver, taker in (real, torch), (torch, real):
        model, optimizer, step = trainer(giver, "AdamW", lr=0.1)
        twin, other, other_step = trainer(taker, "AdamW")
        step()
        giver.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
        for each, saved in zip((twin, other), taker.load(io.BytesIO(file.getvalue())), strict=True):
            each.load_state_dict(saved)
        step(), other_step()
        assert_same([twin.weight, other.state_dict()], [model.weight, optimizer.state_dict()], 1e-5, 1e-7)


def test_lbfgs_finds_the_minimum():
    assert rosenbrock(torch, line_search_fn="strong_wolfe")[-1] == pytest.approx([1, 1], abs=1e-4)


def stepped(optimizer, gradient=1.0):
    params = [p for group in optimizer.param_groups for p in group["params"]]
    for p in params:
        p.grad = torch.full_like(p, gradient)
    optimizer.step()
    return params[0].tolist()


def test_sgd_does_not_damp_its_first_step():
    optimizer = optim.SGD([nn.Parameter(torch.zeros(()))], lr=1, momentum=0.5, dampening=0.25)
    assert not optimizer.state
    assert [stepped(optimizer) for _ in range(2)] == [-1, -2.25]


def test_state_can_be_edited_and_replaced():
    optimizer = optim.SGD([p := nn.Parameter(torch.zeros(2))], lr=1, momentum=0.5)
    stepped(optimizer)
    optimizer.state[p]["momentum_buffer"][0] = 0
    assert stepped(optimizer) == [-2, -2.5]
    optimizer.state[p]["momentum_buffer"] = (whole := torch.full((3,), 2.0))[1:]
    assert stepped(optimizer) == [-4, -4.5] and whole.tolist() == [2, 2, 2]


def test_each_parameter_has_its_own_count():
    optimizer = optim.Adam([a := nn.Parameter(torch.zeros(1)), b := nn.Parameter(torch.zeros(1))])
    stepped(optimizer)
    optimizer.state[a]["step"].zero_()
    stepped(optimizer)
    assert [optimizer.state[p]["step"].item() for p in (a, b)] == [1, 2]


def test_a_step_reaches_the_memory_that_a_parameter_shares():
    array = np.zeros(3, np.float32)
    stepped(optim.SGD([nn.Parameter(torch.from_numpy(array)[1:])], lr=1))
    assert array.tolist() == [0, -1, -1]


def test_a_parameter_that_is_listed_twice_takes_two_steps():
    with pytest.warns(UserWarning, match="duplicate"):
        optimizer = optim.SGD([nn.Parameter(torch.zeros(()))] * 2, lr=1)
    assert stepped(optimizer) == -2


def test_state_has_its_parameters_dtype():
    optimizer = optim.Adam(
        [nn.Parameter(torch.zeros((), dtype=x)) for x in (torch.bfloat16, torch.float32)], 0.5
    )
    assert stepped(optimizer) == -0.5
    assert [own["exp_avg"].dtype for own in optimizer.state.values()] == [torch.bfloat16, torch.float32]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_as_the_original_does(duplicate):
    stepped(optimizer := optim.Adam([nn.Parameter(torch.zeros(1))]))
    assert stepped(duplicate(optimizer), 3.0) == stepped(optimizer, 3.0)


def test_hooks_run_once_round_the_step_of_a_subclass():
    class Logged(optim.SGD):
        def step(self):
            log.append("step")
            super().step()

    log, optimizer = [], Logged([nn.Parameter(torch.zeros(1))])
    optimizer.register_step_pre_hook(lambda *_: log.append("before"))
    optimizer.register_step_post_hook(lambda *_: log.append("after"))
    stepped(optimizer)
    assert log == ["before", "step", "after"]


def test_mistakes_raise_and_signatures_are_real():
    assert "fused" in inspect.signature(optim.AdamW).parameters
    with pytest.raises(ValueError, match="empty"):
        optim.SGD([])
    with pytest.raises(ValueError, match="betas"):
        optim.Adam([torch.zeros(1)], betas=(0.9, 1.0))
    with pytest.raises(NotImplementedError, match="differentiable"):
        optim.Adam([torch.zeros(1)], differentiable=True)


def test_a_plain_loop_is_one_program_whatever_the_rate():
    _, optimizer, step = trainer(torch, "Adam")
    step()
    before = deferred.counts()["seen"]
    for optimizer.param_groups[0]["lr"] in 0.1, 0.2, 0.3:
        step()
    assert deferred.counts()["seen"].keys() == before.keys()


@pytest.mark.parametrize("compiled", [torch.compile, vb.jit])
def test_a_compiled_step_follows_a_scheduler_without_tracing_again(compiled):
    def run(wrap):
        model, optimizer, step = trainer(torch, "Adam")
        scheduler, step = optim.lr_scheduler.OneCycleLR(optimizer, 0.5, 10), wrap(step)
        for _ in range(5):
            step(), scheduler.step()
        return getattr(step, "_jitted", step), optimizer, [model.weight, optimizer.state_dict()]

    step, _alive, got = run(compiled)
    assert (step.report().way, step.trace_count) == ("compiled", 1)
    assert_same(got, run(lambda step: step)[2], 1e-5, 1e-7)


def test_a_compiled_step_sees_loaded_state_and_a_scheduler_inside():
    def run(wrap):
        model, optimizer, step = trainer(torch, "SGD", lr=0.01, momentum=0.9)
        scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        step, both = wrap(step), wrap(lambda plain=step: (scheduler.step(), plain()))
        step(), step()
        saved = carried(optimizer.state_dict(), torch)
        step(), optimizer.load_state_dict(saved), step(), step()
        both(), both(), both()
        return [model.weight, optimizer.state_dict(), scheduler.last_epoch]

    assert_same(run(torch.compile), run(lambda step: step), 1e-5, 1e-7)


def test_a_grad_scaler_skips_an_overflow_and_grows_again():
    optimizer = optim.SGD([p := nn.Parameter(torch.zeros(()))], lr=1)
    scaler, history = GradScaler("cpu", 8.0, growth_interval=2), []
    for slope in 1.0, math.inf, 1.0, 1.0:
        optimizer.zero_grad()
        scaler.scale(p * slope).backward()
        scaler.step(optimizer), scaler.update()
        history.append((p.item(), scaler.get_scale()))
    assert history == [(-1, 8), (-1, 4), (-2, 4), (-3, 8)]
