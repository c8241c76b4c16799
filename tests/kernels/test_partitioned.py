"""Under `jax.shard_map`, an operand that the devices share gets the sum of their gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import vbtensor as vb
from vbtensor import layers

MATRIX = vb.SparseCsr.from_dense(np.eye(3, dtype="float32")[::-1] + np.eye(3, dtype="float32"))
OPS = {
    "conv": (lambda x, w: vb.max_pool2d(vb.conv2d(x, w, w[0, 0, 0]), 2), (4, 8, 8, 3), (3, 3, 3, 16)),
    "filter gradient": (
        lambda x, w: vb.conv2d_backward_filter(x, jnp.broadcast_to(w, x.shape), (1, 1, 3, 3)),
        (2, 4, 4, 3),
        (3,),
    ),
    "input gradient": (lambda x, w: vb.conv2d_backward_input(x, w, x.shape), (4, 4, 4, 3), (1, 1, 3, 3)),
    "linear": (vb.linear, (256, 128), (128, 128)),
    "attention": (
        lambda x, w: vb.scaled_dot_product_attention(x, jnp.broadcast_to(w, x.shape), x),
        (4, 4, 48, 8),
        (48, 8),
    ),
    "loss": (
        lambda x, w: layers.cross_entropy(x * w, np.zeros(len(x), "int32"), reduction="none"),
        (4, 1024),
        (1024,),
    ),
    "sparse": (lambda x, w: x @ MATRIX.with_values(w) + (MATRIX.with_values(w) @ x.T).T, (4, 3), (5,)),
}


@pytest.mark.parametrize("name", OPS)
def test_the_gradient_is_the_sum_over_the_shards(name):
    op, *shapes = OPS[name]
    x, w = (np.random.default_rng(0).standard_normal(shape, "float32") / 4 for shape in shapes)

    def loss(w, x):
        return jnp.sin(op(x, w).array).sum()

    whole, split = PartitionSpec(), PartitionSpec("batch")
    mesh = Mesh(np.array(jax.devices()[:2]), "batch")
    total = jax.shard_map(
        lambda w, x: jax.lax.psum(loss(w, x), "batch"), mesh=mesh, in_specs=(whole, split), out_specs=whole
    )
    expected = sum(map(jax.jit(jax.grad(loss)), [w, w], np.split(x, 2)))
    np.testing.assert_allclose(jax.jit(jax.grad(total))(w, x), expected, atol=1e-5 * abs(expected).max())
