"""`torch.save` and `torch.load`, on PyTorch's own two file formats."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from ..runtime.files import replacing
from ..runtime.torch_files import MAGIC, PROTOCOL, read_torch_file
from ..runtime.torch_pickles import Storage, Unsupported
from ._core.missing import missing_in, unsupported
from ._pickling import Pickler
from ._unpickling import Unpickler

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

File = str | os.PathLike[str] | IO[bytes]
_safe: dict[str, Any] = {}


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files name these classes and functions, each alone or with the name to go by."""
    for item in safe_globals:
        value, name = item if isinstance(item, tuple) else (item, f"{item.__module__}.{item.__qualname__}")
        _safe[name] = value


def get_safe_globals() -> list[Any]:
    return list(_safe.values())


def clear_safe_globals() -> None:
    _safe.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    before = dict(_safe)
    try:
        add_safe_globals(safe_globals)
        yield
    finally:
        _safe.clear()
        _safe.update(before)


def _require_pickle(pickle_module: Any) -> None:
    if pickle_module not in (None, pickle):
        raise unsupported("a pickle_module other than pickle")


def save(
    obj: Any,
    f: File,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """A file at that path is replaced only once the new one is whole."""
    _require_pickle(pickle_module)
    pickler = Pickler(data := io.BytesIO(), pickle_protocol, is_zip=_use_new_zipfile_serialization)
    pickler.dump(obj)
    with contextlib.ExitStack() as stack:
        if isinstance(f, str | os.PathLike):
            f = stack.enter_context(stack.enter_context(replacing(f)).open("wb"))
        (_write_zip if _use_new_zipfile_serialization else _write_older)(f, data.getvalue(), pickler)


def _write_zip(file: IO[bytes], data: bytes, pickler: Pickler) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in ("data.pkl", data), ("byteorder", b"little"), ("version", b"3\n"):
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
        for key, values in pickler.contents():
            archive.writestr(zipfile.ZipInfo(f"archive/data/{key}"), values.view(np.uint8).data)


def _write_older(file: IO[bytes], data: bytes, pickler: Pickler) -> None:
    machine = {
        "protocol_version": PROTOCOL,
        "little_endian": True,
        "type_sizes": {"short": 2, "int": 4, "long": 4},
    }
    file.writelines(
        [*(pickle.dumps(x, 2) for x in (MAGIC, PROTOCOL, machine)), data, pickle.dumps(pickler.keys(), 2)]
    )
    for _, values in pickler.contents():
        file.writelines([struct.pack("<q", values.size), values.view(np.uint8).data])


def load(
    f: File,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Unless `weights_only` is False, a file may hold only tensors and plain data, and no code in it runs."""
    _require_pickle(pickle_module)
    safe = None if weights_only is not None and not weights_only else _safe

    def unpickler(data: IO[bytes], read: Callable[[Storage], bytes], **options: Any) -> Unpickler:
        return Unpickler(data, read, map_location, safe, **options | pickle_load_args)

    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        try:
            return read_torch_file(file, unpickler)
        except Unsupported as error:
            raise unsupported(str(error)) from None
        except EOFError as error:
            name = getattr(file, "name", "the file")
            raise RuntimeError(
                f"torch.load: {name} is cut off, damaged or not from torch.save ({error})."
            ) from None
