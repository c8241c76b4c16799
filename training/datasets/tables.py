"""CSV files as spreadsheets save them."""

import csv
import io
import os
from collections.abc import Iterator, Sequence

from .text import read_text

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 100

Row = tuple[int, list[str]]


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    encoding: str | None = None,
    *,
    max_bytes: int = 2**30,
) -> list[Row]:
    """The line number and the cells in `columns`, as text, of each row of a CSV file.

    The header is the first row that has all these names, in any letter case. The separator is the comma,
    semicolon, tab or bar that makes it so. Rows above it and empty rows are passed over, and spaces round a
    cell are dropped. `encoding` and `max_bytes` (1 GiB) are as in `read_text`.
    """
    if isinstance(columns, str) or not columns:
        raise TypeError(f'read_table: columns is {columns!r}; give a list of names, such as ["text"].')
    text, names = (
        read_text(path, encoding, max_bytes=max_bytes),
        [name.strip().casefold() for name in columns],
    )
    found = [(*row, mark) for mark in _SEPARATORS if (row := _header(text, mark, names))]
    if not found:
        raise ValueError(
            f"read_table: no early row of {path} has the columns {list(columns)}. It begins {text[:80]!r}."
        )
    line, header, separator = min(found, key=lambda each: (each[0], -len(each[1])))
    if twice := [name for name in names if header.count(name) > 1]:
        raise ValueError(f"read_table: line {line} of {path} has two columns named {twice[0]!r}.")
    if len(header) == 1:  # the header shows no separator, and nothing needs one
        separator = "\0"
    table, width = [], max(i for i, name in enumerate(header) if name) + 1
    for number, cells in _rows(text, separator, line, f"read_table: line {{}} of {path}"):
        if any(cells[width:]) or (any(cells) and len(cells) < width):
            raise ValueError(
                f"read_table: line {number} of {path} has {len(cells)} cells, and the header {width}. "
                f"Put a cell that holds {separator!r} in double quotes."
            )
        if any(cells):
            table.append((number, [cells[header.index(name)] for name in names]))
    return table


def _header(text: str, separator: str, names: list[str]) -> Row | None:
    for number, line in zip(range(1, _MOST_TITLE_ROWS + 1), io.StringIO(text[: 2**17]), strict=False):
        cells = [
            cell.strip().casefold()
            for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
        if set(names) <= set(cells):
            return number, cells
    return None


def _rows(text: str, separator: str, after: int, where: str) -> Iterator[Row]:
    """Each with the line that it starts on."""
    lines = io.StringIO(text)
    for _ in range(after):
        next(lines)
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), after + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = after + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{where.replace('{}', str(number), 1)} cannot be read ({error}). Check its quotes."
        ) from None
