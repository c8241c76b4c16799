"""Models as ONNX files. The other files here need the `onnx` extra, and are imported by the first export.

`tracing` gives the ops at one size, and `rules` and `primitives` turn them into the nodes of a `drawing`.
`sizes` draws at several sizes, `varying` makes one graph of those, and `files` checks and writes it.
"""

import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def export_onnx(
    model: Callable[..., Any],
    args: Any,
    path: str | os.PathLike[str],
    dynamic: Mapping[int, Mapping[int, str]] | None = None,
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
) -> None:
    """Write a model or a function as ONNX, traced in evaluation mode on `args`: a tuple, or one tensor.

    `dynamic` names the axes that may vary, by argument and then axis: `{0: {0: "batch", 1: "length"}}`. Axes
    with one name are equally long. By default axis 0 of every argument may vary, and with `{}` none does.

    The file is written only once ONNX Runtime has given the model's results with it, at the example's sizes
    and at others. Weights of over 2 GB go in a second file beside it. It needs the `onnx` extra.

    Raises:
        NotImplementedError: An op has no form in ONNX. The message names it, and the module that called it.
        ValueError: The model reads values, changes state, or would not be right at another size.
    """
    if missing := [name for name in ("onnx", "onnxruntime") if importlib.util.find_spec(name) is None]:
        raise ImportError(f"export_onnx needs {' and '.join(missing)}. Run: pip install {' '.join(missing)}")
    from .files import export

    export(model, args, path, dynamic, input_names, output_names)
