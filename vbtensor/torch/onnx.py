"""`torch.onnx`, on `vb.export_onnx`."""

import inspect
import os
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from ..core import nests
from ..core.context import is_exporting
from ._core.missing import missing_in, unsupported
from .nn.modules._served import Served, called_natively

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

_OPSET = 20
_WITHOUT_EFFECT = {
    "verbose", "do_constant_folding", "dynamo", "external_data", "optimize", "verify", "report", "profile",
    "fallback", "artifacts_dir",
}  # fmt: skip


def is_in_onnx_export() -> bool:
    return is_exporting()


class _WithKeywords(Served):
    """Its last arguments are passed by name."""

    names: Sequence[str] = ()

    def forward(self, *args: Any) -> Any:
        count = len(args) - len(self.names)
        return called_natively(
            self._stands_for(), args[:count], dict(zip(self.names, args[count:], strict=True))
        )


def export(
    model: Any,
    args: Any = (),
    f: Any = None,
    export_params: bool = True,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    **others: Any,
) -> None:
    """As in PyTorch, no axis varies unless it is named. The opset is always 20."""
    refused = [name for name, value in others.items() if name not in _WITHOUT_EFFECT and value]
    if refused or f is None or not export_params:
        raise unsupported(
            f"torch.onnx.export with {(refused or ['f=None' if f is None else 'export_params=False'])[0]}"
        )
    if opset_version not in (None, _OPSET):
        warnings.warn(f"torch.onnx.export writes opset {_OPSET}, not {opset_version}.", stacklevel=2)
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    if kwargs is None and args and isinstance(args[-1], dict):
        args, kwargs = args[:-1], args[-1]
    served = _WithKeywords(model)
    served.names, args = list(kwargs or ()), (*args, *(kwargs or {}).values())
    parameters = [
        *[*inspect.signature(model.forward).parameters, *["input"] * len(args)][
            : len(args) - len(served.names)
        ],
        *served.names,
    ]
    owners = [i for i, argument in enumerate(args) for _ in range(_count_tensors(argument))]
    places: dict[Any, Any] = {name: i for i, name in enumerate(parameters)} | dict(
        zip(input_names or (), owners, strict=False)
    )
    given = dynamic_axes or dynamic_shapes or {}
    dynamic: dict[Any, dict[int, str]] = {}
    for key, axes in given.items() if isinstance(given, Mapping) else enumerate(given):
        if key not in (output_names or ()) and axes:
            if isinstance(key, str) and key not in places:
                raise ValueError(
                    f"torch.onnx.export: {key!r} has dynamic axes, but is not among {list(places)}."
                )
            axes = (
                axes
                if isinstance(axes, Mapping)
                else {axis: f"axis_{axis}" for axis in axes}
                if dynamic_axes
                else dict(enumerate(axes))
            )
            dynamic.setdefault(places.get(key, key), {}).update(
                {axis: str(name) for axis, name in axes.items() if name is not None}
            )
    inputs = [
        *(input_names or ()),
        *(parameters[i] for i in owners[len(input_names or ()) :] if owners.count(i) == 1),
    ]
    names: Any = {
        "input_names": inputs if len(set(inputs)) == len(owners) else input_names or (),
        "output_names": output_names or (),
    }
    if isinstance(f, str | os.PathLike):
        return vb.export_onnx(served, args, f, dynamic, **names)
    with tempfile.TemporaryDirectory() as folder:
        vb.export_onnx(served, args, path := Path(folder, "model.onnx"), dynamic, **names)
        if len(list(Path(folder).iterdir())) > 1:
            raise ValueError("torch.onnx.export: a model of over 2 GB takes two files. Give a path.")
        with path.open("rb") as file:
            shutil.copyfileobj(file, f)


def _count_tensors(argument: Any) -> int:
    leaves: list[Any] = []
    nests.flatten(argument, leaves)
    return sum(hasattr(leaf, "shape") for leaf in leaves)
