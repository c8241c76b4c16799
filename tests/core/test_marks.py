"""No gradient is dropped at the edge of a JAX transform."""

import copy
import pickle

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

TRANSFORMS = {
    "vmap": jax.vmap,
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "map": lambda f: lambda x: jax.lax.map(f, x),
    "nested": lambda f: jax.vmap(jax.jit(f)),
    "cond": lambda f: lambda x: jax.lax.cond(True, f, f, x),
    "scan": lambda f: lambda x: jax.lax.scan(lambda c, row: (c + f(row), c), vb.zeros(2), x)[0],
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_backward_raises_where_a_term_would_be_missing(mode, transform):
    w, layer = vb.tensor([[1.0, 2.0]], requires_grad=True), layers.Linear(2, 2)
    square, closed = transform(lambda a: a * a), transform(lambda a: layer(a))
    for term in lambda: square(w), lambda: square(w * 2), lambda: closed(vb.ones(1, 2)):
        with pytest.raises(RuntimeError, match="inside a JAX transform"):
            mode(lambda term=term: (term() + w).sum().backward())()
    assert w.grad is None


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_jaxs_caches_do_not_confuse_data_with_weights(transform):
    square, w = transform(lambda a: a * a), vb.tensor([[1.0, 2.0]], requires_grad=True)
    for _ in range(2):
        assert vb.grad((square(w.detach()) * w).sum(), w)[0].tolist() == [[1, 4]]
        with pytest.raises(RuntimeError, match="inside a JAX transform"):
            (square(w) + w).sum().backward()


def test_a_scans_carry_is_followed_through_its_cache():
    def body(carry, _):
        return carry * 2, None

    w = vb.ones(2, requires_grad=True)
    assert [jax.lax.scan(body, x, None, 2)[0].requires_grad for x in (w.detach(), w)] == [False, True]


def test_a_layer_first_traced_under_no_grad_is_still_noticed():
    layer, w = layers.Linear(2, 2), vb.ones(2, requires_grad=True)
    closed = jax.jit(lambda x: layer(x))
    with vb.no_grad():
        assert not closed(vb.ones(2)).requires_grad
    with pytest.raises(RuntimeError, match="inside a JAX transform"):
        (closed(vb.ones(2)) + w).sum().backward()


def test_mapping_over_a_tensors_leaves_is_noticed():
    w = vb.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"jax\.tree\.map"):
        (jax.tree.map(lambda a, b: a * b, w, vb.ones(2)) + w).sum().backward()


def test_the_advice_gives_the_whole_gradient(mode):
    square = vb.op(jax.vmap(lambda a: a * a))
    w = vb.tensor([1.0, 2.0], requires_grad=True)
    mode(lambda: (square(w) + w).sum().backward())()
    assert w.grad.tolist() == [3, 5]


def test_a_result_is_still_plain_data():
    w = vb.tensor([1.0, 2.0], requires_grad=True)
    slope = jax.grad(lambda w: (w * w).sum().array)(w)
    assert np.asarray(slope / 2).tolist() == [1, 2]
    assert not copy.deepcopy(slope).requires_grad and not pickle.loads(pickle.dumps(slope)).requires_grad
    assert jax.jvp(lambda w: w * w, (w,), (vb.ones(2),))[1].tolist() == [2, 4]
    assert jax.vjp(lambda w: w * w, w)[1](vb.ones(2))[0].tolist() == [2, 4]
    (slope.requires_grad_() * 3).sum().backward()
    assert slope.grad.tolist() == [3, 3]


def test_a_number_that_would_drop_a_gradient_is_refused():
    scale, x = vb.tensor(2.0, requires_grad=True), vb.ones(1, 1, 2, 2)
    for use in (
        lambda: vb.scaled_dot_product_attention(x, x, x, scale=scale),
        lambda: vb.layer_norm(x, 2, eps=scale),
        lambda: vb.linspace(0, scale, 3),
        lambda: vb.arange(scale),
    ):
        with pytest.raises(TypeError, match="would get no gradient"):
            use()
