import jax
import numpy as np
import pytest
from scipy import stats

import vbtensor as vb

N = 20_000


@pytest.fixture(autouse=True)
def seeded():
    with vb.rng(0):
        yield


def assert_distributed(draws, probabilities):
    counts, possible = np.bincount(draws, minlength=len(probabilities)), np.array(probabilities) > 0
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], len(draws) * np.array(probabilities)[possible]).pvalue > 1e-3


def draw_everything():
    return [
        vb.rand(3),
        vb.randn(3),
        vb.randint(10**9, (3,)),
        vb.randperm(50),
        vb.multinomial(vb.ones(50), 9),
        vb.dropout(vb.ones(50)),
    ]


def test_a_seed_gives_the_same_numbers_eagerly_and_compiled_and_each_call_fresh_ones():
    runs = []
    for draw in (draw_everything, vb.jit(draw_everything)):
        vb.manual_seed(7)
        runs.append([[x.numpy() for x in draw()] for _ in range(2)])
    for (first, second), compiled in zip(zip(*runs[0], strict=True), zip(*runs[1], strict=True), strict=True):
        assert not np.array_equal(first, second)
        np.testing.assert_allclose([first, second], compiled, rtol=1e-6)


def test_the_state_can_be_saved_and_a_block_can_have_its_own():
    state = vb.get_rng_state()
    expected = vb.rand(3).tolist()
    vb.set_rng_state(state)
    inner = []
    for key in (5, np.int64(5), jax.random.key(5), jax.random.PRNGKey(5), 2**32 + 5):
        with vb.rng(key):
            inner.append(vb.rand(3).tolist())
    assert inner[0] == inner[1] == inner[2] == inner[3] != inner[4]
    assert vb.rand(3).tolist() == expected


@pytest.mark.parametrize("dtype", [None, vb.float64])
def test_rand_and_randn_have_their_distributions(dtype):
    for draw, name in ((vb.rand, "uniform"), (vb.randn, "norm")):
        values = draw(N, dtype=dtype).numpy()
        assert values.dtype == (vb.float32 if dtype is None else dtype)
        assert stats.kstest(values, name).pvalue > 1e-3
        assert (values != values.astype(np.float32)).any() == (dtype is not None)


def test_half_precision_keeps_the_tails_and_stays_below_one():
    like = vb.zeros(N, dtype=vb.bfloat16)
    assert vb.randn_like(like).max().item() > 3.3
    assert vb.rand_like(like).max().item() < 1


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-2, 2, None),
        (0, 2**31, None),
        (-(2**31), 2**30, None),  # a remainder of 32 bits would make the first third twice as likely
        (-128, 128, vb.int8),
        (2**40, 2**40 + 4, vb.int64),
        (0, 2**64, vb.uint64),
    ],
)
def test_randint_is_uniform_up_to_the_limits_of_its_dtype(low, high, dtype):
    values = vb.randint(low, high, (N,), dtype)
    assert values.dtype == (vb.int64 if dtype is None else dtype)
    assert_distributed([(value - low) * 4 // (high - low) for value in values.tolist()], [0.25] * 4)


def test_randperm_is_a_permutation():
    order = vb.randperm(50)
    assert order.dtype == vb.int64
    assert sorted(order.tolist()) == list(range(50)) != order.tolist()


def test_multinomial_draws_in_proportion_and_never_a_weight_of_zero():
    weights, shares = np.float32([0, 1, 0, 3, 4, 0]), [0, 1 / 8, 0, 3 / 8, 4 / 8, 0]
    assert_distributed(vb.multinomial(weights * 8e37, N, replacement=True).numpy(), shares)
    rows = vb.multinomial(np.tile(weights, (N, 1)), 3).numpy()
    assert_distributed(rows[:, 0], shares)
    assert (np.sort(rows) == [1, 3, 4]).all()


def test_dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask():
    x = vb.ones(N, requires_grad=True)
    y = vb.dropout(x, 0.75)
    y.sum().backward()
    assert_distributed(y.numpy().astype(int), [0.75, 0, 0, 0, 0.25])
    assert x.grad.tolist() == y.tolist()
    assert vb.dropout(x, 0).tolist() == vb.dropout(x, training=False).tolist() == x.tolist()
    assert not vb.grad(vb.dropout(x, 1).sum(), x)[0].numpy().any()


def test_a_traced_dropout_rate_is_not_rounded_to_half_precision():
    x, masks = vb.ones(N, dtype=vb.bfloat16), []
    for dropout in (vb.dropout, vb.jit(lambda x, p: vb.dropout(x, p))):
        vb.manual_seed(0)
        masks.append(dropout(x, 0.9).tolist())
    assert masks[0] == masks[1]


@pytest.mark.parametrize(
    ("draw", "error", "words"),
    [
        (lambda: vb.rand(2, dtype=vb.int32), TypeError, "vb.randint"),
        (lambda: vb.randint(0, 10), TypeError, "give a size"),
        (lambda: vb.randint(3, 3, ()), ValueError, r"\[3, 3\)"),
        (lambda: vb.randint(0, 257, (), vb.uint8), ValueError, "fit uint8"),
        (lambda: vb.multinomial([1.0, -1.0], 1), ValueError, "not logits"),
        (lambda: vb.multinomial([1.0, np.nan], 1), ValueError, "finite"),
        (lambda: vb.multinomial([1.0, 0.0], 2), ValueError, "has 1 usable weights and needs 2"),
        (lambda: vb.dropout([1.0], 1.5), ValueError, "from 0 to 1, got 1.5"),
        (lambda: vb.manual_seed(0.5), TypeError, "must be an int"),
        (lambda: vb.set_rng_state([1, 2]), ValueError, "two uint32"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_drawn(draw, error, words):
    state = vb.get_rng_state()
    with pytest.raises(error, match=words):
        draw()
    assert (vb.get_rng_state() == state).all()
