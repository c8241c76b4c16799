"""Loading weights that PyTorch saved, without PyTorch."""

import os
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import vbtensor as vb
from vbtensor.core.dtypes import host_array
from vbtensor.module import KeyReport

from .attention import MultiheadAttention
from .basic import Linear
from .conv import Conv1D, Conv2D, ConvTranspose2D
from .recurrent import Cell, Recurrent

Array = np.ndarray[Any, Any]
Layout = tuple[tuple[int, ...], Callable[[Array], Array]]  # the shape in PyTorch, and the way from it to ours


def load_torch_state(
    model: vb.Module,
    state: Mapping[str, Any] | str | os.PathLike[str],
    strict: bool = True,
    flattened: Mapping[str, int] | None = None,
) -> KeyReport:
    """Copy a PyTorch state dict, or a safetensors file of one, into a model with the same attribute names.

    Each layer's layout is converted. An error names the keys that are missing, left over or misshapen, as
    PyTorch calls them, and changes nothing. Unless `strict`, keys may be missing or left over.

    PyTorch flattens an image channel by channel, and vbtensor pixel by pixel. For a `Linear` that is fed a
    flattened image, give its name and the image's channel count in `flattened`, as in `{"fc1": 64}`.
    """
    state = read_safetensors(state) if isinstance(state, str | os.PathLike) else state
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_torch_state: state is a {type(state).__name__}. Pass its state_dict(), or a path."
        )
    modules = {"": model} | {name: x for name, x, _ in model._walk() if isinstance(x, vb.Module)}
    channels = _flattened_channels(modules, flattened)

    converted, misshapen, torch_names = {}, [], {}
    for name, tensor in model._state().items():
        key = torch_names[name] = _torch_name(name, modules)
        if key in state:
            owner, _, attribute = name.rpartition(".")
            shape, convert = _layout(modules.get(owner), attribute, tensor.shape, channels.get(id(tensor), 1))
            value = host_array(state[key].detach().cpu() if _is_torch(state[key]) else state[key])
            if value.shape == shape:
                converted[name] = convert(value)
            else:
                misshapen.append(f"{key} is {value.shape}, not {shape}")

    own, expected = model._state(), set(torch_names.values())
    covered = {id(own[name]) for name, key in torch_names.items() if key in state}
    report = KeyReport(
        [key for name, key in torch_names.items() if id(own[name]) not in covered],
        [key for key in state if key not in expected and not key.endswith("num_batches_tracked")],
    )
    problems = [f"{kind} {keys}" for kind, keys in zip(("missing", "left over"), report, strict=True) if keys]
    if problems := (problems if strict else []) + misshapen:
        raise ValueError(f"load_torch_state changed nothing: {'; '.join(problems)}.")
    if flattened is None:
        _warn_of_flattening(model)
    model.load_state_dict(converted, strict=False)
    return report


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}. Weights are read from a safetensors file.")
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is not a whole safetensors file ({error}). Pickles (.pt, .pth, .bin) are not read; in "
            "PyTorch, write safetensors.torch.save_model(model, path)."
        ) from None


def _is_torch(value: Any) -> bool:
    return any(kind.__module__ == "torch" for kind in type(value).__mro__)


def _torch_name(name: str, modules: Mapping[str, vb.Module]) -> str:
    """Names agree, except where a layer here holds smaller layers and PyTorch's holds the tensors itself."""
    match = re.fullmatch(r"(.*\.)?(in_proj|(reverse_)?cells\.(\d+))\.(\w+)", name)
    if match is None:
        return name
    prefix, part, reverse, number, attribute = match.groups("")
    parent = modules.get(prefix[:-1])
    if part == "in_proj" and isinstance(parent, MultiheadAttention):
        return f"{prefix}in_proj_{attribute}"
    if number and isinstance(parent, Recurrent):
        return f"{prefix}{attribute}_l{number}{'_reverse' if reverse else ''}"
    return name


def _layout(layer: vb.Module | None, attribute: str, shape: tuple[int, ...], channels: int) -> Layout:
    if isinstance(layer, Linear) and attribute == "weight":
        inputs, outputs = shape
        return (outputs, inputs), lambda w: w.reshape(outputs, channels, inputs // channels).T.reshape(shape)
    if isinstance(layer, Cell) and attribute in ("weight_ih", "weight_hh"):
        return shape[::-1], np.transpose
    if isinstance(layer, Conv1D | Conv2D) and attribute == "weight":
        *window, inputs, outputs = shape
        return (outputs, inputs, *window), lambda w: np.moveaxis(w, (0, 1), (-1, -2))
    if isinstance(layer, ConvTranspose2D) and attribute == "weight":
        (*window, inputs, outputs), groups = shape, layer.groups
        grouped = (groups, inputs, outputs // groups, *window)
        return (
            groups * inputs,
            *grouped[2:],
        ), lambda w: w.reshape(grouped).transpose(3, 4, 1, 0, 2).reshape(shape)
    return shape, lambda w: w


def _flattened_channels(
    modules: Mapping[str, vb.Module], flattened: Mapping[str, int] | None
) -> dict[int, int]:
    found = {}
    for name, count in (flattened or {}).items():
        layer = modules.get(name)
        if not isinstance(layer, Linear):
            names = [name for name, module in modules.items() if isinstance(module, Linear)]
            raise ValueError(
                f"load_torch_state: flattened names {name!r}, but the Linear layers are {names}."
            )
        if count < 1 or layer.in_features % count:
            raise ValueError(
                f"load_torch_state: the {layer.in_features} inputs of {name!r} do not divide into "
                f"{count} channels."
            )
        found[id(layer.weight)] = count
    return found


def _warn_of_flattening(model: vb.Module) -> None:
    """Such weights have the right shape in the wrong order, so no other check would notice."""
    channels = 1
    for name, layer in model.named_modules():
        if isinstance(layer, Conv1D | Conv2D | ConvTranspose2D):
            channels = layer.out_channels
        elif isinstance(layer, Linear):
            if 1 < channels < layer.in_features and layer.in_features % channels == 0:
                warnings.warn(
                    f"load_torch_state: {name!r} seems to take flattened images, which PyTorch orders "
                    f"otherwise. If so its outputs are wrong: pass flattened={{{name!r}: {channels}}}. If "
                    "not, pass flattened={}.",
                    stacklevel=3,
                )
            channels = 1
