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
        lambda x: ours(x, keep_keys=present, is_causal=True),
        lambda x: theirs(x, x, x, key_padding_mask=torch.tensor(~present), attn_mask=future),
    )


def test_pytorchs_bool_masks_match_once_inverted(torch, mode):
    ours, theirs = layers.MultiheadAttention(8, 2), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    padding, pairs = np.arange(3) >= [[3], [2]], (rng.random((4, 3, 3)) < 0.5) & (np.arange(3) > 0)
    compare(
        *(torch, mode, ours, theirs, [(2, 3, 8)]),
        lambda x: ours(x, keep_keys=~padding, keep_pairs=~pairs.reshape(2, 2, 3, 3)),
        lambda x: theirs(x, x, x, torch.tensor(padding), attn_mask=torch.tensor(pairs)),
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


@pytest.mark.parametrize(
    ("recipe", "shape"),
    [
        ("Conv2D(2, 3, 2), BatchNorm2d(3), Flatten(), Linear(18, 4)", (2, 3, 4, 2)),
        (
            "Sequential(Conv2D(2, 3, 2), MaxPool2D(2)), Flatten(), ReLU(True), Linear(12, 6), Linear(6, 2)",
            (2, 5, 5, 2),
        ),
        ("Conv1D(2, 3, 2), Flatten(), BatchNorm1d(9), LayerNorm(9), Dropout(0), Linear(9, 4)", (3, 4, 2)),
        ("Conv1D(2, 3, 2), Flatten(), Sequential(BatchNorm1d(9), Linear(9, 4))", (3, 4, 2)),
        ("BatchNorm2d(2), AvgPool2D(2), Flatten(start_dim=1), Linear(8, 4)", (2, 4, 4, 2)),
    ],
)
def test_a_sequential_that_flattens_matches(torch, mode, recipe, shape):
    ours = eval(
        f"Sequential({recipe})",
        vars(layers) | dict.fromkeys(["BatchNorm1d", "BatchNorm2d"], layers.BatchNorm),
    )
    theirs = eval(f"Sequential({recipe.replace('D(', 'd(')})", dict(vars(torch.nn)))
    compare(torch, mode, ours, theirs, [shape], call_theirs=lambda x: theirs(x.movedim(-1, 1)))


def test_an_autoencoder_matches_once_its_images_are_named(torch, mode):
    nn, ours, theirs = torch.nn, vb.Module(), torch.nn.Module()
    ours.a, ours.b, ours.c = layers.Conv2D(1, 2, 2), layers.LayerNorm((2, 2, 2)), layers.GRU(8, 3)
    ours.d, ours.e = layers.Linear(3, 8), layers.ConvTranspose2D(2, 1, 2)
    theirs.a, theirs.b, theirs.c = nn.Conv2d(1, 2, 2), nn.LayerNorm((2, 2, 2)), nn.GRU(8, 3, batch_first=True)
    theirs.d, theirs.e = nn.Linear(3, 8), nn.ConvTranspose2d(2, 1, 2)

    def run(m):
        return lambda x: m.e(m.d(m.c(m.b(m.a(x)).reshape(1, -1, 8))[0]).reshape(-1, 2, 2, 2))

    with pytest.raises(ValueError, match=r"flattened=\{'c': 2, 'd': 1, 'b': 2\}"):
        layers.load_torch_state(ours, theirs.state_dict())
    with pytest.raises(ValueError, match=r"unflattened=\{'d': 2\}"):
        layers.load_torch_state(ours, theirs.state_dict(), flattened={"b": 2, "c": 2})
    loading = {"flattened": {"b": 2, "c": 2}, "unflattened": {"d": 2}}
    compare(torch, mode, ours, theirs, [(2, 3, 3, 1)], run(ours), channels_first(run(theirs)), **loading)


def test_pytorchs_narrow_floats_are_widened_or_named(torch):
    layer = layers.Linear(1, 1, bias=False)
    layers.load_torch_state(layer, {"weight": torch.full((1, 1), 3, dtype=torch.bfloat16)})
    assert layer.weight.item() == 3
    with pytest.raises(ValueError, match=r"weight is torch\.float8_e5m2"):
        layers.load_torch_state(layer, {"weight": torch.ones(1, 1).to(torch.float8_e5m2)})


def test_a_training_resnet_matches(torch):
    from benchmarks.models.resnet_torch import ResNet

    ours, theirs = layers.models.ResNet(18, 5, width=2), ResNet(18, 5, width=2)
    compare(torch, vb.jit, ours, theirs, [(4, 40, 40, 3)], call_theirs=lambda x: theirs(x.movedim(-1, 1)))
