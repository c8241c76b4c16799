import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

x = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float32)


@pytest.fixture
def layer():
    vb.manual_seed(0)
    return layers.MultiheadAttention(6, 2).requires_grad_(False)


def test_padding_changes_nothing_for_the_real_positions(layer):
    run = vb.jit(layer)
    output, weights = run(x, keep_keys=np.arange(4) < [[4], [2]], attn_mask=np.zeros((4, 4), np.float32))
    np.testing.assert_allclose(output[1:, :2], run(x[1:, :2])[0], atol=1e-5)
    np.testing.assert_allclose(weights.numpy().sum(-1), 1, atol=1e-6)
    assert not weights.numpy()[1, :, 2:].any()


def test_feeding_a_cache_piece_by_piece_equals_one_causal_pass(layer, mode):
    cache = layer.make_cache(2, 5)
    feed = mode(lambda x: layer(x, is_causal=True, cache=cache)[0])
    for _ in range(2):
        pieces = [feed(x[:, :2]), feed(x[:, 2:])]
        np.testing.assert_allclose(np.concatenate(pieces, 1), vb.jit(layer)(x, is_causal=True)[0], atol=1e-5)
        with pytest.raises(IndexError, match="6 positions do not fit a capacity of 5"):
            feed(x[:, 2:]).numpy()
        assert cache.length.item() == 4
        cache.reset()
    assert getattr(feed, "trace_count", 1) == 1


def test_a_cache_that_is_not_causal_hides_its_empty_places(layer):
    cached = vb.jit(layer)(x, cache=layer.make_cache(2, 6))[0]
    np.testing.assert_allclose(cached, vb.jit(layer)(x)[0], atol=1e-5)


def test_dropout_acts_only_in_training(layer):
    layer.dropout, run = 1.0, vb.jit(layer)
    assert not run(x)[0].numpy().any()
    layer.eval()
    assert run(x)[0].numpy().all()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda _: layers.MultiheadAttention(6, 4), ValueError, "6 does not divide into 4 heads"),
        (lambda _: layers.MultiheadAttention(6, 2, batch_first=False), ValueError, "always batch first"),
        (lambda layer: layer(x[0]), ValueError, r"\(batch, length, 6\)"),
        (lambda layer: layer(x, x, x[:, :2]), ValueError, "equally long"),
        (lambda layer: layer(x, attn_mask=np.ones((2, 4, 4))), ValueError, r"attn_mask\[:, None\]"),
        (lambda layer: layer(x, keep_keys=np.ones(4, bool)), ValueError, r"\(2, 4\), got \(4,\)"),
        (lambda layer: layer(x, x, x, np.ones((2, 4), bool)), TypeError, "keep_keys=~mask"),
        (lambda layer: layer(x, key_padding_mask=np.ones((2, 4), int)), TypeError, "keep_keys=~mask"),
        (lambda layer: layer(x, attn_mask=vb.ones(4, 4) > 0), TypeError, "keep_pairs=~mask"),
        (lambda layer: layer(x, keep_pairs=np.ones((4, 4))), TypeError, "mask == 1"),
        (lambda layer: layer(x, cache=layer.make_cache(1, 8)), ValueError, "do not fit a cache"),
        (lambda layer: layer.requires_grad_()(x, cache=layer.make_cache(2, 8)), RuntimeError, "no_grad"),
    ],
)
def test_mistakes_are_explained(layer, mistake, error, message):
    with pytest.raises(error, match=message):
        vb.jit(mistake)(layer)
