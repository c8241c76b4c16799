"""`torch.save` and `torch.load`, on PyTorch's own two file formats."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import pickletools
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from ..runtime.files import replacing
from ._core.missing import missing_in, unsupported
from ._pickling import Pickler
from ._unpickling import Storage, Unpickler, sizes_of_storages

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

File = str | os.PathLike[str] | IO[bytes]
_MAGIC, _PROTOCOL = 0x1950A86A20F9469CFC6C, 1001  # of the older format
_MOST_PICKLE_BYTES = 2**33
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
        "protocol_version": _PROTOCOL,
        "little_endian": True,
        "type_sizes": {"short": 2, "int": 4, "long": 4},
    }
    file.writelines(
        [*(pickle.dumps(x, 2) for x in (_MAGIC, _PROTOCOL, machine)), data, pickle.dumps(pickler.keys(), 2)]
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

    def unpickle(data: bytes, read: Callable[[Storage], bytes]) -> Any:
        safe = None if weights_only is not None and not weights_only else _safe
        return Unpickler(
            io.BytesIO(data), read, map_location, safe, **{"encoding": "utf-8"} | pickle_load_args
        ).load()

    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        start, name = file.tell(), getattr(file, "name", "the file")
        opening = file.read(4)
        file.seek(start)
        try:
            return (_read_zip if opening == b"PK\x03\x04" else _read_older)(file, unpickle)
        except (zipfile.BadZipFile, zlib.error, EOFError, struct.error) as error:
            raise RuntimeError(
                f"torch.load: {name} is cut off, damaged or not from torch.save ({error})."
            ) from None


def _read_zip(file: IO[bytes], unpickle: Callable[..., Any]) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        if "constants.pkl" in entries:
            raise unsupported("loading TorchScript")

        def read(name: str, sizes: range) -> bytes:
            if name not in entries or entries[name].file_size not in sizes:
                raise EOFError(f"its part {name!r} is missing or has the wrong size")
            return archive.read(entries[name])

        if "byteorder" in entries and read("byteorder", range(9)) != b"little":
            raise unsupported("loading a file from a big-endian machine")
        return unpickle(
            read("data.pkl", range(_MOST_PICKLE_BYTES)),
            lambda x: read(f"data/{x.key}", range(x.nbytes, x.nbytes + 1)),
        )


def _next_pickle(file: IO[bytes]) -> bytes:
    """Its bytes, found without running it."""
    start = file.tell()
    try:
        for _ in pickletools.genops(file):
            pass
    except (ValueError, MemoryError) as error:
        raise EOFError(error) from None
    size = file.tell() - start
    file.seek(start)
    return file.read(size)


def _read_older(file: IO[bytes], unpickle: Callable[..., Any]) -> Any:
    def plain() -> Any:
        return Unpickler(io.BytesIO(_next_pickle(file)), bytes, None, {}).load()  # type: ignore[arg-type]

    if _next_pickle(file) not in [
        pickle.dumps(_MAGIC, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)
    ]:
        raise EOFError("it starts like neither of PyTorch's formats")
    _, _, data, keys = plain(), plain(), _next_pickle(file), plain()
    sizes, places, place = sizes_of_storages(data), {}, file.tell()
    for key in keys:
        places[key], place = place + 8, place + 8 + sizes[key]
    if file.seek(0, os.SEEK_END) < place:
        raise EOFError(f"it has {file.tell():,} bytes of {place:,}")

    def read(storage: Storage) -> bytes:
        file.seek(places[storage.key])
        return file.read(storage.nbytes)

    loaded = unpickle(data, read)
    file.seek(place)
    return loaded
