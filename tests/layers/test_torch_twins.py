"""Each layer beside PyTorch's, with the weights carried over by `load_torch_state`: outputs and gradients."""

import copy

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers

pytestmark = pytest.mark.torch
rng = np.random.default_rng(0)


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def leaves(nest):
    return [x for item in nest for x in leaves(item)] if isinstance(nest, tuple | list) else [nest]


def compare(torch, mode, ours, theirs, shapes, call_ours=None, call_theirs=None, **loading):
    """In float64, with random weights and a random cotangent for every output."""
    ours, theirs = ours.to(vb.float64), theirs.double()
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.normal_(std=0.5)
    layers.load_torch_state(ours, theirs.state_dict(), **loading)
    arrays = [rng.normal(size=shape) for shape in shapes]

    their_inputs = [torch.tensor(a, requires_grad=True) for a in arrays]
    expected = leaves((call_theirs or theirs)(*their_inputs))
    cotangents = [rng.normal(size=y.shape) for y in expected]
    sum((y * torch.tensor(c)).sum() for y, c in zip(expected, cotangents, strict=True)).backward()

    @mode
    def run(*inputs):
        outputs = leaves((call_ours or ours)(*inputs))
        sum((y * c).sum() for y, c in zip(outputs, cotangents, strict=True)).backward()
        return outputs

    inputs = [vb.tensor(a, requires_grad=True) for a in arrays]
    pairs = list(zip(run(*inputs), expected, strict=True))
    pairs += [(x.grad, y.grad) for x, y in zip(inputs, their_inputs, strict=True)]
    gradients = copy.deepcopy(ours)  # PyTorch's gradients, converted as its weights were
    named = {name: p.grad for name, p in theirs.named_parameters()}
    layers.load_torch_state(gradients, theirs.state_dict() | named, **loading)
    pairs += [(p.grad, g) for p, g in zip(ours.parameters(), gradients.parameters(), strict=True)]
    for actual, wanted in pairs:
        np.testing.assert_allclose(actual.numpy(), wanted.detach().numpy(), 1e-8, 1e-9, strict=True)


def channels_first(layer):
    return lambda x: layer(x.movedim(-1, 1)).movedim(1, -1)


PLAIN = [
    ("LayerNorm", (6,), {}, (2, 3, 6)),
    ("LayerNorm", ((3, 6),), {"eps": 0.1, "bias": False}, (2, 3, 6)),
    ("LayerNorm", (6,), {"elementwise_affine": False}, (6,)),
    ("RMSNorm", (6,), {}, (2, 3, 6)),
    ("RMSNorm", ((3, 6),), {"eps": 0.1}, (2, 3, 6)),
]
CHANNELS = [
    ("GroupNorm", (2, 6), {}, (2, 3, 4, 6)),
    ("GroupNorm", (3, 6), {"affine": False}, (2, 5, 6)),
    ("Conv1D", (4, 6, 3), {"stride": 2, "padding": 2, "dilation": 2, "groups": 2}, (2, 9, 4)),
    ("Conv1D", (3, 3, 3), {"padding": "same", "bias": False}, (2, 2, 3)),
    ("Conv2D", (4, 6, (2, 3)), {"groups": 2}, (2, 5, 6, 4)),
    ("ConvTranspose2D", (3, 3, 3), {}, (2, 4, 5, 3)),
    ("ConvTranspose2D", (4, 6, (2, 3), 2, 1, (1, 0)), {"groups": 2, "dilation": (2, 1)}, (2, 4, 5, 4)),
    ("ConvTranspose2D", (2, 5, 2, 3), {"bias": False, "output_padding": 2}, (1, 3, 3, 2)),
]


@pytest.mark.parametrize(("name", "args", "options", "shape"), PLAIN + CHANNELS, ids=str)
def test_a_layer_of_one_input_matches(torch, mode, name, args, options, shape):
    theirs = getattr(torch.nn, name.replace("D", "d"))(*args, **options)
    call = channels_first(theirs) if (name, args, options, shape) in CHANNELS else theirs
    compare(torch, mode, getattr(layers, name)(*args, **options), theirs, [shape], call_theirs=call)


def test_embedding_matches_with_repeated_and_padding_ids(torch, mode):
    ours, theirs, ids = layers.Embedding(5, 3, -4), torch.nn.Embedding(5, 3, -4), [[1, 4, 4], [0, 1, 4]]
    compare(torch, mode, ours, theirs, [], lambda: ours(ids), lambda: theirs(torch.tensor(ids)))


def test_self_attention_matches_when_causal_and_padded(torch, mode):
    ours, theirs = layers.MultiheadAttention(8, 2), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    present, future = np.arange(5) < [[5], [3]], torch.ones(5, 5, dtype=bool).triu(1)
    compare(
        *(torch, mode, ours, theirs, [(2, 5, 8)]),
        lambda x: ours(x, key_padding_mask=present, is_causal=True),
        lambda x: theirs(x, x, x, key_padding_mask=torch.tensor(~present), attn_mask=future),
    )


@pytest.mark.parametrize("bias", [True, False])
def test_cross_attention_matches_with_a_learned_mask(torch, mode, bias):
    ours = layers.MultiheadAttention(6, 3, bias=bias)
    theirs = torch.nn.MultiheadAttention(6, 3, bias=bias, batch_first=True)
    compare(
        *(torch, mode, ours, theirs, [(2, 4, 6), (2, 5, 6), (2, 5, 6), (4, 5)]),
        lambda q, k, v, mask: ours(q, k, v, attn_mask=mask, average_attn_weights=False),
        lambda q, k, v, mask: theirs(q, k, v, attn_mask=mask, average_attn_weights=False),
    )


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.3}], ids=str)
def test_the_attention_function_matches_with_more_keys_than_queries(torch, mode, options):
    compare(
        *(torch, mode, vb.Module(), torch.nn.Module(), [(2, 3, 4, 6), (2, 1, 5, 6), (2, 1, 5, 7)]),
        lambda *qkv: vb.scaled_dot_product_attention(*qkv, **options),
        lambda *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv, **options),
    )


def with_state(layer):
    return lambda x, *state: layer(x, state if len(state) > 1 else state[0])


@pytest.mark.parametrize(("name", "parts"), [("LSTMCell", 2), ("GRUCell", 1)])
def test_a_cell_matches(torch, mode, name, parts):
    ours, theirs = getattr(layers, name)(3, 4), getattr(torch.nn, name)(3, 4)
    compare(torch, mode, ours, theirs, [(2, 3)] + [(2, 4)] * parts, with_state(ours), with_state(theirs))


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_a_recurrent_layer_matches_without_state_or_bias(torch, mode, name):
    ours, theirs = (getattr(home, name)(3, 4, 1, False, True) for home in (layers, torch.nn))
    compare(torch, mode, ours, theirs, [(2, 5, 3)])


@pytest.mark.parametrize(("name", "parts"), [("LSTM", 2), ("GRU", 1)])
def test_a_stacked_bidirectional_layer_matches_on_packed_sequences(torch, mode, name, parts):
    ours, theirs = (
        getattr(home, name)(3, 4, 2, batch_first=True, bidirectional=True) for home in (layers, torch.nn)
    )
    lengths, rnn = [2, 5, 1], torch.nn.utils.rnn

    def packed(x, *state):
        output, last = with_state(theirs)(rnn.pack_padded_sequence(x, lengths, True, False), *state)
        return rnn.pad_packed_sequence(output, True, total_length=6)[0], last

    padded = with_state(lambda x, state: ours(x, state, lengths))
    compare(torch, mode, ours, theirs, [(3, 6, 3)] + [(4, 3, 4)] * parts, padded, packed)


def test_a_linear_after_flatten_matches_once_it_is_named(torch, mode):
    nn = torch.nn
    ours = layers.Sequential(
        layers.Conv2D(2, 3, 2), layers.BatchNorm(3), layers.Flatten(), layers.Linear(18, 4)
    )
    theirs = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(18, 4))
    call = lambda x: theirs(x.movedim(-1, 1))  # noqa: E731
    compare(torch, mode, ours, theirs, [(2, 3, 4, 2)], call_theirs=call, flattened={"3": 3})


def test_a_training_resnet_matches(torch):
    from benchmarks.models.resnet_torch import ResNet

    ours, theirs = layers.models.ResNet(18, 5, width=2), ResNet(18, 5, width=2)
    compare(torch, vb.jit, ours, theirs, [(4, 40, 40, 3)], call_theirs=lambda x: theirs(x.movedim(-1, 1)))
