"""Text files, however an editor saved them."""

import codecs
import os
from pathlib import Path

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_text(path: str | os.PathLike[str], encoding: str | None = None, *, max_bytes: int = 2**31) -> str:
    """The text of a file, with `\\n` line ends and no byte-order mark.

    UTF-8, UTF-16 and UTF-32 with a mark are recognised. Name any other `encoding`, such as `"cp1252"`:
    those cannot be told apart, so they are not guessed. A file over `max_bytes` (2 GiB) is refused.
    """
    data = _read_bytes(Path(path).expanduser(), max_bytes)
    encoding = encoding or _detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(
            f"read_text: {path} is not {encoding} text (byte {data[error.start]:#04x} on line {line}). "
            'Save it as UTF-8, or name its encoding, as in encoding="cp1252".'
        ) from None
    if "\0" in text:
        raise ValueError(
            f"read_text: {path} holds NUL characters, so it is not {encoding} text. Unpack it if it is "
            "an archive, or save it as UTF-8."
        )
    # Windows doubles the carriage return when text that has CRLF is written in text mode.
    return text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, max_bytes: int) -> bytearray:
    if path.is_dir() or not path.exists():
        raise FileNotFoundError(f"read_text: there is no file {path}. Give the path of a text file.")
    data = bytearray()
    size = path.stat().st_size  # 0 for a pipe, so count while reading too
    with path.open("rb") as file:
        while max(size, len(data)) <= max_bytes and (chunk := file.read(2**20)):
            data += chunk
    if max(size, len(data)) > max_bytes:
        raise ValueError(
            f"read_text: {path} is over the limit of {max_bytes:,} bytes. Split it, or raise max_bytes."
        )
    return data


def _detect_encoding(data: bytearray) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark: Latin text puts a NUL in every other byte.
    head = data[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 4, 10 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
