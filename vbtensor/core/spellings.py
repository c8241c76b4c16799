"""What to write for a name that PyTorch has at the top of a package and vbtensor does not."""

from collections.abc import Callable
from typing import NoReturn

_INSTEAD = {
    "nn": "from vbtensor import layers",
    "optim": "from vbtensor import training",
    "autograd": "vb.grad, vb.gradcheck, or vb.op for a function with its own backward",
    "compile": "vb.jit, round the whole step",
    "inference_mode": "vb.no_grad",
    "cat": "vb.concat",
    "concatenate": "vb.concat",
    "clamp": "vb.clip",
    "from_numpy": "vb.tensor",
    "as_tensor": "vb.tensor",
    "empty": "vb.zeros",
    "normal": "mean + std * vb.randn(shape)",
    "bernoulli": "(vb.rand_like(p) < p).float()",
    "allclose": "np.allclose(a.numpy(), b.numpy())",
    "silu": "vb.swish",
    "logsigmoid": "-vb.softplus(-x)",
    "long": "vb.int64",
    "float": "vb.float32",
    "double": "vb.float64",
    "device": 'a name such as "cpu" or "gpu"',
    "cuda": "nothing: the GPU is the default device if there is one",
    "save": "training.save",
    "load": "training.load",
    "Conv1d": "layers.Conv1D, on (batch, length, channels)",
    **{
        f"{name}2d": f"layers.{name}2D, on NHWC images"
        for name in ("Conv", "ConvTranspose", "MaxPool", "AvgPool")
    },
    **dict.fromkeys(["BatchNorm1d", "BatchNorm2d"], "layers.BatchNorm, with channels last"),
    **dict.fromkeys(["ModuleList", "ModuleDict", "ParameterList"], "a plain list or dict"),
    "AdaptiveAvgPool2d": "layers.GlobalAvgPool2D() for a size of 1, which gives (N, C); else "
    "layers.AvgPool2D, if the size divides the image's",
    "SiLU": "layers.Swish",
    "Softmax": "lambda x: vb.softmax(x, axis), which Sequential takes as a layer",
    "Unflatten": "lambda x: x.reshape(...), which Sequential takes as a layer; for PyTorch's image, "
    "x.reshape(-1, c, h, w).transpose(0, 2, 3, 1)",
    "MSELoss": "the function layers.mse_loss",
    "L1Loss": "the function layers.l1_loss",
    "smooth_l1_loss": "layers.huber_loss, which is the same for beta=1",
    "CrossEntropyLoss": "the function layers.cross_entropy, with the classes on the last axis",
    **dict.fromkeys(
        ["NLLLoss", "nll_loss"],
        "the function layers.cross_entropy if x comes from log_softmax, or else "
        "-x.take_along_axis(y[:, None], 1).mean()",
    ),
    **dict.fromkeys(
        ["BCELoss", "BCEWithLogitsLoss", "binary_cross_entropy"],
        "the function layers.binary_cross_entropy_with_logits, with no sigmoid before it",
    ),
    "RMSprop": "training.Optimizer(params, optax.rmsprop(lr, decay=0.99, eps=1e-8, eps_in_sqrt=False))",
    "Adadelta": "training.Optimizer(params, optax.adadelta(lr))",
    "Adamax": "training.Optimizer(params, optax.adamax(lr))",
    "lr_scheduler": "an optax schedule as lr, which counts steps and not epochs, or assign optimizer.lr",
    "TensorDataset": "a tuple of arrays: DataLoader((x, y))",
}


def advise(package: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for `package`, which adds the advice to Python's own message."""

    def missing(name: str) -> NoReturn:
        advice = f". Write {_INSTEAD[name]}." if name in _INSTEAD else ""
        raise AttributeError(f"module {package!r} has no attribute {name!r}{advice}")

    return missing
