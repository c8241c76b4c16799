import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training


def test_repeated_ids_add_their_gradients_and_the_padding_row_gets_none(mode):
    table, ids = layers.Embedding(3, 2, padding_idx=0), np.array([[2, 0], [2, 1]])
    np.testing.assert_array_equal(table(ids).numpy(), table.weight.numpy()[ids])
    mode(lambda ids: table(ids).sum().backward())(ids)
    assert table.weight.tolist()[0] == [0, 0]
    assert table.weight.grad.tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("bad", [3, -1, 2**32 + 1])
def test_an_id_outside_the_table_raises_and_trains_nothing(mode, bad):
    table = layers.Embedding(3, 2)
    optimizer, before = training.SGD(table.parameters(), 0.1), table.weight.tolist()

    @mode
    def step(ids):
        loss = table(ids).sum()
        loss.backward()
        optimizer.step()
        return loss

    with pytest.raises(IndexError, match=r"id -?\d+ is outside the vocabulary of 3"):
        step(np.array([0, bad])).item()
    assert table.weight.tolist() == before


def test_inside_a_jax_transform_a_bad_id_gives_nan():
    table = layers.Embedding(3, 1)
    rows = jax.jit(lambda ids: table(ids).array)(np.array([-1, 2, 3]))
    assert np.isnan(rows).ravel().tolist() == [True, False, True]


def test_a_half_precision_gradient_is_summed_in_float32():
    table = layers.Embedding(1, 1).to(vb.bfloat16)
    table(np.zeros(1024, int)).sum().backward()
    assert table.weight.grad.item() == 1024


def test_mistakes_are_explained():
    with pytest.raises(TypeError, match="must be integers"):
        layers.Embedding(3, 2)([0.0])
    with pytest.raises(ValueError, match="padding_idx 3"):
        layers.Embedding(3, 2, padding_idx=3)
