"""Other libraries' weights as NumPy arrays."""

import json
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from vbtensor.extend import host_array, read_torch_file, replacing

_MAX_BYTES = 2**36
_WITHIN = "state_dict", "model", "model_state_dict"  # where a training run's file has its weights
_DTYPES = {
    "BOOL",
    "BF16",
    "F16",
    "F32",
    "F64",
    *(f"{sign}{bits}" for sign in "IU" for bits in (8, 16, 32, 64)),
}
# Widening them here would look right, and be wrong wherever the scales lie under other keys.
_QUANTISED = "In PyTorch, multiply quantised weights such as float8 by their scales and convert to float32."


def read_safetensors(
    path: str | os.PathLike[str], keys: Sequence[str] | None = None
) -> dict[str, np.ndarray[Any, Any]]:
    """All its arrays, or those with these keys."""
    with _opened(path) as file:
        return {key: file.get_tensor(key) for key in keys or list(file.keys())}


def read_part(path: str | os.PathLike[str], key: str, part: tuple[slice, ...]) -> Any:
    with _opened(path) as file:
        return file.get_slice(key)[part]


def read_weights(path: str | os.PathLike[str]) -> Any:
    """The arrays of a safetensors file or, by its ending, of a state dict from `torch.save`."""
    if Path(path).suffix.lower() not in (".pt", ".pth", ".bin", ".ckpt", ".tar"):
        return read_safetensors(path)
    try:
        with _checked(path).open("rb") as file:
            state = read_torch_file(file)
    except EOFError as error:
        raise ValueError(f"{path} is cut off, damaged or not from torch.save ({error}).") from None
    except NotImplementedError as error:
        raise ValueError(f"{path} would need {error}. In PyTorch, save the model's state_dict().") from None
    except pickle.UnpicklingError as error:
        raise ValueError(f"{path} was not read. {error}") from None
    inner = (
        [x for key, x in state.items() if key in _WITHIN and _is_state(x)]
        if isinstance(state, Mapping)
        else []
    )
    if not _is_state(state := inner[0] if len(inner) == 1 else state):
        held = f"the keys {list(state)[:8]}" if isinstance(state, Mapping) else f"a {type(state).__name__}"
        raise ValueError(f"{path} holds {held}. It must hold a state dict, alone or under one of {_WITHIN}.")
    return state


def _is_state(x: Any) -> bool:
    return isinstance(x, Mapping) and all(type(k) is str and isinstance(v, np.ndarray) for k, v in x.items())


def write_with_settings(
    weights: Path, arrays: Mapping[str, Any], settings: Path, config: Mapping[str, Any]
) -> None:
    """A safetensors file and its JSON file, for PyTorch. Neither is replaced until both are written."""
    with replacing(settings) as settings_draft, replacing(weights) as weights_draft:
        settings_draft.write_text(json.dumps(config, indent=2), encoding="utf-8")
        packed = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        safetensors.numpy.save_file(packed, os.fspath(weights_draft), {"format": "pt"})


def safetensors_shapes(path: str | os.PathLike[str]) -> dict[str, tuple[int, ...]]:
    with _opened(path) as file:
        return {key: tuple(file.get_slice(key).get_shape()) for key in list(file.keys())}


def _checked(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Give the path of a file of weights.")
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {_MAX_BYTES:,} bytes for a file of weights.")
    return path


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    path = _checked(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            for key in list(file.keys()):
                if (dtype := file.get_slice(key).get_dtype()) not in _DTYPES:
                    raise ValueError(f"{path} holds {key} as {dtype}, which no tensor can be. {_QUANTISED}")
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is not a whole safetensors file ({error}). Use another copy, or if it is from "
            "torch.save, end its name in .pt."
        ) from None


def as_weight(key: str, value: Any) -> np.ndarray[Any, Any]:
    """One entry of a state dict, which may be a PyTorch tensor."""
    if any(kind.__module__ == "torch" for kind in type(value).__mro__):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value  # it will not go to NumPy
    try:
        return host_array(value)
    except TypeError as error:
        kind = getattr(value, "dtype", type(value).__name__)
        raise ValueError(
            f"load_torch_state: {key} is {kind}, which no tensor can be. {_QUANTISED}"
        ) from error
