"""The losses' options against PyTorch. Their formulas and gradients are rows of tests/ops/table.py."""

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

random = np.random.default_rng(0)
LOGITS, OTHER = 2 * random.standard_normal((2, 2, 3, 4))
SHARES = random.dirichlet(np.ones(4), (2, 3)) * [0, 1, 1, 1]
LABELS, WEIGHT = np.array([[0, 3, 1], [1, 2, 3]]), np.array([0.5, 1, 2, 0])

CASES = [
    ("cross_entropy", LABELS, {}),
    ("cross_entropy", LABELS, {"weight": WEIGHT, "ignore_index": 1}),
    ("cross_entropy", LABELS, {"weight": WEIGHT, "ignore_index": 1, "label_smoothing": 0.2}),
    ("cross_entropy", np.where(LABELS == 3, -100, LABELS), {"label_smoothing": 1.0}),
    ("cross_entropy", SHARES, {"weight": WEIGHT, "label_smoothing": 0.2}),
    ("binary_cross_entropy_with_logits", SHARES, {"weight": WEIGHT, "pos_weight": WEIGHT[::-1].copy()}),
    ("mse_loss", OTHER, {}),
    ("l1_loss", OTHER, {}),
    ("huber_loss", OTHER, {"delta": 0.7}),
    ("kl_div", SHARES, {}),
    ("kl_div", OTHER, {"log_target": True}),
]


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("name", "target", "options"), CASES)
def test_a_loss_and_its_gradient_are_pytorchs(name, target, options, reduction):
    import torch

    x, twin = vb.tensor(LOGITS, requires_grad=True), torch.tensor(LOGITS, requires_grad=True)
    loss = getattr(layers, name)(x, target, reduction=reduction, **options)
    operands = [twin, torch.tensor(target)]
    if name == "cross_entropy":  # PyTorch has the classes on axis 1
        operands = [t.movedim(-1, 1) if t.ndim == 3 else t for t in operands]
    options = {key: torch.tensor(v) if isinstance(v, np.ndarray) else v for key, v in options.items()}
    expected = getattr(torch.nn.functional, name)(*operands, reduction=reduction, **options)
    cotangent = np.asarray(np.random.default_rng(1).standard_normal(loss.shape))
    loss.backward(cotangent)
    expected.backward(torch.tensor(cotangent))
    np.testing.assert_allclose(loss.numpy(), expected.detach().numpy(), 1e-12, 1e-14, strict=True)
    np.testing.assert_allclose(x.grad.numpy(), twin.grad.numpy(), 1e-12, 1e-14)


def test_the_reductions_agree_with_one_another():
    each, total, mean, per_sample = (
        layers.kl_div(LOGITS, SHARES, reduction).numpy() for reduction in ("none", "sum", "mean", "batchmean")
    )
    assert each.shape == LOGITS.shape
    assert [total, mean, per_sample] == pytest.approx([each.sum(), each.mean(), each.sum() / 2], rel=1e-12)


def test_float_options_may_change_without_a_new_trace():
    def both(x, option):
        return layers.cross_entropy(x, LABELS, label_smoothing=option) + layers.huber_loss(
            x, OTHER, delta=option
        )

    compiled, x = vb.jit(both), vb.tensor(LOGITS, vb.float32)
    for option in (0.1, 0.6):
        assert compiled(x, option).item() == pytest.approx(both(x, option).item(), rel=1e-6)
    assert compiled.trace_count == 1


def test_a_loss_has_its_predictions_dtype_and_under_autocast_float32():
    x = vb.tensor(LOGITS, vb.bfloat16)
    assert layers.mse_loss(x, OTHER).dtype == layers.cross_entropy(x, LABELS).dtype == vb.bfloat16
    with vb.autocast():
        assert layers.mse_loss(x, OTHER).dtype == layers.cross_entropy(x, LABELS).dtype == vb.float32


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: layers.mse_loss(LOGITS, OTHER, "batchmean"), "reduction must be one of"),
        (
            lambda: layers.cross_entropy(LOGITS, LABELS, WEIGHT[:3]),
            r"one value per class, \(4,\), got \(3,\)",
        ),
        (lambda: layers.cross_entropy(LOGITS, LABELS, label_smoothing=2), "from 0 to 1, got 2"),
        (lambda: layers.cross_entropy(1.0, 0), r"\(\.\.\., classes\)"),
        (lambda: layers.huber_loss(LOGITS, OTHER, delta=0), "delta must be positive"),
        (lambda: layers.binary_cross_entropy_with_logits(WEIGHT, WEIGHT, pos_weight=OTHER), "pos_weight"),
    ],
)
def test_a_bad_option_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("wrap", [lambda f: f, vb.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("loss", "prediction", "target", "mean", "slope"),
    [
        (layers.mse_loss, [3e19] + [0.0] * 9, [0.0] * 10, 9e37, 6e18),
        (layers.mse_loss, [1e17] * 100_000, [0.0] * 100_000, 1e34, 2e12),
        (layers.l1_loss, [3e38, 0.0], [-3e38, 0.0], 3e38, 0.5),
        (layers.huber_loss, [3e38, 3e38], [0.0, 0.0], 3e38, 0.5),
        (layers.binary_cross_entropy_with_logits, [3e38, 3e38], [0.0, 0.0], 3e38, 0.5),
        (layers.cross_entropy, [[3e38, 0.0]] * 2, [1, 1], 3e38, 0.5),
    ],
)
def test_a_mean_that_fits_does_not_overflow_on_the_way(loss, prediction, target, mean, slope, wrap):
    x = vb.tensor(prediction, requires_grad=True)

    def step(target):
        (value := loss(x, target)).backward()
        return value

    assert [wrap(step)(vb.tensor(target)).item(), x.grad.numpy().flat[0]] == pytest.approx(
        [mean, slope], 1e-4
    )
