"""The C++ gradient of a large table against NumPy."""

import jax
import numpy as np

from vbtensor.kernels.embedding import embedding


def test_repeated_ids_add_up_and_padding_or_bad_ones_add_nothing(normal, natively, assert_close):
    table, grad = normal((50_021, 21), (7, 300, 21))
    ids = np.random.default_rng(0).integers(len(table), size=(7, 300), dtype="int32")
    ids[0, :6], grad[0, :4] = [5, -1, len(table), 9, len(table) - 1, len(table) - 1], np.nan
    expected, counts = np.zeros(table.shape), (ids != 5) & (ids >= 0) & (ids < len(table))
    np.add.at(expected, ids[counts], grad[counts])

    def gradient(table, grad):
        return jax.vjp(lambda table: embedding(table, ids, padding=5), table)[1](grad)[0]

    assert_close(natively("embedding_backward", gradient, table, grad), expected)
