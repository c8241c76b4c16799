"""What a trace froze never passes as dynamic, and a refusal leaves the old file."""

import io

import jax.numpy as jnp
import numpy as np
import pytest

import vbtensor as vb
import vbtensor.torch as torch
from vbtensor import layers

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))
X, OTHER = (np.random.default_rng(0).standard_normal(shape, "float32") for shape in ((4, 6), (37, 6)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x) + len(x) ** -0.5 * x[-1],
        lambda x: x[len(x) // 2 :].reshape(-1) + x.var(),
        lambda x: vb.where(np.tri(len(x), k=-1, dtype=bool), x @ x.T, np.arange(len(x), dtype="f")[::-1]),
        lambda x: vb.concat([vb.zeros(len(x) + 2, 6), x, x]).T.reshape(2, 3, -1),
        lambda x: vb.scan(
            lambda total, row: (vb.tanh(total + row), total.sum()), vb.zeros(6), x, reverse=True
        ),
        lambda x: vb.cond(x.sum() > 0, lambda: x * 2, lambda: -x).sort(0),
        vb.op(lambda x: jnp.sinh(x).at[0].set(1)),
    ],
    ids=range(7),
)
def test_sizes_in_python_follow_the_input(function, exported):
    exported(function, (X,), (OTHER,), (OTHER[:3],))


def test_first_axes_are_tied_only_if_they_must_be(exported):
    exported(lambda a, b: (a @ b.T).flatten(), (X, X), (OTHER, X[:3]))
    graph = exported(lambda a, b: a * b, (X, X), (OTHER, OTHER))
    assert [(x.name, x.type.tensor_type.shape.dim[0].dim_param) for x in graph.input] == [
        ("a", "batch"),
        ("b", "batch"),
    ]


class Spectrum(vb.Module):
    def forward(self, x):
        return vb.linalg.svdvals(x)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: sum(row for row in x), ValueError, "runs other ops at"),
        (lambda x: x * 2 if len(x) > 500 else x + 1, ValueError, r"other ops at .*1031"),
        (lambda x: x * 2 if len(x) == 1 else x, ValueError, "differs .* at {'batch': 1}"),
        (lambda x: x * 2 if len(x) == 4 else x, ValueError, "differs .* at {'batch': 4}"),
        (lambda x: x * min(len(x), 100), ValueError, "multiply .* no simple way"),
        (lambda x: x.reshape(4, 6), ValueError, "cannot all vary, as at {'batch': 5} the model raises"),
        (lambda x: x.T * np.sin(np.arange(len(x)), dtype="f"), ValueError, "an array of the shapes"),
        (lambda x: x if x.sum() > 0 else -x, ValueError, "reads a tensor's values"),
        (lambda x: x + vb.randn(6), ValueError, "draws random numbers"),
        (
            layers.Sequential(Spectrum()),
            NotImplementedError,
            r"svdvals in Sequential/Spectrum \(.*test_guards",
        ),
        (lambda x: "text", TypeError, "must return tensors"),
    ],
    ids=range(11),
)
def test_a_refusal_names_its_cause_and_writes_nothing(function, error, message, tmp_path):
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(error, match=message):
        vb.export_onnx(function, X, path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize("dynamic", [{1: {0: "batch"}}, {0: {2: "batch"}}, {0: [0]}, {0: {0: "n", 1: "n"}}])
def test_bad_axes_are_refused(dynamic, tmp_path):
    with pytest.raises((TypeError, ValueError), match=r"export_onnx: (dynamic|the axes named)"):
        vb.export_onnx(vb.relu, X, tmp_path / "model.onnx", dynamic)


def test_large_weights_go_beside_the_file_and_replace_the_old(exported, tmp_path, monkeypatch):
    monkeypatch.setattr("vbtensor.export.protos.MOST_INSIDE", 1000)
    for _ in range(2):
        graph = exported(layers.Sequential(layers.Linear(6, 99), layers.Linear(99, 7)), (X,), (OTHER,))
        (data,) = tmp_path.glob("*.data")
        assert [x.external_data[0].value for x in graph.initializer if x.external_data] == [data.name] * 2


def test_pytorchs_spelling():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(6, 2)

        def forward(self, x, shift=None):
            return self.layer(x) + shift

    net, x, file = Net(), torch.tensor(X), io.BytesIO()
    names = {"input_names": ["rows"], "output_names": ["scores"]}
    axes = {"rows": {0: "batch"}, "scores": {0: "batch"}}
    torch.onnx.export(
        net, (x, {"shift": torch.ones(2)}), file, dynamic_axes=axes, do_constant_folding=True, **names
    )
    session = onnxruntime.InferenceSession(file.getvalue())
    (found,) = session.run(["scores"], {"rows": OTHER, "shift": np.full(2, 3, "f")})
    np.testing.assert_allclose(found, net(torch.tensor(OTHER), 3).detach().numpy(), atol=1e-5)
