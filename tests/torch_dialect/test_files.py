"""`.pt` files: what is saved comes back, here and in PyTorch, and no code in a file runs."""

import collections
import io
import os
import pickle
import zipfile

import numpy as np
import pytest

import vbtensor.torch as ours

FORMATS = pytest.mark.parametrize("is_zip", [True, False])
DTYPES = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 bool complex64".split()  # noqa: SIM905


def model_of(torch):
    nn = torch.nn
    model = nn.ModuleDict(
        {
            "table": nn.Embedding(5, 3),
            "head": nn.Linear(3, 5),
            "conv": nn.Conv2d(2, 4, 3),
            "norm": nn.BatchNorm2d(4),
        }
    )
    model["head"].weight = model["table"].weight
    for parameter in model.parameters():
        parameter.data.copy_(torch.arange(parameter.numel()).view(parameter.shape).sin())
    return model


def checkpoint_of(torch):
    model, base = model_of(torch), torch.arange(24.0).view(2, 3, 4)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    sum((x**3).sum() for x in model.parameters()).backward()
    optimizer.step()
    noted = torch.ones(2, requires_grad=True)
    noted.note = "kept"
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "views": [base[1, :, ::2], base, base.permute(2, 0, 1), base[0, 0].expand(2, 4)],
        "dtypes": {name: base[0].to(getattr(torch, name)) for name in DTYPES},
        "odd": (
            torch.empty(0, 3),
            torch.tensor(2.5),
            torch.nn.Parameter(base[0].T * 2),
            noted,
            torch.ones(2, dtype=torch.uint16),
        ),
        "plain": [
            3,
            1e-3,
            "é",
            None,
            b"\xff",
            {1, 2},
            1j,
            base.shape,
            torch.bfloat16,
            torch.device("cpu"),
            collections.Counter(a=2),
        ],
    }


def described(x):
    if hasattr(x, "requires_grad"):
        values = np.round(np.array(x.tolist(), complex), 5).tolist()
        return (
            type(x).__name__,
            str(x.dtype),
            tuple(x.shape),
            x.stride(),
            x.requires_grad,
            values,
            getattr(x, "note", None),
        )
    if isinstance(x, dict):
        return type(x).__name__, {key: described(item) for key, item in x.items()}
    return [described(item) for item in x] if type(x) in (list, tuple) else repr(x)


def require_whole(loaded, torch):
    assert described(loaded) == described(checkpoint_of(torch))
    loaded["views"][1].fill_(7)
    loaded["model"]["table.weight"].zero_()
    assert all((view == 7).all() for view in loaded["views"])
    assert not loaded["model"]["head.weight"].any()
    model = model_of(torch)
    model.load_state_dict(loaded["model"])
    torch.optim.AdamW(model.parameters()).load_state_dict(loaded["optimizer"])


@FORMATS
def test_a_checkpoint_comes_back_with_its_sharing(tmp_path, is_zip):
    ours.save(checkpoint_of(ours), tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
    require_whole(ours.load(tmp_path / "a.pt"), ours)


@pytest.mark.torch
@FORMATS
def test_files_go_both_ways(tmp_path, is_zip):
    import torch

    for writer, reader in (torch, ours), (ours, torch):
        checkpoint = checkpoint_of(writer)
        checkpoint["odd"] = checkpoint["odd"][
            : 4 + is_zip
        ]  # PyTorch cannot read uint16 from the older format
        writer.save(checkpoint, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
        loaded = reader.load(tmp_path / "a.pt", weights_only=True)
        loaded["odd"] = (*loaded["odd"][:4], reader.ones(2, dtype=reader.uint16))
        require_whole(loaded, reader)


@pytest.mark.torch
@FORMATS
def test_a_whole_module_from_pytorch_runs(tmp_path, is_zip):
    import torch

    nn = torch.nn
    model = nn.Sequential(
        nn.Conv1d(2, 4, 3),
        nn.BatchNorm1d(4),
        nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"),
        nn.GRU(4, 3),
    ).eval()
    torch.save(model, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
    x = np.random.default_rng(0).standard_normal((3, 2, 6), np.float32)
    got = ours.load(tmp_path / "a.pt", weights_only=False)(ours.tensor(x))[0]
    np.testing.assert_allclose(got.tolist(), model(torch.tensor(x))[0].tolist(), atol=1e-5)


def test_a_whole_module_needs_trust(tmp_path):
    ours.save(model := ours.nn.Sequential(ours.nn.Linear(2, 3), ours.nn.ReLU()), tmp_path / "a.pt")
    with pytest.raises(pickle.UnpicklingError, match=r"torch\.nn\.modules\.container\.Sequential"):
        ours.load(tmp_path / "a.pt")
    with ours.serialization.safe_globals([ours.nn.Sequential, ours.nn.Linear, ours.nn.ReLU]):
        allowed = ours.load(tmp_path / "a.pt")
    for loaded in allowed, ours.load(tmp_path / "a.pt", weights_only=False):
        assert ours.equal(loaded(ours.ones(2)), model(ours.ones(2)))
    assert ours.serialization.get_safe_globals() == []


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@FORMATS
def test_a_file_that_names_code_is_refused_and_nothing_runs(tmp_path, is_zip):
    ours.save(
        [ours.ones(2), MakesAFolder(tmp_path / "ran")],
        tmp_path / "a.pt",
        _use_new_zipfile_serialization=is_zip,
    )
    with pytest.raises(pickle.UnpicklingError, match=r"names \w+\.mkdir"):
        ours.load(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def archive_with(data, **storages):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a/data.pkl", data)
        for key, content in storages.items():
            archive.writestr(f"a/data/{key}", content)
    return io.BytesIO(file.getvalue())


def test_numpys_numbers_are_plain_data_and_its_objects_are_not():
    saved = [np.arange(6.0).reshape(2, 3).T, np.array([1, 2], ">i4"), np.float32(0.5), np.zeros(0, bool)]
    for values in saved, np.array([None]):
        ours.save(values, file := io.BytesIO())
        file.seek(0)
        if values is saved:
            assert [(x.tolist(), x.shape) for x in ours.load(file)] == [(x.tolist(), x.shape) for x in saved]
        else:
            with pytest.raises(pickle.UnpicklingError, match="NumPy array of 'O8'"):
                ours.load(file)


def test_a_file_cannot_change_a_dtype():
    with pytest.raises(pickle.UnpicklingError, match="sets the state"):
        ours.load(archive_with(b"ctorch\nfloat32\n(Vitemsize\nI1\ndb."))
    assert ours.float32.itemsize == 4


@pytest.mark.parametrize(("size", "stride", "stored"), [(3, 1, 8), (2, -1, 8), (2, 1, 4), (2**40, 0, 8)])
def test_a_tensor_must_fit_its_storage(size, stride, stored):
    storage = "(Vstorage\nctorch\nFloatStorage\nVk\nVcpu\nI2\ntQ"
    data = f"ctorch._utils\n_rebuild_tensor_v2\n({storage}I0\n(I{size}\nt(I{stride}\nttR."
    with pytest.raises(RuntimeError, match=r"does not fit|wrong size"):
        ours.load(archive_with(data.encode(), k=bytes(stored)))


@FORMATS
def test_a_file_that_is_cut_off_says_so(is_zip):
    ours.save({"a": ours.ones(50)}, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    for length in range(0, file.tell(), 7):
        with pytest.raises(RuntimeError, match="cut off"):
            ours.load(io.BytesIO(file.getvalue()[:length]))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    ours.save(ours.ones(1), tmp_path / "a.pt")
    with pytest.raises((pickle.PicklingError, AttributeError)):
        ours.save([ours.zeros(1), lambda: 0], tmp_path / "a.pt")
    assert ours.load(tmp_path / "a.pt", map_location=lambda storage, _: storage).tolist() == [1]
