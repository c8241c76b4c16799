"""Graph convolution (Kipf and Welling 2017)."""

import numpy as np
from numpy.typing import NDArray

import vbtensor as vb
from vbtensor.kernels.sparse_pattern import MAX_SIZE
from vbtensor.ops.arguments import as_array, as_int, as_shape, cast, float_or_default, working_in
from vbtensor.sparse import host_indices

from .init import xavier_uniform_


class GraphConv(vb.Module):
    """adjacency @ x @ weight + bias, from (..., nodes, in_features) to (..., nodes, out_features).

    `adjacency` is a `SparseCsr`, usually from `normalized_adjacency`; `x` may be one too. `weight` is
    (in, out) and starts as `init.xavier_uniform_` leaves it; `bias` starts at 0.
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.in_features, self.out_features = as_shape("GraphConv", (in_features, out_features))
        self.weight = vb.Parameter(xavier_uniform_(vb.zeros(in_features, out_features)))
        self.bias = vb.Parameter(vb.zeros(out_features)) if bias else None

    def forward(self, x: vb.TensorLike | vb.SparseCsr, adjacency: vb.SparseCsr) -> vb.Tensor:
        if not isinstance(adjacency, vb.SparseCsr):
            raise TypeError(
                f"GraphConv: adjacency must be a SparseCsr, got a {type(adjacency).__name__}. Call "
                "layer(x, adjacency) with adjacency = layers.normalized_adjacency(edges, num_nodes)."
            )
        shape = (x if isinstance(x, vb.SparseCsr) else as_array(x)).shape
        if shape[-2:] != (adjacency.shape[1], self.in_features):
            raise ValueError(
                f"GraphConv: x is {shape}, but the graph has {adjacency.shape[1]} nodes and the layer takes "
                f"{self.in_features} features. Give one row of x per node."
            )
        dtype = self.weight.dtype
        if isinstance(x, vb.SparseCsr):
            values, weight = working_in(dtype, x.values, self.weight)
            product = in_dtype(x, values.dtype) @ weight
        elif self.in_features < self.out_features:  # the sparse product takes whichever side is narrower
            (features,) = working_in(dtype, as_array(x, [self.weight]))
            return vb.linear(in_dtype(adjacency, features.dtype) @ features, self.weight, self.bias)
        else:
            product = vb.linear(x, self.weight)
        (weights,) = working_in(dtype, adjacency.values)
        y: vb.Tensor = cast(in_dtype(adjacency, weights.dtype) @ product, dtype)
        return y if self.bias is None else y + self.bias


def in_dtype(matrix: vb.SparseCsr, dtype: np.dtype[np.generic]) -> vb.SparseCsr:
    return matrix if matrix.dtype == dtype else matrix.with_values(matrix.values.astype(dtype))


def normalized_adjacency(
    edges: vb.TensorLike, num_nodes: int, weights: vb.TensorLike | None = None
) -> vb.SparseCsr:
    """D^-1/2 (A + I) D^-1/2 for an undirected graph, where D holds the row sums of A + I.

    `edges` is (edges, 2), with nodes counted from 0. An edge is one edge, however often and in whichever
    direction it is listed. Its cells in A hold 1, or its entry in `weights`; those are not negative and get
    no gradient. The result is float32 unless `weights` has another float dtype.
    """
    num_nodes = as_int("normalized_adjacency", "num_nodes", num_nodes, 0)
    pairs = _checked_edges(edges, num_nodes)
    listed = np.ones(len(pairs), np.float32) if weights is None else _checked_weights(weights, len(pairs))
    low, high, weight = _distinct_edges(pairs, listed, num_nodes)

    loop, nodes = low == high, np.arange(num_nodes, dtype=np.int32)
    diagonal = 1 + np.bincount(low[loop], weight[loop], num_nodes)
    low, high, weight = low[~loop], high[~loop], weight[~loop]
    degree = diagonal + np.bincount(low, weight, num_nodes) + np.bincount(high, weight, num_nodes)
    scaled = (weight / np.sqrt(degree[low] * degree[high])).astype(listed.dtype)
    # Below the diagonal, on it, above it: in this order each row's columns ascend.
    return vb.SparseCsr.from_coo(
        np.concatenate([high, nodes, low]),
        np.concatenate([low, nodes, high]),
        np.concatenate([scaled, (diagonal / degree).astype(listed.dtype), scaled]),
        (num_nodes, num_nodes),
    )


def _checked_edges(edges: vb.TensorLike, num_nodes: int) -> NDArray[np.int32]:
    name = "normalized_adjacency"
    if num_nodes > MAX_SIZE:
        raise ValueError(f"{name}: num_nodes is {num_nodes:,}, and may be at most {MAX_SIZE:,}.")
    pairs = host_indices(name, "edges", edges)
    if pairs.size and pairs.shape[1:] != (2,):
        raise ValueError(
            f"{name}: edges must be (edges, 2), got {pairs.shape}. For (2, edges), write edges.T."
        )
    pairs = pairs.reshape(-1, 2)
    if (wrong := np.flatnonzero((pairs < 0) | (pairs >= num_nodes))).size:
        at = wrong[0] // 2
        raise IndexError(
            f"{name}: edge {at} is {pairs[at].tolist()}, but node {pairs.flat[wrong[0]]} does not exist in a "
            f"graph of {num_nodes} nodes. Count nodes from 0, or raise num_nodes."
        )
    return pairs.astype(np.int32, copy=False)


def _checked_weights(weights: vb.TensorLike, count: int) -> NDArray[np.floating]:
    name, given = "normalized_adjacency", as_array(weights)
    if isinstance(given, vb.Tensor) and given.requires_grad and vb.is_grad_enabled():
        raise ValueError(
            f"{name}: weights get no gradient. Detach them, or learn values through with_values."
        )
    array = np.asarray(given).astype(float_or_default(given.dtype))
    if array.shape != (count,):
        raise ValueError(f"{name}: weights have shape {array.shape}, but {count} edges need ({count},).")
    if (wrong := np.flatnonzero(~np.isfinite(array) | (array < 0))).size:
        raise ValueError(
            f"{name}: weights[{wrong[0]}] is {array[wrong[0]]}; it must be finite and at least 0."
        )
    return array


def _distinct_edges(
    pairs: NDArray[np.int32], weights: NDArray[np.floating], num_nodes: int
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float64]]:
    """The lower node, the higher node and the weight of each edge, once, in ascending order."""
    low, high = np.minimum(*pairs.T), np.maximum(*pairs.T)
    keys = low.astype(np.int64) * num_nodes + high
    order = np.argsort(keys)
    keys, weights = keys[order], weights[order]
    first = np.diff(keys, prepend=-1) != 0
    if (clashes := np.flatnonzero(~first[1:] & (weights[1:] != weights[:-1]))).size:
        at = clashes[0]
        raise ValueError(
            f"normalized_adjacency: the edge {pairs[order[at]].tolist()} is listed with the weights "
            f"{weights[at]} and {weights[at + 1]}. Combine them, or build a SparseCsr for a directed graph."
        )
    return low[order[first]], high[order[first]], weights[first].astype(np.float64)
