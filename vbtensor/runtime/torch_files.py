"""The two containers that `torch.save` writes: a zip archive, and the older row of pickles."""

import io
import os
import pickle
import pickletools
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

from .torch_pickles import Storage, Unpickler, Unsupported, sizes_of_storages

MAGIC, PROTOCOL = 0x1950A86A20F9469CFC6C, 1001  # of the older format
_MOST_PICKLE_BYTES = 2**33


def read_torch_file(file: IO[bytes], unpickler: Callable[..., Unpickler] = Unpickler) -> Any:
    """By default its tensors are NumPy arrays, and no code in it runs. Damage raises `EOFError`."""

    def unpickle(data: bytes, read: Callable[[Storage], bytes]) -> Any:
        return unpickler(io.BytesIO(data), read, encoding="utf-8").load()

    start, opening = file.tell(), file.read(4)
    file.seek(start)
    try:
        return (_read_zip if opening == b"PK\x03\x04" else _read_older)(file, unpickle)
    except (zipfile.BadZipFile, zlib.error, struct.error) as error:
        raise EOFError(error) from None


def _read_zip(file: IO[bytes], unpickle: Callable[..., Any]) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        if "constants.pkl" in entries:
            raise Unsupported("loading TorchScript")

        def read(name: str, sizes: range) -> bytes:
            if name not in entries or entries[name].file_size not in sizes:
                raise EOFError(f"its part {name!r} is missing or has the wrong size")
            return archive.read(entries[name])

        if "byteorder" in entries and read("byteorder", range(9)) != b"little":
            raise Unsupported("loading a file from a big-endian machine")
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
        return Unpickler(io.BytesIO(_next_pickle(file)), bytes).load()  # type: ignore[arg-type]

    if _next_pickle(file) not in [
        pickle.dumps(MAGIC, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)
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
