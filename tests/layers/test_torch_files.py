"""Weights back to PyTorch, and from its own files."""

import os
import pickle

import numpy as np
import pytest

import vbtensor as vb
import vbtensor.torch as dialect
from vbtensor import layers


def mixed(nn=layers):
    """Layers of each layout, here or in PyTorch."""
    is_ours = nn is layers
    conv, norm = (nn.Conv2D, nn.BatchNorm) if is_ours else (nn.Conv2d, nn.BatchNorm2d)
    return nn.Sequential(
        nn.Sequential(conv(2, 6, (3, 2), groups=2), norm(6), nn.Flatten(), nn.Linear(72, 5)),
        nn.LSTM(5, 4, 2, bidirectional=True),
        nn.MultiheadAttention(8, 2),
        nn.MultiheadAttention(8, 2, kdim=3, vdim=5),
        (nn.ConvTranspose2D if is_ours else nn.ConvTranspose2d)(4, 6, (2, 3), groups=2),
    )


ORDERS = {"flattened": {}, "unflattened": {}}


@pytest.mark.parametrize("is_zip", [True, False])
def test_loading_undoes_torch_state_through_a_file(is_zip, tmp_path):
    model, other = mixed().to(vb.bfloat16), mixed().to(vb.bfloat16)
    state = {
        key: dialect.from_numpy(x.astype("float32")).bfloat16()
        for key, x in layers.torch_state(model, **ORDERS).items()
    }
    dialect.save({"epoch": 3, "model": state}, tmp_path / "run.PTH", _use_new_zipfile_serialization=is_zip)
    layers.load_torch_state(other, tmp_path / "run.PTH", **ORDERS)
    assert [x.tolist() for x in other.parameters()] == [x.tolist() for x in model.parameters()]


@pytest.mark.torch
def test_pytorch_takes_the_state_and_its_file_comes_back(tmp_path):
    import torch

    model, theirs, other = mixed().eval(), mixed(torch.nn).eval(), mixed()
    theirs.load_state_dict(
        {key: torch.from_numpy(x) for key, x in layers.torch_state(model, **ORDERS).items()}
    )
    x = vb.randn(2, 6, 4, 2).numpy()
    expected = theirs[0](torch.tensor(x).permute(0, 3, 1, 2)).detach()
    np.testing.assert_allclose(model[0](x).numpy(), expected, atol=1e-5)
    torch.save(theirs.to(memory_format=torch.channels_last).state_dict(keep_vars=True), tmp_path / "model.pt")
    layers.load_torch_state(other, tmp_path / "model.pt", **ORDERS)
    assert [x.tolist() for x in other.parameters()] == [x.tolist() for x in model.parameters()]


def test_no_code_in_a_file_runs(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    dialect.save({"weight": Maker()}, path := tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"mkdir.*nothing in it was run"):
        layers.load_torch_state(layers.Linear(1, 1), path)
    path.write_bytes(pickle.dumps(Maker()))
    with pytest.raises(ValueError, match=r"not from torch\.save"):
        layers.load_torch_state(layers.Linear(1, 1), path)
    assert not (tmp_path / "made").exists()


def test_a_file_of_several_models_is_not_guessed_at(tmp_path):
    dialect.save({"generator": {}, "critic": {}}, path := tmp_path / "gan.pt")
    with pytest.raises(ValueError, match=r"keys \['generator', 'critic'\]"):
        layers.load_torch_state(layers.Linear(1, 1), path)
