"""Weights from PyTorch and back, without PyTorch."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import vbtensor as vb

from .attention import MultiheadAttention
from .basic import Linear
from .batch_norm import BatchNorm
from .conv import Conv, ConvTranspose
from .recurrent import Cell, Recurrent
from .torch_order import Image, channel_orders
from .weight_files import as_weight, read_weights

Array = np.ndarray[Any, Any]
Layout = tuple[tuple[int, ...], Callable[[Array], Array]]  # the shape in PyTorch, and the way from it to ours
_PARAMETRIZED = {"original": "orig", "original0": "g", "original1": "v", "0._u": "u", "0._v": "v"}


def load_torch_state(
    model: vb.Module,
    state: Mapping[str, Any] | str | os.PathLike[str],
    strict: bool = True,
    flattened: Mapping[str, int] | None = None,
    unflattened: Mapping[str, int] | None = None,
) -> vb.KeyReport:
    """Copy a PyTorch state dict into a model with the same attribute names.

    `state` may be the path of a safetensors file, or of a .pt or .pth file, from which no code is run.

    Each layer's layout is converted. An error names the keys that are missing, left over or misshapen, as
    PyTorch calls them, and changes nothing. Unless `strict`, keys may be missing or left over.

    PyTorch flattens an image channel by channel, and vbtensor pixel by pixel. Within a `Sequential` that is
    seen and converted. Elsewhere an error asks for `flattened`, the layers that are fed a flattened image
    with its channel count, as in `{"fc1": 64}`, or `unflattened`, those whose output becomes an image.
    """
    state = read_weights(state) if isinstance(state, str | os.PathLike) else state
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_torch_state: state is a {type(state).__name__}. Pass its state_dict(), or a path."
        )
    modules = dict(model.named_modules(remove_duplicate=False))
    state = _in_our_parts(state, modules)
    own, found, misshapen, torch_names = model.state_dict(keep_vars=True), {}, [], {}
    for name, tensor in own.items():
        key = torch_names[name] = _torch_name(name, modules)
        if key in state:
            owner, _, attribute = name.rpartition(".")
            shape, convert = _layout(modules.get(owner), attribute, tensor.shape)
            value = as_weight(key, state[key])
            if value.shape == shape:
                found[name] = convert(value)
            else:
                misshapen.append(f"{key} is {value.shape}, not {shape}")

    expected = set(torch_names.values())
    covered = {id(own[name]) for name, key in torch_names.items() if key in state}
    report = vb.KeyReport(
        [key for name, key in torch_names.items() if id(own[name]) not in covered],
        [key for key in state if key not in expected and not key.endswith("num_batches_tracked")],
    )
    problems = [f"{kind} {keys}" for kind, keys in zip(("missing", "left over"), report, strict=True) if keys]
    if problems := (problems if strict else []) + misshapen:
        raise ValueError(f"load_torch_state changed nothing: {'; '.join(problems)}.")
    orders = channel_orders(
        "load_torch_state", modules, {name: own[name] for name in found}, flattened, unflattened
    )
    converted = {name: _channels_last(value, orders.get(id(own[name]), [])) for name, value in found.items()}
    model.load_state_dict(converted, strict=False)
    return report


def torch_state(
    model: vb.Module, flattened: Mapping[str, int] | None = None, unflattened: Mapping[str, int] | None = None
) -> dict[str, Array]:
    """The state dict of a PyTorch model with the same attribute names, as NumPy arrays.

    It is the inverse of `load_torch_state`, and takes the same `flattened` and `unflattened`.
    """
    modules, own = dict(model.named_modules(remove_duplicate=False)), model.state_dict(keep_vars=True)
    if any(getattr(layer, "adapter", None) for layer in modules.values() if isinstance(layer, Linear)):
        raise ValueError("torch_state: the model has adapters. Call layers.merge_lora first.")
    orders, state = channel_orders("torch_state", modules, own, flattened, unflattened), {}
    for name, tensor in own.items():
        owner, _, attribute = name.rpartition(".")
        shape, convert = _layout(modules.get(owner), attribute, tensor.shape)
        # Loading only moves values, so where it takes their numbers tells where each came from.
        numbers = np.arange(tensor.size, dtype=np.min_scalar_type(tensor.size)).reshape(shape)
        values = np.empty(tensor.size, tensor.dtype)
        values[_channels_last(convert(numbers), orders.get(id(tensor), []))] = tensor.numpy()
        state[_torch_name(name, modules)] = values.reshape(shape)
    for name, layer in modules.items():
        prefix = name and f"{name}."
        if isinstance(layer, BatchNorm) and f"{prefix}running_mean" in state:
            state[f"{prefix}num_batches_tracked"] = np.zeros((), np.int64)
        elif isinstance(layer, MultiheadAttention) and hasattr(layer, "q_proj"):
            if layer.k_proj.out_features != layer.embed_dim:  # PyTorch has no such layer
                continue
            state |= {f"{prefix}{x}_proj_weight": state.pop(f"{prefix}{x}_proj.weight") for x in "qkv"}
            if layer.q_proj.bias is not None:
                state[f"{prefix}in_proj_bias"] = np.concatenate(
                    [state.pop(f"{prefix}{x}_proj.bias") for x in "qkv"]
                )
    return state


def _channels_last(value: Array, images: list[Image]) -> Array:
    for before, channels, pixels in images:
        value = value.reshape(before, channels, pixels, -1).swapaxes(1, 2).reshape(value.shape)
    return value


def _in_our_parts(state: Mapping[str, Any], modules: Mapping[str, vb.Module]) -> dict[str, Any]:
    """With normalised weights, and attention that has three projections, in the parts used here."""
    parts = {}
    for key, value in state.items():
        owner, _, attribute = key.rpartition(".")
        prefix, layer = key.removesuffix(attribute), modules.get(owner)
        if match := re.fullmatch(r"(.*)parametrizations\.(\w+)\.(original[01]?|0\._[uv])", key):
            parts[f"{match[1]}{match[2]}_{_PARAMETRIZED[match[3]]}"] = value
        elif (
            isinstance(layer, MultiheadAttention) and hasattr(layer, "q_proj") and attribute == "in_proj_bias"
        ):
            thirds = np.array_split(as_weight(key, value), 3)
            parts |= {f"{prefix}{part}_proj.bias": third for part, third in zip("qkv", thirds, strict=True)}
        elif isinstance(layer, MultiheadAttention) and re.fullmatch("[qkv]_proj_weight", attribute):
            parts[f"{prefix}{attribute[:6]}.weight"] = value
        else:
            parts[key] = value
    return parts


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


def _layout(layer: vb.Module | None, attribute: str, shape: tuple[int, ...]) -> Layout:
    if (
        attribute == "weight_v" and len(shape) == 1 and isinstance(layer, Conv | ConvTranspose)
    ):  # a singular vector
        *window, _, _ = vars(layer)["weight_orig"].shape
        return shape, lambda v: np.moveaxis(v.reshape(-1, *window), 0, -1).ravel()
    if len(shape) > 1:  # the parts of a normalised weight are laid out as it is
        attribute = re.sub("_(g|v|orig)$", "", attribute)
    if isinstance(layer, Linear | Cell) and attribute in ("weight", "weight_ih", "weight_hh"):
        return shape[::-1], np.transpose
    if isinstance(layer, Conv) and attribute == "weight":
        *window, inputs, outputs = shape
        return (outputs, inputs, *window), lambda w: np.moveaxis(w, (0, 1), (-1, -2))
    if isinstance(layer, ConvTranspose) and attribute == "weight":
        (*window, inputs, outputs), groups = shape, layer.groups
        grouped = (groups, inputs, outputs // groups, *window)
        theirs = groups * inputs, *grouped[2:]
        return theirs, lambda w: np.moveaxis(w.reshape(grouped), (1, 0, 2), (-3, -2, -1)).reshape(shape)
    return shape, lambda w: w
