import pickle

import pytest

import vbtensor.torch as torch
from vbtensor.torch.optim import lr_scheduler, swa_utils

from .optim_table import assert_same, carried


def named(name, *args, **options):
    return lambda S, optimizer: getattr(S, name)(optimizer, *args, **options)


def warmed_up(S, optimizer):
    parts = [
        S.LinearLR(optimizer, 0.1, total_iters=3),
        S.CosineAnnealingLR(optimizer, 4),
        S.StepLR(optimizer, 2),
    ]
    return S.SequentialLR(optimizer, parts, [3, 8])


SCHEDULERS = {
    "step": named("StepLR", 3, 0.5),
    "multi-step": named("MultiStepLR", [2, 5, 5]),
    "exponential": named("ExponentialLR", 0.9),
    "constant": named("ConstantLR", 0.5, 4),
    "linear": named("LinearLR", 0.2, 0.8, 6),
    "polynomial": named("PolynomialLR", 7, 2.0),
    "lambda": named("LambdaLR", [lambda t: 1 / (t + 1), lambda t: 0.9**t]),
    "multiplicative": named("MultiplicativeLR", lambda t: 0.9),
    "cosine": named("CosineAnnealingLR", 5, 0.01),
    "restarts": named("CosineAnnealingWarmRestarts", 2, 2, 0.01),
    "cyclic": named("CyclicLR", 0.01, [0.1, 0.2], 2, 3, "triangular2"),
    "cyclic by step": named("CyclicLR", 0.01, 0.1, 3, mode="exp_range", gamma=0.9, cycle_momentum=False),
    "one cycle": named("OneCycleLR", 0.5, 14),
    "three phases": named("OneCycleLR", [0.5, 1], None, 7, 2, three_phase=True, anneal_strategy="linear"),
    "plateau": named("ReduceLROnPlateau", "max", 0.5, 1, cooldown=1, min_lr=0.02),
    "sequential": warmed_up,
    "chained": lambda S, optimizer: S.ChainedScheduler(
        [S.ConstantLR(optimizer), S.ExponentialLR(optimizer, 0.9)]
    ),
    "swa": lambda S, optimizer: S.SWALR(optimizer, 0.05, 4),
}


def optimizer_of(torch, kind="SGD", lr=0.1):
    groups = [{"params": [torch.zeros(1)]}, {"params": [torch.zeros(1)], "lr": 0.3}]
    return getattr(torch.optim, kind)(groups, lr=lr)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_rates_and_saved_state_are_pytorchs(name, kind):
    import torch as real

    def run(torch):
        optimizer, history = optimizer_of(torch, kind), []
        scheduler = SCHEDULERS[name](
            torch.optim.swa_utils if name == "swa" else torch.optim.lr_scheduler, optimizer
        )
        by_epoch = [[5], [1]] * (name not in ("plateau", "sequential", "chained"))
        for args in [[step % 5] * (name == "plateau") for step in range(12)] + by_epoch:
            history.append(carried([optimizer.state_dict(), scheduler.state_dict()], torch))
            scheduler.step(*args)
        return [*history, scheduler.get_last_lr()]

    assert_same(run(torch), run(real), 1e-12, 1e-15)


def rates(scheduler, count):
    found = []
    for _ in range(count):
        found.append(scheduler.get_last_lr()[0])
        scheduler.step()
    return found


def test_a_warm_up_hands_over_to_a_cosine():
    expected = [0.01, 0.04, 0.07, 0.1, 0.0853553, 0.05, 0.0146447, 0, 0.1]
    assert rates(warmed_up(lr_scheduler, optimizer_of(torch)), 9) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", [name for name in SCHEDULERS if name not in ("plateau", "swa")])
def test_a_resumed_schedule_equals_an_unbroken_one(name):
    first, second = (SCHEDULERS[name](lr_scheduler, optimizer_of(torch)) for _ in range(2))
    rates(first, 5)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(pickle.loads(pickle.dumps(first.state_dict())))
    assert rates(second, 6) == rates(first, 6)


def test_a_rate_that_is_a_tensor_is_changed_in_place():
    rate = torch.tensor(1.0)
    rates(lr_scheduler.ExponentialLR(optimizer_of(torch, lr=rate), 0.5), 2)
    assert rate.item() == 0.25


def test_a_subclass_needs_only_get_lr():
    class Harmonic(lr_scheduler._LRScheduler):
        def get_lr(self):
            return [rate / (self.last_epoch + 1) for rate in self.base_lrs]

    assert rates(Harmonic(optimizer_of(torch, lr=6.0)), 3) == [6, 3, 2]


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 3), ({"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.5)}, 3.75)]
)
def test_an_averaged_model_keeps_a_mean(options, expected):
    model = torch.nn.BatchNorm1d(1)
    averaged = swa_utils.AveragedModel(model, **options)
    for value in 1, 2, 6:
        model.weight.data.fill_(value)
        averaged.update_parameters(model)
    swa_utils.update_bn([torch.tensor([[0.0], [2.0]]), torch.tensor([[2.0], [4.0]])], averaged)
    assert (averaged.module.weight.item(), averaged.n_averaged.item()) == (expected, 3)
    assert averaged.module.running_mean.item() == 2
