import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

# 0-1 is listed three times, 2 has a self-loop, and 4 is isolated.
EDGES = [[0, 1], [1, 0], [2, 1], [2, 2], [0, 1], [3, 2]]


def by_the_formula(weights):
    a = np.zeros((5, 5))
    for (i, j), weight in zip(EDGES, weights, strict=True):
        a[i, j] = a[j, i] = weight
    a += np.eye(5)
    return a / np.sqrt(np.outer(a.sum(1), a.sum(1)))


def test_repeated_edges_self_loops_and_isolated_nodes_follow_the_formula():
    adjacency = layers.normalized_adjacency(EDGES, 5)
    assert (adjacency.nnz, adjacency.dtype) == (11, vb.float32)
    np.testing.assert_allclose(adjacency.to_dense().numpy(), by_the_formula([1] * 6), rtol=1e-7)


def test_weights_keep_their_precision():
    weights = np.array([0.1, 0.1, 0, 3, 0.1, 7])
    adjacency = layers.normalized_adjacency(vb.tensor(EDGES), 5, weights)
    np.testing.assert_allclose(adjacency.to_dense().numpy(), by_the_formula(weights), rtol=1e-15)


@pytest.mark.parametrize("nodes", [0, 3])
def test_a_graph_without_edges_mixes_nothing(nodes):
    np.testing.assert_array_equal(layers.normalized_adjacency([], nodes).to_dense().numpy(), np.eye(nodes))


@pytest.mark.parametrize(
    ("edges", "weights", "kind", "message"),
    [
        (
            [[0, 1], [2, 5]],
            None,
            IndexError,
            r"edge 1 is \[2, 5\], but node 5 does not exist in a graph of 5",
        ),
        ([[-1, 0]], None, IndexError, "node -1 does not exist"),
        ([[2**32, 0]], None, IndexError, "node 4294967296 does not exist"),
        (np.transpose(EDGES), None, ValueError, r"write edges\.T"),
        ([[0.0, 1.5]], None, TypeError, "edges must be integers"),
        ([[0, 1]], [1, 2], ValueError, r"1 edges need \(1,\)"),
        ([[0, 1]], [-1], ValueError, r"weights\[0\] is -1"),
        ([[0, 1]], [np.nan], ValueError, r"weights\[0\] is nan"),
        ([[0, 1], [1, 0]], [1, 2], ValueError, "listed with the weights"),
        ([[0, 1]], vb.Parameter([1.0]), ValueError, "no gradient"),
    ],
)
def test_a_bad_edge_is_named(edges, weights, kind, message):
    with pytest.raises(kind, match=message):
        layers.normalized_adjacency(edges, 5, weights)


@pytest.mark.parametrize("mode", [lambda f: f, vb.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(("width", "convert"), [(2, vb.tensor), (4, vb.tensor), (2, vb.SparseCsr.from_dense)])
def test_graph_conv_and_its_gradient_follow_the_formula_in_the_weights_dtype(mode, width, convert):
    generator = np.random.default_rng(0)
    x, cotangent = generator.normal(size=(5, 3)).clip(0), generator.normal(size=(5, width)).astype(np.float32)
    layer, adjacency = layers.GraphConv(3, width), layers.normalized_adjacency(EDGES, 5, np.ones(6))
    layers.init.ones_(layer.bias)

    def run(x):
        y = layer(x, adjacency)
        y.backward(cotangent)
        return y.detach()

    y, mixed = mode(run)(convert(x)), by_the_formula([1] * 6) @ x
    assert y.dtype == vb.float32
    np.testing.assert_allclose(y.numpy(), mixed @ layer.weight.numpy() + 1, atol=1e-6)
    np.testing.assert_allclose(layer.weight.grad.numpy(), mixed.T @ cotangent, atol=1e-6)


def test_graph_conv_says_what_does_not_fit():
    layer = layers.GraphConv(3, 2)
    with pytest.raises(TypeError, match="normalized_adjacency"):
        layer(np.ones((5, 3)), EDGES)
    with pytest.raises(ValueError, match=r"x is \(4, 3\), but the graph has 5 nodes"):
        layer(np.ones((4, 3)), layers.normalized_adjacency(EDGES, 5))
