"""Low-rank adapters (Hu et al., 2022), and their files in PEFT's format."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import vbtensor as vb
from vbtensor.extend import adapted_linear, as_float, as_int

from .basic import Dropout, Linear
from .init import default_parameter
from .weight_files import read_safetensors, write_with_settings

M = TypeVar("M", bound=vb.Module)
_SETTINGS, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX = "base_model.model."
_NOT_SUPPORTED = (
    "use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "layer_replication", "lora_bias",
    "alora_invocation_tokens",
)  # fmt: skip


class Adapter(vb.Module):
    """Adds to its layer dropout(x) @ down @ up * alpha / rank, in at least float32. `up` starts at 0."""

    def __init__(self, layer: Linear, rank: int, alpha: float, dropout: float) -> None:
        super().__init__()
        self.rank, self.alpha, self.dropout = rank, alpha, Dropout(dropout)
        self.down = default_parameter(layer.in_features, rank, fan_in=layer.in_features)
        self.up = vb.Parameter(vb.zeros(rank, layer.out_features))
        self.train(layer.training).to(
            dtype=vb.float64 if layer.weight.dtype == vb.float64 else None, device=layer.weight.device
        )

    def forward(self, x: vb.TensorLike, weight: vb.Tensor, bias: vb.Tensor | None) -> vb.Tensor:
        scale = self.alpha / self.rank
        if not (self.dropout.training and self.dropout.p):
            return adapted_linear(x, weight, bias, self.down, self.up, scale)
        y = vb.linear(x, weight, bias)
        return y + vb.linear(vb.linear(self.dropout(x), self.down) * scale, self.up).astype(y.dtype)


def adapted(model: vb.Module) -> dict[str, Any]:
    return {name: x for name, x in model.named_modules() if isinstance(x, Linear) and x.adapter is not None}


def _published_name(model: vb.Module, name: str) -> str:
    return str(getattr(model, "_their_name", str)(name))


def _candidates(who: str, model: vb.Module) -> dict[str, Linear]:
    if adapted(model):
        raise ValueError(f"{who}: the model has adapters already. Call layers.merge_lora first.")
    found = model.named_modules()
    return {name: x for name, x in found if isinstance(x, Linear) and type(x).forward is Linear.forward}


def _attach(model: M, adapters: list[tuple[Linear, Adapter]]) -> M:
    model.requires_grad_(False)
    for layer, adapter in adapters:
        layer.adapter = adapter
    return model


def add_lora(
    model: M,
    rank: int,
    alpha: float | None = None,
    targets: Sequence[str] | str | None = None,
    dropout: float = 0.0,
) -> M:
    """Freeze the model, and give `Linear` layers adapters that train. Its output is as before. In place.

    `targets` are the ends of layers' names, here or in `transformers`, such as "q_proj". By default they are
    all layers, or if the model has `blocks`, all in those. `alpha` defaults to `rank`.
    """
    rank = as_int("add_lora", "rank", rank, 1)
    alpha = rank if alpha is None else as_float("add_lora", "alpha", alpha, within=(0, math.inf))
    layers, chosen = _candidates("add_lora", model), set[str]()
    if targets is None:
        chosen = {name for name in layers if name.startswith("blocks.")} or set(layers)
    for target in [targets] if isinstance(targets, str) else targets or ():
        found = {
            x
            for x in layers
            if any(f".{each}".endswith(f".{target}") for each in (x, _published_name(model, x)))
        }
        if not found:
            ends = sorted({name.rpartition(".")[2] for name in layers})
            raise ValueError(f"add_lora: no Linear layer's name ends in {target!r}. They end in {ends}.")
        chosen |= found
    if not chosen:
        raise ValueError("add_lora: there is no Linear layer to adapt.")
    return _attach(
        model, [(x, Adapter(x, rank, alpha, dropout)) for name, x in layers.items() if name in chosen]
    )


def merge_lora(model: M) -> M:
    """Fold the adapters into their layers' weights, in place. The weights stay frozen."""
    if not (layers := adapted(model).values()):
        raise ValueError("merge_lora: the model has no adapters.")
    with vb.no_grad():
        for layer in layers:
            change = layer.adapter.down @ layer.adapter.up * (layer.adapter.alpha / layer.adapter.rank)
            # A new parameter, since another layer may share the old one.
            layer.weight = vb.Parameter(
                (layer.weight + change).astype(layer.weight.dtype), layer.weight.requires_grad
            )
            layer.adapter = None
    return model


def save_lora(model: vb.Module, folder: str | os.PathLike[str]) -> None:
    """Write the adapters alone, as adapter_config.json and adapter_model.safetensors, which PEFT loads."""
    layers = {_published_name(model, name): layer.adapter for name, layer in adapted(model).items()}
    if len(kinds := {(x.rank, x.alpha, x.dropout.p) for x in layers.values()}) != 1:
        raise ValueError("save_lora: the model must have adapters, all from one call of add_lora.")
    if others := [
        name for name, p in model.named_parameters() if p.requires_grad and "adapter" not in name.split(".")
    ]:
        raise ValueError(
            f"save_lora: {others[0]} trains too, and would be lost. Call merge_lora, and save it all."
        )
    ((rank, alpha, dropout),) = kinds
    config = {
        "peft_type": "LORA",
        "r": rank,
        "lora_alpha": alpha,
        "lora_dropout": dropout,
        "target_modules": list(layers),
    }
    arrays = {
        f"{_PREFIX}{name}.lora_{part}.weight": weight.numpy().T
        for name, adapter in layers.items()
        for part, weight in (("A", adapter.down), ("B", adapter.up))
    }
    write_with_settings(Path(folder, _WEIGHTS), arrays, Path(folder, _SETTINGS), config)


def load_lora(model: M, source: str | os.PathLike[str]) -> M:
    """Freeze the model, and give it the adapters in a folder or under a Hugging Face name. In place."""
    from .models.pretrained import pretrained_file, read_json

    config = read_json(pretrained_file(source, _SETTINGS))
    layers = _candidates("load_lora", model)
    refused = [key for key in _NOT_SUPPORTED if config.get(key)]
    if config.get("peft_type") != "LORA":
        refused.append("peft_type")
    if config.get("init_lora_weights", True) not in (True, False, "gaussian"):  # others change the weights
        refused.append("init_lora_weights")
    if refused:
        raise ValueError(f"load_lora: {refused[0]} = {config.get(refused[0])!r:.80} is not supported.")
    rank = as_int("load_lora", "r", config.get("r", 8), 1)
    alpha = as_float("load_lora", "lora_alpha", config.get("lora_alpha", 8)) * (
        rank**0.5 if config.get("use_rslora") else 1
    )
    state, adapters = read_safetensors(pretrained_file(source, _WEIGHTS)), []
    for name, layer in layers.items():
        keys = [f"{_PREFIX}{_published_name(model, name)}.lora_{part}.weight" for part in "AB"]
        shapes = [(rank, layer.in_features), (layer.out_features, rank)]
        if [state[key].shape for key in keys if key in state] == shapes:
            adapters.append((layer, Adapter(layer, rank, alpha, config.get("lora_dropout", 0.0))))
            adapters[-1][1].load_state_dict({"down": state.pop(keys[0]).T, "up": state.pop(keys[1]).T})
    if state or not adapters:
        raise ValueError(
            f"load_lora changed nothing: no layer here has the name and the shape of {list(state)[:2]}."
        )
    return _attach(model, adapters)
