import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

random = np.random.default_rng(0)
X, COTANGENT = 3 + 2 * random.standard_normal((2, 4, 5, 2, 3))
WEIGHT, BIAS = random.standard_normal((2, 3))


def batch_norm(**options):
    layer = layers.BatchNorm(3, **options).to(vb.float64)
    with vb.no_grad():
        for parameter, values in zip(layer.parameters(), (WEIGHT, BIAS), strict=False):
            parameter.copy_(values)
    return layer


@pytest.mark.parametrize("compiled", [False, True])
def test_training_uses_the_batch_and_evaluation_the_running_statistics(compiled):
    layer, rows = batch_norm(eps=0.01, momentum=0.25), X.reshape(-1, 3)

    def forward(x):
        return layer(x).detach()

    forward = vb.jit(forward) if compiled else forward
    trained, mean, variance = forward(X), 0.25 * rows.mean(0), 0.75 + 0.25 * rows.var(0, ddof=1)
    layer.eval()
    for y, m, v in ((trained, rows.mean(0), rows.var(0)), (forward(X), mean, variance)):
        np.testing.assert_allclose(y.numpy(), (X - m) / np.sqrt(v + 0.01) * WEIGHT + BIAS, atol=1e-12)
    np.testing.assert_allclose(
        [layer.running_mean.numpy(), layer.running_var.numpy()], [mean, variance], 1e-12
    )
    assert not layer.running_mean.requires_grad


def test_the_gradients_match_finite_differences_to_second_order():
    layer = batch_norm()

    def forward(x, weight, bias):
        vars(layer).update(weight=weight, bias=bias)  # gradcheck's leaves are not Parameters
        return layer(x)

    assert vb.gradcheck(forward, [vb.tensor(a, requires_grad=True) for a in (X, WEIGHT, BIAS)], order=2)


def test_a_large_mean_does_not_cancel_the_variance():
    y = layers.BatchNorm(1)(np.float32([[10000], [10001], [10002]]))
    np.testing.assert_allclose(y.numpy().ravel(), [-1.224736, 0, 1.224736], atol=1e-6)


@pytest.mark.torch
@pytest.mark.parametrize("affine", [True, False])
def test_it_follows_pytorch_through_training_and_evaluation(affine):
    import torch

    layer, twin = batch_norm(affine=affine), torch.nn.BatchNorm2d(3, affine=affine).double()
    twin.load_state_dict({k: torch.tensor(v.numpy()) for k, v in layer.state_dict().items()}, strict=False)
    for training, batch in ((True, X), (True, X**2), (False, X)):
        x, x_twin = vb.tensor(batch, requires_grad=True), torch.tensor(batch, requires_grad=True)
        y, y_twin = layer.train(training)(x), twin.train(training)(x_twin.movedim(3, 1)).movedim(1, 3)
        y.backward(COTANGENT)
        y_twin.backward(torch.tensor(COTANGENT))
        ours, theirs = (
            [out, leaf.grad, m.running_mean, m.running_var, *(p.grad for p in m.parameters())]
            for out, leaf, m in ((y, x, layer), (y_twin, x_twin, twin))
        )
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(found.numpy(), expected.detach().numpy(), 1e-11, 1e-12)
