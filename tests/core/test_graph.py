"""The graph of ops under `vb.jit`: what it lists, what it fuses, and that nobody can tell."""

import inspect

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

FUSED = "conv2d_relu_max_pool2d"


def block(bias=True):
    vb.manual_seed(0)
    return layers.Sequential(
        layers.Conv2D(2, 5, 3, 1, 1, bias=bias), layers.ReLU(), layers.MaxPool2D(3, 2, 1)
    )


def images():
    x = np.random.default_rng(0).normal(size=(3, 7, 8, 2)).astype("float32")
    x[0] = 0  # every window is a tie
    return vb.tensor(x, requires_grad=True)


def one_by_one(model, x):
    for layer in model:
        x = layer(x)
    return x


def names(compiled):
    return [op.name for op in compiled.ops()]


def as_eager(function, *args):
    """The ops of the compiled function, whose results must be those of the plain one."""
    compiled = vb.jit(function)
    for found, wanted in zip(compiled(*args), function(*args), strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-5, atol=1e-6)
    return names(compiled)


@pytest.mark.parametrize("bias", [True, False])
def test_values_and_gradients_equal_those_of_the_layers_in_order(bias, mode):
    model, x, cotangent = block(bias), images(), vb.randn(3, 4, 4, 5)

    def results(run):
        y = run(x)
        return y.detach(), *vb.grad(y, [x, *model.parameters()], cotangent)

    for fused, plain in zip(
        mode(lambda: results(model))(), results(lambda x: one_by_one(model, x)), strict=True
    ):
        np.testing.assert_allclose(fused.numpy(), plain.numpy(), rtol=1e-5, atol=1e-6)


def test_a_forward_becomes_the_program_of_a_sequential():
    model, x = block(), images().detach()
    conv, _, _ = model

    def program(run):
        step = vb.jit(lambda x: vb.grad(run(x).square().sum(), conv.weight))
        step(x)
        assert names(step)[0] == FUSED and "relu" not in names(step)
        return step._latest().lower().as_text()

    assert program(model) == program(lambda x: vb.max_pool2d(vb.relu(conv(x)), 3, 2, 1))


def test_a_pool_before_the_relu_is_fused_too():
    conv, relu, pool = block()

    def run(x):
        y = relu(pool(conv(x)))
        return y.detach(), *vb.grad(y.square().sum(), [x, conv.weight, conv.bias])

    assert as_eager(run, images())[:2] == ["conv2d_max_pool2d", "relu"]


def test_a_value_that_a_skip_connection_uses_is_worked_out_once():
    conv, relu, pool = block()

    def both(x):
        skip = relu(conv(x))
        return pool(skip).sum() + skip.square().sum()

    ops = as_eager(lambda x: vb.grad(both(x), [x, conv.bias]), images())
    assert ops.count("conv2d_relu") == ops.count("conv2d_relu_backward") == 1 and FUSED not in ops


def test_a_value_that_is_kept_has_its_gradient():
    conv, relu, pool = block()

    def class_activations(x):
        features = relu(conv(x))
        score = pool(features).square().sum()
        return score.detach(), *vb.grad(score, features)

    assert FUSED not in as_eager(class_activations, images())


@pytest.mark.parametrize("cut", [0, 1, 2])
def test_no_grad_round_one_link_of_the_chain_holds(cut):
    model = block()

    def run(x):
        y = x
        for i, layer in enumerate(model):
            with vb.no_grad() if i == cut else vb.enable_grad():
                y = layer(y)
        return vb.grad(y.sum() + x.sum() + model[0].bias.sum(), [x, model[0].bias])

    assert FUSED in as_eager(run, images())


def test_the_bodies_of_checkpoint_and_scan_and_a_jax_transform_may_force_a_value_from_outside():
    model = block()

    def run(x):
        a, b, c = model(x), model(x * 2), model(x * 3)
        total = (
            vb.checkpoint(lambda: (model(x) * a).sum())
            + vb.scan(lambda s, _: (s + b.sum(), None), 0.0, length=2)[0]
        )
        with vb.no_grad():
            rows = jax.vmap(lambda k: (c * k).array)(np.arange(2, dtype="f"))
        return *vb.grad(total, x), c.detach(), vb.tensor(rows)

    assert as_eager(run, images()).count(FUSED) == 3


def test_an_op_keeps_the_settings_of_the_line_that_applied_it():
    def run(x):
        with jax.default_matmul_precision("highest"):
            product = x @ x
        with jax.default_matmul_precision("bfloat16"):
            return product.detach()

    compiled = vb.jit(run)
    compiled(vb.ones(2, 2))
    assert "HIGHEST" in compiled.as_text("cuda")


def test_a_mistake_is_raised_at_its_line_even_if_the_result_is_never_used():
    @vb.jit
    def run(x):
        x + vb.ones(3)
        return x

    with pytest.raises(ValueError, match=r"add: .* float32 \(2,\), float32 \(3,\)") as caught:
        run(vb.ones(2))
    assert any("x + vb.ones(3)" in str(entry.statement) for entry in caught.traceback)


def test_a_chain_far_longer_than_pythons_stack_runs():
    def run(x):
        for _ in range(1500):
            x = -x
        return x

    assert vb.jit(run)(vb.ones(1)).item() == 1


def test_each_op_names_its_operands_options_module_and_line():
    model = layers.Sequential(layers.Linear(2, 3), layers.Tanh(), layers.GELU(approximate=True))
    step, line = vb.jit(lambda x: model(x).sum().backward()), inspect.currentframe().f_lineno
    step(vb.ones(4, 2))
    linear, _, gelu, *_, last = step.ops()
    assert linear[:5] == ("linear", (None,) * 3, {}, ((4, 3),), "Sequential/Linear")
    assert gelu[:3] == ("gelu", (1,), {"approximate": True}) and gelu.line == f"{__file__}:{line}"
    assert (last.name, last.module, last.shapes) == ("linear_backward", linear.module, ((2, 3), (3,)))


def test_a_replaced_forward_sees_the_unpooled_values(mode):
    model, seen = block(), []
    model[1].forward = lambda x: seen.append(x.shape) or vb.relu(x)
    mode(model)(images())
    assert seen == [(3, 7, 8, 5)]


def test_summary_shows_the_layers_as_written():
    assert str(block().summary(images().detach())).count("7, 8, 5") == 2


def test_autocast_gives_the_same_dtype_and_values(mode):
    model, x = block(), images()
    with vb.autocast(vb.bfloat16):
        fused, plain = mode(model)(x), one_by_one(model, x)
    assert fused.dtype == plain.dtype == vb.bfloat16
    np.testing.assert_array_equal(fused.astype(vb.float32).numpy(), plain.astype(vb.float32).numpy())
