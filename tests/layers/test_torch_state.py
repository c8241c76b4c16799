import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

import vbtensor as vb
from vbtensor import layers

rng = np.random.default_rng(0)
SHAPES = {"0.weight": (3, 2, 1, 1), "0.bias": (3,), "2.weight": (5, 12), "2.bias": (5,)}
STATE = {name: rng.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}


@pytest.fixture
def model():
    return layers.Sequential(layers.Conv2D(2, 3, 1), layers.Flatten(), layers.Linear(12, 5))


def test_a_file_gives_the_outputs_of_the_channels_first_model(model, tmp_path):
    save_file(STATE, tmp_path / "weights.safetensors")
    layers.load_torch_state(model, tmp_path / "weights.safetensors")
    images = rng.normal(size=(4, 2, 2, 2))
    hidden = np.einsum("nchw,oc->nohw", images, STATE["0.weight"][..., 0, 0]) + STATE["0.bias"][:, None, None]
    expected = hidden.reshape(4, 12) @ STATE["2.weight"].T + STATE["2.bias"]
    np.testing.assert_allclose(model(images.transpose(0, 2, 3, 1)).numpy(), expected, atol=1e-5)


def holding(*parts):
    """A model whose forward cannot be seen, and a state dict of PyTorch's shapes for it."""
    model, state = vb.Module(), {}
    for name, part in zip("abcdef", parts, strict=False):
        setattr(model, name, part)
    for name, x in model.state_dict().items():
        state[name] = np.full(x.shape[:-3:-1] + x.shape[:-2], 7, np.float32)
    return model, state


C1, C2, L = layers.Conv1D, layers.Conv2D, layers.Linear


@pytest.mark.parametrize(
    ("parts", "advice"),
    [
        (lambda: [C2(1, 8, 1), L(32, 16), L(16, 2)], "flattened={'b': 8}"),
        (lambda: [L(32, 2), C1(1, 8, 1)], "flattened={'a': 8}"),
        (lambda: [C2(1, 32, 1), C2(32, 8, 1), L(32, 2)], "flattened={'c': 8}"),
        (lambda: [C2(4, 2, 1), C2(1, 4, 1), L(6, 2)], "flattened={'c': 2}"),
        (lambda: [C2(1, 4, 1), L(16, 4), L(4, 16)], "flattened={'b': 4}"),
        (lambda: [layers.MaxPool2D(2), L(12, 2)], "flattened={'b': 3}"),
        (lambda: [layers.Sequential(C2(1, 4, 1), lambda x: x.flatten(1), L(8, 2))], "flattened={'a.2': 4}"),
        (lambda: [C2(1, 4, 1), layers.Sequential(layers.BatchNorm(8), L(8, 2))], "flattened={'b.1': 4}"),
        (lambda: [L(2, 32), C2(8, 1, 1)], "unflattened={'a': 8}"),
    ],
)
def test_a_layer_that_may_meet_a_flattened_image_is_an_error(parts, advice):
    model, state = holding(*parts())
    with pytest.raises(ValueError, match=f"changed nothing.* {advice}"):
        layers.load_torch_state(model, state)
    assert not any((p.numpy() == 7).all() for p in model.parameters())


@pytest.mark.parametrize(
    "parts",
    [
        lambda: [C2(3, 4, 1), C2(4, 8, 1), L(8, 32), L(32, 12)],
        lambda: [layers.Sequential(C2(1, 4, 1), layers.GlobalAvgPool2D(), L(4, 16), L(16, 2))],
        lambda: [layers.models.ResNet(10, 16, width=2)],
        lambda: [layers.Flatten(), L(12, 4), layers.BatchNorm(4), L(4, 2)],
    ],
)
def test_a_model_without_flattened_images_needs_no_option(parts):
    model, state = holding(*parts())
    layers.load_torch_state(model, state)
    assert all((p.numpy() == 7).all() for p in model.parameters())


@pytest.mark.parametrize(("dtype", "size"), [("F8_E4M3", 2), ("F8_E5M2", 2), ("C64", 16)])
def test_a_dtype_that_no_tensor_has_is_named(tmp_path, dtype, size):
    header = json.dumps({"weight": {"dtype": dtype, "shape": [1, 2], "data_offsets": [0, size]}}).encode()
    (tmp_path / "w").write_bytes(struct.pack("<Q", len(header)) + header + bytes(size))
    with pytest.raises(ValueError, match=f"holds weight as {dtype}"):
        layers.load_torch_state(layers.Linear(2, 1, bias=False), tmp_path / "w")


def test_a_file_over_the_limit_is_refused(model, tmp_path, monkeypatch):
    save_file(STATE, tmp_path / "w")
    monkeypatch.setattr("vbtensor.layers.weight_files._MAX_BYTES", 100)
    with pytest.raises(ValueError, match="over the limit of 100 bytes"):
        layers.load_torch_state(model, tmp_path / "w")


def test_a_square_bfloat16_matrix_is_transposed_and_widened(tmp_path):
    save_file({"weight": np.array([[1, 2], [3, 4]], vb.bfloat16)}, tmp_path / "w")
    layers.load_torch_state(layer := layers.Linear(2, 2, bias=False), str(tmp_path / "w"))
    assert (layer.weight.tolist(), layer.weight.dtype) == ([[1, 3], [2, 4]], vb.float32)


def test_every_bad_key_is_named_and_nothing_changes(model):
    before = [p.tolist() for p in model.parameters()]
    state = {name: x for name, x in STATE.items() if name != "0.bias"}
    state |= {"2.weight": STATE["2.weight"].T, "extra": np.ones(1), "1.num_batches_tracked": np.array(3)}
    message = r"missing \['0.bias'\]; left over \['extra'\]; 2.weight is \(12, 5\), not \(5, 12\)"
    with pytest.raises(ValueError, match=message):
        layers.load_torch_state(model, state)
    assert [p.tolist() for p in model.parameters()] == before


def test_without_strict_the_rest_is_reported_under_pytorchs_names():
    model = vb.Module()
    model.rnn, model.mix = (
        layers.GRU(1, 1, bias=False, bidirectional=True),
        layers.MultiheadAttention(1, 1, bias=False),
    )
    report = layers.load_torch_state(
        model, {"rnn.weight_hh_l0_reverse": [[1], [2], [3]], "x": 0}, strict=False
    )
    assert model.rnn.reverse_cells[0].weight_hh.tolist() == [[1, 2, 3]]
    missing = ["rnn.weight_ih_l0", "rnn.weight_hh_l0", "rnn.weight_ih_l0_reverse", "mix.in_proj_weight"]
    assert report == ([*missing, "mix.out_proj.weight"], ["x"])


def test_a_shared_layer_needs_only_one_of_its_names():
    shared = layers.Linear(2, 1, bias=False)
    layers.load_torch_state(layers.Sequential(shared, shared), {"1.weight": [[1.0, 2.0]]})
    assert shared.weight.tolist() == [[1], [2]]


def test_bad_files_and_bad_flattened_are_explained(model, tmp_path):
    with pytest.raises(FileNotFoundError, match="no file"):
        layers.load_torch_state(model, tmp_path / "absent")
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04 a zip of pickles")
    with pytest.raises(ValueError, match="damaged or not from torch"):
        layers.load_torch_state(model, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"Linear layers are \['2'\]"):
        layers.load_torch_state(model, STATE, flattened={"fc": 3})
    with pytest.raises(ValueError, match="do not divide into 5"):
        layers.load_torch_state(model, STATE, flattened={"2": 5})
    with pytest.raises(TypeError, match=r"state_dict\(\)"):
        layers.load_torch_state(model, model)


@pytest.mark.torch
def test_load_state_dict_refuses_pytorchs_weights_even_where_the_shapes_fit():
    import torch

    with pytest.raises(TypeError, match=r"weight is PyTorch's.*load_torch_state"):
        layers.Linear(3, 3).load_state_dict(torch.nn.Linear(3, 3).state_dict())
