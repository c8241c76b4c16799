import functools
import math

import numpy as np
import pytest
from scipy import stats

import vbtensor as vb
import vbtensor.torch as torch
from vbtensor.torch import distributions as D

from .optim_table import assert_same

A, B = [[0.6, 1.4, 2.5], [3.0, 0.8, 1.7]], [0.5, 1.5, 2.5]
SHARES, MATRIX = [[0.2, 0.3, 0.5], [0.6, 0.1, 0.3]], [[2.0, 0.3, 0.1], [0.3, 1.0, -0.2], [0.1, -0.2, 1.5]]
COUNTS = [[0.0, 1.0, 3.0], [2.0, 2.0, 0.0]]

# Each is made by `make(module, a, b)`, and has a value within its support.
FAMILIES = {
    **{
        name: (lambda D, a, b, name=name: getattr(D, name)(a, b), SHARES)
        for name in ("Normal", "Laplace", "Cauchy", "Gumbel", "LogNormal", "Gamma", "Beta")
    },
    **{
        name: (lambda D, a, b, name=name: getattr(D, name)(a * b), SHARES)
        for name in ("Exponential", "HalfNormal", "HalfCauchy", "Chi2", "Dirichlet")
    },
    "Uniform": (lambda D, a, b: D.Uniform(-a, b + 1), SHARES),
    "StudentT": (lambda D, a, b: D.StudentT(a, b, b), SHARES),
    "Poisson": (lambda D, a, b: D.Poisson(a * b), COUNTS),
    "Geometric": (lambda D, a, b: D.Geometric(logits=a - b), COUNTS),
    "Bernoulli": (lambda D, a, b: D.Bernoulli(a / (a + b)), [0.0, 1.0, 1.0]),
    "Binomial": (lambda D, a, b: D.Binomial(4, logits=a - b), COUNTS),
    "Multinomial": (lambda D, a, b: D.Multinomial(4, a * b), COUNTS),
    "Categorical": (lambda D, a, b: D.Categorical(logits=a * b), [[2, 0], [1, 1]]),
    "Categorical with a 0": (lambda D, a, b: D.Categorical((a - 0.7).relu() * b), [0, 2]),
    "OneHotCategorical": (lambda D, a, b: D.OneHotCategorical(a * b), [0.0, 1.0, 0.0]),
    "by covariance": (lambda D, a, b: D.MultivariateNormal(a, a.new_tensor(MATRIX) + b.diag()), SHARES),
    "by precision": (lambda D, a, b: D.MultivariateNormal(a, None, a.new_tensor(MATRIX) + b.diag()), SHARES),
    "by factor": (lambda D, a, b: D.MultivariateNormal(b, scale_tril=a.diag_embed()), SHARES),
    "Independent": (lambda D, a, b: D.Independent(D.Normal(a, b), 1), SHARES),
    "Mixture": (lambda D, a, b: D.MixtureSameFamily(D.Categorical(a), D.Normal(a, b)), [0.3, 1.0]),
    "squashed": (lambda D, a, b: D.TransformedDistribution(D.Normal(a, b), D.TanhTransform(1)), SHARES),
    "chained": (
        lambda D, a, b: D.TransformedDistribution(
            D.Normal(0.0, b),
            [D.AffineTransform(a, -b, 1), D.SoftplusTransform(), D.PowerTransform(b), D.SigmoidTransform()],
        ),
        [0.6, 0.7, 0.9],
    ),
    "composed": (
        lambda D, a, b: D.TransformedDistribution(
            D.Gamma(a, b),
            D.ComposeTransform([D.ExpTransform().inv, D.IndependentTransform(D.TanhTransform(), 1)]),
        ),
        SHARES,
    ),
}


def facts(torch, make, value):
    """What the distribution says of itself, with the gradient of each answer."""
    a, b = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (A, B))
    D, x = torch.distributions, torch.tensor(np.array(value))
    p, q = make(D, a, b), make(D, a + 0.05, b * 1.5)
    questions = {
        **{name: functools.partial(getattr, p, name) for name in ("mean", "mode", "variance", "stddev")},
        "log_prob": lambda: p.log_prob(x),
        "expanded": lambda: p.expand(p.batch_shape).log_prob(x),
        "cdf": lambda: p.cdf(x).detach(),
        "icdf": lambda: p.icdf(torch.tensor(0.3, dtype=torch.float64)),
        "entropy": p.entropy,
        "support": p.enumerate_support,
        "kl": lambda: D.kl_divergence(p, q),
    }
    drawn = p.sample()
    found = {
        "shapes": [tuple(s) for s in (p.batch_shape, p.event_shape, drawn.shape)],
        "dtype": str(drawn.dtype),
    }
    found["flags"] = p.has_rsample, p.has_enumerate_support, drawn.requires_grad
    for name, ask in questions.items():
        try:
            y = ask()
        except NotImplementedError:
            continue
        found[name] = [y]
        # PyTorch's derivative of digamma is good to only 1e-10, in float64 too.
        has_digamma = isinstance(p, D.Gamma | D.Beta | D.Dirichlet | D.StudentT)
        if name == "log_prob" or (name in ("entropy", "kl") and not has_digamma):
            found[name] += torch.autograd.grad(
                y.tanh().sum(), [a, b], retain_graph=True, materialize_grads=True
            )
    return found


@pytest.mark.torch
@pytest.mark.parametrize("name", FAMILIES)
def test_a_distribution_says_what_pytorchs_does(name):
    import torch as real

    real.set_default_dtype(real.float64)  # or its Multinomial takes a log-factorial in float32
    try:
        got, expected = facts(torch, *FAMILIES[name]), facts(real, *FAMILIES[name])
    finally:
        real.set_default_dtype(real.float32)
    assert expected.keys() - got.keys() <= {"kl"}
    assert_same(
        {key: got[key] for key in got if key in expected},
        {key: expected[key] for key in got if key in expected},
        1e-9,
        1e-11,
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: D.Normal(1.0, 2.0), stats.norm(1, 2)),
        (lambda: D.Laplace(1.0, 2.0), stats.laplace(1, 2)),
        (lambda: D.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
        (lambda: D.Exponential(2.0), stats.expon(0, 0.5)),
    ],
)
def test_draws_and_densities_follow_scipy(ours, theirs):
    torch.manual_seed(0)
    draws = ours().sample((2000,))
    assert stats.kstest(draws.numpy(), theirs.cdf).pvalue > 1e-3
    np.testing.assert_allclose(ours().log_prob(draws), theirs.logpdf(draws.numpy()), rtol=1e-5, atol=1e-5)


def test_a_categorical_draws_by_its_probabilities_and_never_an_impossible_class():
    torch.manual_seed(0)
    drawn = D.Categorical(torch.tensor([[1.0, 0.0, 3.0], [0.0, 1.0, 0.0]])).sample((4000,))
    assert (drawn.dtype, drawn.shape) == (torch.int64, (4000, 2))
    assert set(drawn[:, 0].tolist()) == {0, 2} and set(drawn[:, 1].tolist()) == {1}
    assert (drawn[:, 0] == 2).float().mean().item() == pytest.approx(0.75, abs=0.03)


def test_the_log_prob_of_a_draw_has_the_gradient_of_reinforce():
    logits = torch.zeros(4, requires_grad=True)
    policy = D.Categorical(logits=logits)
    policy.log_prob(action := policy.sample()).backward()
    assert logits.grad.tolist() == pytest.approx([(i == action.item()) - 0.25 for i in range(4)])


def test_expand_widens_the_batch_of_what_is_inside():
    wide = D.Independent(D.LogNormal(torch.zeros(3), 1.0), 1).expand((2,))
    assert (wide.batch_shape, wide.event_shape, wide.base_dist.loc.shape) == ((2,), (3,), (2, 3))


def test_invalid_parameters_and_values_raise():
    with pytest.raises(ValueError, match="Normal"):
        D.Normal(0.0, -1.0)
    with pytest.raises(ValueError, match="probs"):
        D.Categorical(torch.tensor([math.nan, 1.0]))
    policy = D.Categorical(torch.ones(3))
    with pytest.raises(ValueError, match="support"):
        policy.log_prob(policy.sample().add_(3))
    with pytest.raises(RuntimeError, match="3 classes"):
        D.Categorical(torch.ones(3), validate_args=False).log_prob(torch.tensor(3))


def test_a_step_that_draws_and_validates_is_compiled_whole():
    mean = torch.nn.Parameter(torch.ones(3))

    @vb.jit
    def step():
        q = D.Normal(mean, 1.0)
        loss = D.kl_divergence(q, D.Normal(0.0, 1.0)).sum() + 0 * q.log_prob(q.rsample()).sum()
        loss.backward()
        return loss.detach()

    assert step().item() == pytest.approx(1.5) and mean.grad.tolist() == [1, 1, 1]
    assert step.report().way == "compiled"


def test_each_family_has_pytorchs_module():
    from vbtensor.torch.distributions.categorical import Categorical

    assert Categorical is D.Categorical and D.log_normal.LogNormal is D.LogNormal
    with pytest.raises(NotImplementedError, match="Wishart"):
        _ = D.Wishart
