"""Each "write this instead", run beside the PyTorch that it replaces."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, module, tensors
from vbtensor.core import keywords, spellings
from vbtensor.ops import arguments

pytestmark = pytest.mark.torch
rng = np.random.default_rng(0)
ARRAYS = {
    **{name: rng.normal(size=(4, 4)).astype(np.float32) for name in ("x", "a", "b", "z")},
    "other": np.zeros((2, 8)),
    "y": np.array([1, 0, 3, 3]),
    "index": np.array([[2, 0]]),
    "image": rng.normal(size=(2, 4, 5, 5)).astype(np.float32),
}
PLAIN = {
    "axis": 1,
    "n": 2,
    "low": -0.5,
    "high": 0.5,
    "shape": (3, 4, 4),
    "c": 2,
    "h": 1,
    "w": 2,
    "math": math,
}
MANUAL = (Path(__file__).parents[1] / "docs" / "pytorch.md").read_text(encoding="utf-8")

# name: (PyTorch, vbtensor). What is between « and » must be in the advice word for word. `image` is NCHW
# on the left and NHWC on the right, and `back` turns a result to NCHW.
PACKAGE = {
    "cat": ("torch.cat([a, b])", "«vb.concat»([a, b])"),
    "concatenate": ("torch.concatenate([a, b])", "«vb.concat»([a, b])"),
    "clamp": ("torch.clamp(x, low, high)", "«vb.clip»(x, low, high)"),
    "from_numpy": ("torch.from_numpy(np.arange(3.0))", "«vb.tensor»(np.arange(3.0))"),
    "as_tensor": ("torch.as_tensor([0.1])", "«vb.tensor»([0.1])"),
    "bernoulli": (
        "torch.bernoulli((x > 0).float())",
        "(lambda p: «(vb.rand_like(p) < p).float()»)((x > 0).float())",
    ),
    "allclose": ("torch.allclose(a, b)", "«np.allclose(a.numpy(), b.numpy())»"),
    "silu": ("F.silu(x)", "«vb.swish»(x)"),
    "SiLU": ("nn.SiLU()(x)", "«layers.Swish»()(x)"),
    "logsigmoid": ("F.logsigmoid(x)", "«vb.log_sigmoid»(x)"),
    "long": ("(x * 9).to(torch.long)", "(x * 9).to(«vb.int64»)"),
    "float": ("y.to(torch.float) / 3", "y.to(«vb.float32») / 3"),
    "double": ("y.to(torch.double) / 3", "y.to(«vb.float64») / 3"),
    "MaxPool2d": ("nn.MaxPool2d(3, 2, 1)(image)", "back(«layers.MaxPool2D»(3, 2, 1)(image))"),
    "AvgPool2d": ("nn.AvgPool2d(3, 2, 1)(image)", "back(«layers.AvgPool2D»(3, 2, 1)(image))"),
    "BatchNorm1d": ("nn.BatchNorm1d(4)(x)", "«layers.BatchNorm»(4)(x)"),
    "BatchNorm2d": ("nn.BatchNorm2d(4)(image)", "back(«layers.BatchNorm»(4)(image))"),
    "AdaptiveAvgPool2d": ("nn.AdaptiveAvgPool2d(2)(image)", "back(«layers.AdaptiveAvgPool2D»(2)(image))"),
    **{
        f"arc{name}": (f"torch.arc{name}({given})", f"«vb.a{name}»({given})")
        for name, given in {
            **dict.fromkeys(["sin", "cos", "tan", "sinh", "tanh"], "x.tanh()"),
            "cosh": "x.cosh()",
            "tan2": "a, b",
        }.items()
    },
    "repeat_interleave": ("torch.repeat_interleave(x, n, axis)", "«vb.repeat»(x, n, axis)"),
    "index_select": ("torch.index_select(x, axis, y)", "(lambda indices: «vb.take(x, indices, axis)»)(y)"),
    "scatter_add": (
        "torch.scatter_add(x, axis, y[:, None], a)",
        """(lambda indices, values: «vb.scatter(x, indices, values, axis, "add")»)(y[:, None], a[:, :1])""",
    ),
    "unbind": ("torch.unbind(x)", "«vb.unstack»(x)"),
    "Unflatten": ("nn.Unflatten(1, (c, h, w))(x)", "back(«x.reshape(-1, c, h, w).transpose(0, 2, 3, 1)»)"),
    "MSELoss": ("nn.MSELoss()(a, b)", "«layers.mse_loss»(a, b)"),
    "L1Loss": ("nn.L1Loss()(a, b)", "«layers.l1_loss»(a, b)"),
    "SmoothL1Loss": ("nn.SmoothL1Loss()(a, b)", "«layers.smooth_l1_loss»(a, b)"),
    "HuberLoss": ("nn.HuberLoss()(a, b)", "«layers.huber_loss»(a, b)"),
    "CrossEntropyLoss": ("nn.CrossEntropyLoss()(x, y)", "«layers.cross_entropy»(x, y)"),
    "NLLLoss": ("nn.NLLLoss()(x, y)", "«layers.nll_loss»(x, y)"),
    "BCEWithLogitsLoss": (
        "nn.BCEWithLogitsLoss()(x, b.sigmoid())",
        "«layers.binary_cross_entropy_with_logits»(x, b.sigmoid())",
    ),
}
METHODS = {
    "view": ("x.view(2, -1)", "«x.reshape(»2, -1)"),
    "view_as": ("x.view_as(other)", "«x.reshape(other.shape)»"),
    "permute": ("image.permute(0, 2, 3, 1)", "(lambda x: «x.transpose(0, 2, 3, 1)»)(back(image))"),
    "unsqueeze": ("x.unsqueeze(axis), x.unsqueeze(1)", "«x.expand_dims(axis)», «x[:, None]»"),
    "expand": ("x.expand(shape)", "«x.broadcast_to(shape)»"),
    "expand_as": ("x[0, 0].expand_as(other)", "(lambda x: «x.broadcast_to(other.shape)»)(x[0, 0])"),
    "repeat": ("x.repeat(2, 1, 3)", "(lambda reps: «x.tile(reps)»)((2, 1, 3))"),
    "repeat_interleave": ("x.repeat_interleave(n, axis)", "«vb.repeat(x, n, axis)»"),
    "nonzero": ("(x > 0).nonzero()", "(lambda x: «vb.stack(vb.nonzero(x), 1)»)(x > 0)"),
    "unbind": ("x.unbind(axis)", "«x.unstack(axis)»"),
    "index_select": ("x.index_select(axis, y)", "(lambda indices: «x.take(indices, axis)»)(y)"),
    "scatter_add": (
        "x.scatter_add(axis, y[:, None], a)",
        """(lambda indices, values: «x.scatter(indices, values, axis, "add")»)(y[:, None], a[:, :1])""",
    ),
    "chunk": ("x.chunk(n, axis)", "«x.split(sections=n, axis=axis)»"),
    "gather": (
        "x.gather(axis, index)",
        "(lambda x, indices: «x.take_along_axis(indices, axis)»)(x[:1], index)",
    ),
    "clamp": ("x.clamp(low, high)", "«x.clip(low, high)»"),
    "clamp_": ("x.clamp_(low, high), x", "«x.clip_(low, high)», x"),
    "type": ("(x * 9).type(torch.int32)", "(lambda x, dtype: «x.astype(dtype)»)(x * 9, vb.int32)"),
    "type_as": ("x.type_as(other)", "«x.astype(other.dtype)»"),
    "values": ("x.max(axis).values, x.sort(axis).values", "«x.max(axis)», «x.sort(axis)»"),
    "indices": ("x.max(axis).indices, x.sort(axis).indices", "«x.argmax(axis)», «x.argsort(axis)»"),
    "dim": ("x.dim()", "«x.ndim»"),
    "numel": ("x.numel()", "«x.size»"),
    "ravel": ("x.ravel()", "«x.flatten()»"),
    "t": ("x.t()", "«x.T»"),
    "bmm": ("a[None].bmm(b[None])", "(lambda a, b: «a @ b»)(a[None], b[None])"),
    "dot": ("a[0].dot(b[0])", "(lambda a, b: «a @ b»)(a[0], b[0])"),
    **{
        name: (f"a.{name}(b)", f"«a {sign} b»")
        for name, sign in {"mm": "@", "eq": "==", "mul": "*", "div": "/", "sub": "-"}.items()
    },
}
ARGUMENTS = {
    "dim": ("x.sum(dim=1)", "x.sum(«axis=»1)"),
    "dims": ("x.flip(dims=[0])", "x.flip(«axis=»[0])"),
    "keepdim": ("x.sum(1, keepdim=True)", "x.sum(1, «keepdims=»True)"),
    "p": ("x.norm(p=1), x.norm(p=3, dim=0)", "x.norm(«ord=»1), x.norm(ord=3, axis=0)"),
    "unbiased": ("x.std(unbiased=True), x.std(unbiased=False)", "x.std(«ddof=1»), x.std(«ddof=0»)"),
    "start_dim": ("image.flatten(start_dim=2)", "back(image).flatten(«start_axis=»2)"),
    "end_dim": ("image.flatten(end_dim=1)", "back(image).flatten(«end_axis=»1)"),
    "diagonal": ("x.tril(diagonal=-1)", "x.tril(«k=»-1)"),
    "shifts": ("x.roll(shifts=1)", "x.roll(«shift=»1)"),
}
SETTINGS = {
    "divisor_override": (
        "nn.AvgPool2d(2, divisor_override=3)(image)",
        "back((lambda pool, x, height, width, divisor: «pool(x) * (height * width / divisor)»)"
        "(layers.AvgPool2D(2), image, 2, 2, 3))",
    ),
    "track_running_stats": (
        "nn.BatchNorm1d(4, track_running_stats=False).eval()(x)",
        "(lambda layer: «layer.train()»)(layers.BatchNorm(4).eval())(x)",
    ),
}
ONLY_IN_THE_MANUAL = [("x.std(), x.var(1)", "x.std(«ddof=1»), x.var(1, ddof=1)")]
# Advice that names a place or a way of working, that draws, or that is compared beside its layer or op.
NO_NUMBERS = {
    "nn", "optim", "autograd", "compile", "inference_mode", "normal", "device", "cuda", "save", "load",
    "ModuleList", "ModuleDict", "ParameterList", "TensorDataset", "data", "cpu", "contiguous", "normal_",
    "uniform_", "half", "add_module", "register_parameter", "register_backward_hook",
    *(name for name in spellings._INSTEAD if name.endswith(("1d", "2d", "3d", "Loss"))),
    "a_min", "a_max", "constant_values",  # NumPy's names
}  # fmt: skip
TABLES = [
    (PACKAGE, spellings._INSTEAD),
    (METHODS, tensors._INSTEAD),
    (ARGUMENTS, arguments._PYTORCH_KEYWORDS),
]
CASES = [(*pair, advice[name]) for cases, advice in TABLES for name, pair in cases.items()]
CASES += [(*pair, keywords._SETTINGS[name][1]) for name, pair in SETTINGS.items()]
CASES += [(*pair, MANUAL) for pair in ONLY_IN_THE_MANUAL]


def arrays(result):
    parts = result if isinstance(result, tuple | list) else [result]
    return [np.asarray(part.detach() if hasattr(part, "detach") else part) for part in parts]


def test_no_advice_is_left_untested():
    for cases, advice in [*TABLES, (PACKAGE, module._INSTEAD)]:
        assert set(advice) <= {*cases, *NO_NUMBERS}


@pytest.mark.parametrize(("theirs", "ours", "advice"), CASES, ids=[case[0] for case in CASES])
def test_the_advice_gives_pytorchs_numbers(theirs, ours, advice):
    import torch

    assert all(quote in advice for quote in re.findall("«(.*?)»", ours))
    left = {name: torch.tensor(a) for name, a in ARRAYS.items()} | PLAIN | {"np": np}
    right = (
        {name: vb.tensor(a) for name, a in ARRAYS.items()} | PLAIN | {"np": np, "vb": vb, "layers": layers}
    )
    right |= {"image": right["image"].transpose(0, 2, 3, 1), "back": lambda x: x.transpose(0, 3, 1, 2)}
    expected = eval(theirs, left | {"torch": torch, "nn": torch.nn, "F": torch.nn.functional})
    for actual, wanted in zip(arrays(eval(re.sub("[«»]", "", ours), right)), arrays(expected), strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-6)
