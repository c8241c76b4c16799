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
    layers.load_torch_state(model, tmp_path / "weights.safetensors", flattened={"2": 3})
    images = rng.normal(size=(4, 2, 2, 2))
    hidden = np.einsum("nchw,oc->nohw", images, STATE["0.weight"][..., 0, 0]) + STATE["0.bias"][:, None, None]
    expected = hidden.reshape(4, 12) @ STATE["2.weight"].T + STATE["2.bias"]
    np.testing.assert_allclose(model(images.transpose(0, 2, 3, 1)).numpy(), expected, atol=1e-5)


def test_a_linear_that_seems_to_follow_flatten_is_pointed_out(model):
    with pytest.warns(UserWarning, match=r"flattened=\{'2': 3\}"):
        layers.load_torch_state(model, STATE)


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
    with pytest.raises(ValueError, match="save_model"):
        layers.load_torch_state(model, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"Linear layers are \['2'\]"):
        layers.load_torch_state(model, STATE, flattened={"fc": 3})
    with pytest.raises(ValueError, match="do not divide into 5"):
        layers.load_torch_state(model, STATE, flattened={"2": 5})
    with pytest.raises(TypeError, match=r"state_dict\(\)"):
        layers.load_torch_state(model, model)
