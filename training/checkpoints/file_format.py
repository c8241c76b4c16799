"""The checkpoint format: nested values in one safetensors file. docs/checkpoints.md describes it."""

import json
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

import vbtensor as vb
from vbtensor.extend import as_array, as_native, replacing, values_of, wrap, x64

FORMAT = 1
_DTYPES = {
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "bfloat16", "float16", "float32", "float64", "complex64", "complex128",
}  # fmt: skip
_STORED = {"BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BF16", "F16", "F32", "F64"}

Arrays = dict[str, Any]


def encoded(sections: Mapping[str, Mapping[str, Any]]) -> tuple[str, Arrays]:
    """Named entries, grouped in sections, as JSON and arrays. An array's name starts with its entry's.

    The arrays are NumPy's, but for those that are split over devices.
    """
    arrays: Arrays = {}
    contents = json.dumps(
        {
            section: {name: _encode(value, name, arrays) for name, value in entries.items()}
            for section, entries in sections.items()
        }
    )
    return contents, arrays


def write(path: str | os.PathLike[str], contents: str, arrays: Arrays) -> None:
    arrays = {name: np.asarray(x, order="C") for name, x in arrays.items()}
    metadata = {
        "vbtensor.format": str(FORMAT),
        "vbtensor.contents": contents,
        "vbtensor.crc32": _crc32(contents, arrays),
    }
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
            safetensors.safe_open(draft, "numpy")  # some versions write a header too large to read back
        except safetensors.SafetensorError as error:
            raise OSError(
                f"save: could not write {path} ({error}); any earlier file there is unchanged. Check the "
                "free space, and pass long lists as arrays."
            ) from None


def read(path: str | os.PathLike[str], max_bytes: int) -> dict[str, dict[str, Any]]:
    """The sections of a file, once all of it has been checked."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"load: there is no file {path}. Give the path that save was given.")
    if (size := path.stat().st_size) > max_bytes:
        raise ValueError(f"load: {path} has {size:,} bytes, over the limit of {max_bytes:,} (max_bytes).")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            kinds = {name: file.get_slice(name).get_dtype() for name in names}
            _require_ours(path, metadata.get("vbtensor.format"), kinds)
            arrays = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"load: {path} is truncated or damaged, or is not a vbtensor checkpoint ({error}). Use another "
            "copy of what training.save wrote; a pickle or a file of torch.save is not read."
        ) from None
    contents = metadata.get("vbtensor.contents", "")
    if metadata.get("vbtensor.crc32") != _crc32(contents, arrays):
        raise ValueError(f"load: {path} is damaged: its checksum does not match. Use another copy.")
    return decoded(path, contents, arrays)


def decoded(path: Path, contents: str, arrays: Arrays) -> dict[str, dict[str, Any]]:
    try:
        sections = json.loads(contents)
        return {
            section: {name: _decode(node, arrays) for name, node in sections[section].items()}
            for section in ("objects", "values", "global")
        }
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(f"load: {path} is damaged: its contents are malformed ({error!r}).") from None


def require_version(path: Path, version: str | None, known: int) -> None:
    if version not in (None, str(known)):
        raise ValueError(
            f"load: {path} has checkpoint format {version}, and this vbtensor reads format {known}. "
            "Upgrade vbtensor."
        )


def _require_ours(path: Path, version: str | None, kinds: Mapping[str, str]) -> None:
    require_version(path, version, FORMAT)
    if foreign := [name for name, kind in kinds.items() if kind not in _STORED]:
        raise ValueError(
            f"load: {path} is not a vbtensor checkpoint: {foreign[0]} has the dtype {kinds[foreign[0]]}, "
            "which vbtensor lacks. Convert it with the program that wrote it."
        )
    if version is None:
        raise ValueError(
            f"load: {path} is a safetensors file but not a vbtensor checkpoint. For bare weights, use "
            "model.load_state_dict(safetensors.numpy.load_file(path))."
        )


def _encode(value: Any, name: str, arrays: Arrays) -> Any:
    """`value` as JSON, in which an object is a tag and its payload. Arrays go into `arrays`."""
    if isinstance(value, np.generic) and value.dtype.name in _DTYPES:
        value = value.item()
    if isinstance(value, complex):
        return {"complex": _encode([value.real, value.imag], name, arrays)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        return {
            "dict": [[_encode(k, name, arrays), _encode(v, f"{name}.{k}", arrays)] for k, v in value.items()]
        }
    if isinstance(as_native(value), vb.Tensor):
        return {"tensor": _store(values_of(as_array(value)), name, arrays)}
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"save: {name} has a mask, which would be lost. Save its data and its mask apart.")
    if isinstance(value, np.ndarray | jax.Array) and value.dtype.name in _DTYPES:
        return {"array": _store(np.asarray(value), name, arrays)}
    kind = f"an array of {value.dtype}" if hasattr(value, "dtype") else f"a {type(value).__name__}"
    raise TypeError(
        f"save: {name} is {kind}, which a checkpoint cannot hold. Use numbers, strings, None, numeric NumPy "
        "arrays, tensors, and lists, tuples and dicts of them. Give each model or optimizer its own keyword."
    )


def _store(array: Any, name: str, arrays: Arrays) -> str | dict[str, Any]:
    if array.dtype.kind == "c":  # safetensors has no complex128
        return {"pairs": _store(np.stack([array.real, array.imag], -1), name, arrays)}
    while name in arrays or name == "__metadata__":  # {"a.b": x} and {"a": {"b": y}} spell the same name
        name += "_"
    # safetensors copies the memory as it lies, whatever the strides.
    is_split = isinstance(array, jax.Array)
    arrays[name] = array if is_split else np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return name


def _decode(node: Any, arrays: Arrays) -> Any:
    match node:
        case list():
            return [_decode(item, arrays) for item in node]
        case {"tuple": list(items)}:
            return tuple(_decode(items, arrays))
        case {"dict": list(pairs)}:
            return dict(_decode(pairs, arrays))
        case {"float": str(text)}:
            return float(text)
        case {"complex": list(parts)}:
            return complex(*_decode(parts, arrays))
        case {"array": {"pairs": str(name)}} | {"tensor": {"pairs": str(name)}}:
            joined = arrays[name].view(np.promote_types(arrays[name].dtype, np.complex64))[..., 0]
            return vb.tensor(joined) if "tensor" in node else joined
        case {"array": str(name)}:
            return arrays[name]
        case {"tensor": str(name)}:
            with x64():  # no one else has the array, and each copy of a large one costs its page faults
                array = arrays.pop(name)
                return wrap(array if isinstance(array, jax.Array) else jax.device_put(array))
        case dict():
            raise ValueError(f"unknown tag {list(node)}")
    return node


def _crc32(contents: str, arrays: Arrays) -> str:
    """safetensors checks the layout but not the values, and a flipped bit would load in silence."""
    crc = zlib.crc32(contents.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{array.dtype.name}{list(array.shape)}{name}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
