"""Sparse products and graph networks, beside PyTorch and SciPy."""

import itertools
import resource
import sys
import warnings

import numpy as np
import scipy.sparse

import vbtensor as vb
from benchmarks import Case, Figure, median_seconds, vbtensor_step, workload
from vbtensor import layers, training


def nodes(generator, count, size, skew):
    """`count` draws from `size` nodes. The k-th most popular is drawn in proportion to k^-skew."""
    ranks = size * generator.random(count) ** (1 / (1 - skew))
    return generator.permutation(size).astype(np.int32)[ranks.astype(np.int32)]


def random_matrix(shape, entries, skew=0.0):
    generator = np.random.default_rng(0)
    places = nodes(generator, entries, shape[0], skew), nodes(generator, entries, shape[1], 0)
    return scipy.sparse.csr_array((generator.standard_normal(entries, np.float32), places), shape)


def torch_csr(matrix):
    import torch

    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    arrays = matrix.indptr, matrix.indices, matrix.data  # int32 indices, which MKL takes without a copy
    return torch.sparse_csr_tensor(*map(torch.tensor, arrays), matrix.shape)


def spmm_case(skew):
    matrix = random_matrix((50_000, 50_000), 500_000, skew)
    dense = np.random.default_rng(1).standard_normal((50_000, 64), np.float32)

    def ours():
        return vbtensor_step(vb.jit(lambda a, x: a @ x), vb.SparseCsr.from_scipy(matrix), vb.tensor(dense))

    def pytorch():
        import torch

        a, x = torch_csr(matrix), torch.tensor(dense)
        return lambda: a @ x

    contenders = {"vbtensor": ours, "PyTorch": pytorch, "SciPy": lambda: lambda: matrix @ dense}
    return Case(contenders, {"PyTorch": 1.0}, flops=2 * matrix.nnz * 64, tolerance=1e-5, checked_calls=1)


@workload
def spmm():
    """CSR 50,000 x 50,000 with 500,000 entries in even rows, times 64 columns."""
    yield spmm_case(skew=0.0)


@workload
def spmm_skewed():
    """The same with power-law rows, the longest of about 34,000 entries."""
    yield spmm_case(skew=0.8)


@workload
def spikes():
    """One spike vector through 139,255 neurons and 3.7 million synapses, 3 % firing."""
    matrix = random_matrix((139_255, 139_255), 3_700_000)
    firing = (np.random.default_rng(1).random(139_255) < 0.03).astype(np.float32)

    def ours():
        return vbtensor_step(vb.jit(lambda s, w: s @ w), vb.tensor(firing), vb.SparseCsr.from_scipy(matrix))

    def picked_rows():
        rows = np.flatnonzero(firing != 0)
        return firing[rows] @ matrix[rows]

    contenders = {
        "vbtensor": ours,
        "SciPy": lambda: lambda: firing @ matrix,
        "SciPy on the firing rows": lambda: picked_rows,
    }
    yield Case(contenders, {"SciPy": 2, "SciPy on the firing rows": 2}, tolerance=1e-5, checked_calls=1)


def gcn_in_vbtensor(features, adjacency, weights, labels):
    """The step of examples/cora.py, which trains on the first nodes."""
    first, second = (layers.GraphConv(*w.shape, bias=False) for w in weights)
    for layer, w in zip((first, second), weights, strict=True):
        layer.load_state_dict({"weight": w})
    groups = [{"params": first.parameters(), "weight_decay": 5e-4}, {"params": second.parameters()}]
    optimizer, labels = training.Adam(groups, lr=0.01), vb.tensor(labels)

    @vb.jit
    def step(dropout):
        if isinstance(features, vb.SparseCsr):
            x = features.with_values(vb.dropout(features.values, 0.5, dropout))
        else:
            x = vb.dropout(features, 0.5, dropout)
        hidden = vb.dropout(vb.relu(first(x, adjacency)), 0.5, dropout)
        loss = layers.cross_entropy(second(hidden, adjacency)[: len(labels)], labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def gcn_in_pytorch(features, adjacency, weights, labels):
    import torch
    import torch.nn.functional as F

    features, adjacency, labels = torch_csr(features), torch_csr(adjacency), torch.tensor(labels)
    first, second = (torch.tensor(w, requires_grad=True) for w in weights)
    optimizer = torch.optim.Adam(
        [{"params": [first], "weight_decay": 5e-4}, {"params": [second]}], 0.01, fused=True
    )

    def step(dropout):
        values = F.dropout(features.values(), 0.5, dropout)
        x = torch.sparse_csr_tensor(features.crow_indices(), features.col_indices(), values, features.shape)
        hidden = F.dropout(torch.relu(adjacency @ (x @ first)), 0.5, dropout)
        loss = F.cross_entropy((adjacency @ (hidden @ second))[: len(labels)], labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def with_dropout_once_checked(step):
    """Random streams differ, so the three calls that are compared drop nothing; all later ones do."""

    def losses():
        checked = [step(False) for _ in range(3)]
        step(True)  # compiled before the timing starts
        yield from checked
        while True:
            yield step(True)

    return losses().__next__


def gcn_weights(generator, *widths):
    return [generator.normal(0, 0.1, shape).astype(np.float32) for shape in itertools.pairwise(widths)]


@workload
def cora():
    """A GCN epoch on a random graph with Cora's numbers of nodes, links, words and classes."""
    generator = np.random.default_rng(0)
    features = abs(random_matrix((1433, 2708), 49_216, skew=0.4).T.tocsr())
    adjacency = layers.normalized_adjacency(nodes(generator, (5278, 2), 2708, skew=0.45), 2708)
    arrays = adjacency.values, adjacency.column_indices, adjacency.row_pointers
    on_host = scipy.sparse.csr_array(tuple(x.numpy() for x in arrays), adjacency.shape)
    rest = gcn_weights(generator, 1433, 16, 7), generator.integers(7, size=140)
    contenders = {
        "vbtensor": lambda: with_dropout_once_checked(
            gcn_in_vbtensor(vb.SparseCsr.from_scipy(features), adjacency, *rest)
        ),
        "PyTorch": lambda: with_dropout_once_checked(gcn_in_pytorch(features, on_host, *rest)),
    }
    yield Case(contenders, {"PyTorch": 1.5})


def large_gcn(size):
    generator = np.random.default_rng(0)
    adjacency = layers.normalized_adjacency(nodes(generator, (10 * size, 2), size, skew=0.6), size)
    features = vb.tensor(generator.standard_normal((size, 32), np.float32))
    step = gcn_in_vbtensor(
        features, adjacency, gcn_weights(generator, 32, 16, 8), generator.integers(8, size=size)
    )
    return vbtensor_step(step, True)


@workload
def graph_growth():
    """A GCN step on a power-law graph of 1 million nodes and 10 million edges, against a tenth of that."""
    # Unlike the large graph's hidden features (64 MB), the small one's fit in most CPUs' last cache.
    small, large = large_gcn(100_000), large_gcn(1_000_000)
    small_time, large_time = median_seconds(small, large, rounds=3)
    yield Figure("time at ten times the graph", large_time / small_time, "x", at_most=12)
    yield Figure("memory at ten times the graph", large.peak_bytes() / small.peak_bytes(), "x", at_most=10.5)
    yield Figure("peak of the whole process", peak_gigabytes(), "GB", at_most=4)


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )
