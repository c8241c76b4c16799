"""Pickles of arrays, sparse matrices and dictionaries, read without running anything that they name.

`pickle.load` calls whatever a file tells it to, and even a restricted `Unpickler` hands the file's data to
NumPy's `__setstate__` and allocates the sizes that it claims. Here the calls are only written down, and
arrays are made from those notes once their sizes have been checked.
"""

import math
import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NAMES = {
    r"numpy\._?core\.multiarray _reconstruct": "array",
    r"numpy\._?core\.numeric _frombuffer": "buffer",
    r"numpy ndarray": "ndarray",
    r"numpy dtype": "dtype",
    r"scipy\.sparse\._?csr csr_(matrix|array)": "csr",
    r"collections defaultdict": "defaultdict",
    r"(__builtin__|builtins) list": "list",
    r"_codecs encode": "bytes",
    r"(__builtin__|builtins) bytes": "bytes",
}
_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "BINSTRING", "SHORT_BINSTRING", "BINUNICODE", "SHORT_BINUNICODE",
    "BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8", "NONE",
}  # fmt: skip


@dataclass(repr=False, eq=False)
class Call:
    """A call that a pickle asks for, and the state that it would give the result."""

    kind: str
    args: Any = None
    state: Any = None


def parse_pickle(data: bytes) -> Any:
    """The lists, dictionaries, numbers and `Call`s of a pickle of protocol 2 to 5, or a ValueError."""
    if not data.startswith(b"\x80"):
        raise ValueError("it is not a binary pickle")
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(data):
            machine.run(opcode.name, argument)
        (result,) = machine.stack
    except (LookupError, TypeError, AttributeError, OverflowError, Warning):
        raise ValueError("the pickle is damaged") from None
    return result


def as_array(call: Any) -> NDArray[Any]:
    """The NumPy array of numbers that `call` stands for."""
    match call:
        case Call("array", _, (1, tuple(shape), dtype, bool(fortran), raw)):
            order: Any = "F" if fortran else "C"
        case Call("buffer", (raw, dtype, tuple(shape), "C" | "F" as order)):
            pass
        case _:
            raise ValueError("it holds no NumPy array where one is expected")
    dtype, raw = _as_dtype(dtype), _as_bytes(raw)
    if len(shape) > 2 or not all(type(size) is int and 0 <= size < 2**31 for size in shape):
        raise ValueError("an array has a shape that is not that of a vector or a matrix")
    if math.prod(shape) * dtype.itemsize != len(raw):
        raise ValueError(f"an array claims shape {shape} of {dtype.name} but has {len(raw):,} bytes")
    return np.frombuffer(raw, dtype).reshape(shape, order=order)


def as_matrix(call: Any, max_cells: int) -> NDArray[np.float32]:
    """The SciPy CSR matrix that `call` stands for, made dense."""
    match call:
        case Call("csr", _, {"_shape": (int(rows), int(columns)), "indptr": a, "indices": b, "data": c}):
            pointers, indices, values = map(as_array, (a, b, c))
        case _:
            raise ValueError("it holds no SciPy CSR matrix")
    if min(rows, columns) < 0 or max(rows, 1) * max(columns, 1) > max_cells:
        raise ValueError(f"a matrix claims {rows:,} x {columns:,} cells, and the limit is {max_cells:,}")
    if not (
        pointers.dtype.kind == indices.dtype.kind == "i"
        and pointers.shape == (rows + 1,)
        and indices.shape == values.shape == (pointers[-1],)
        and pointers[0] == 0
        and (pointers[:-1] <= pointers[1:]).all()
        and ((indices >= 0) & (indices < columns)).all()
    ):
        raise ValueError(f"the index arrays of a {rows:,} x {columns:,} matrix do not fit it")
    matrix = np.zeros((rows, columns), np.float32)
    with np.errstate(all="ignore"):  # the caller decides about values that are not finite
        np.add.at(matrix, (np.repeat(np.arange(rows), np.diff(pointers)), indices), values)
    return matrix


def _as_dtype(call: Any) -> np.dtype[Any]:
    match call:
        case Call("dtype", (str(code), *_), (_, "<" | ">" | "|" as byte_order, *_)):
            if re.fullmatch("b1|[iu][1248]|f[248]", code):
                return np.dtype(byte_order + code)  # type: ignore[no-any-return]
    raise ValueError("an array holds something other than plain numbers")


def _as_bytes(raw: Any) -> bytes | bytearray:
    match raw:
        case bytes() | bytearray():
            return raw
        case str(text) | Call("bytes", (str(text), "latin1")):  # from Python 2, and for it
            return text.encode("latin-1")
        case Call("bytes", ()):
            return b""
    raise ValueError("an array has no data")


class _Machine:
    """The part of pickle's stack machine that builds plain data."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self.marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_TUPLE":
                stack.append(())
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(None if opcode == "TUPLE" else int(opcode[-1]))))
            case "APPEND" | "APPENDS":
                items = self._pop(1 if opcode == "APPEND" else None)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2 if opcode == "SETITEM" else None)
                # Hashing nested tuples, or long integers chosen to collide, can take for ever.
                if not all(type(key) is str or (type(key) is int and abs(key) < 2**31) for key in items[::2]):
                    raise ValueError("a dictionary has a key that is neither a name nor a 32-bit integer")
                dict.update(stack[-1], zip(items[::2], items[1::2], strict=True))
            case "GLOBAL":
                stack.append(Call(_kind(argument)))
            case "STACK_GLOBAL":
                stack.append(Call(_kind(" ".join(self._pop(2)))))
            case "REDUCE" | "NEWOBJ":
                function, args = self._pop(2)
                stack.append({} if function.kind == "defaultdict" else Call(function.kind, args))
            case "BUILD":
                (state,) = self._pop(1)
                stack[-1].state = state
            case _:
                raise ValueError(f"it uses the pickle instruction {opcode}, which such data does not need")

    def _pop(self, count: int | None) -> list[Any]:
        """The top `count` items, or with None those above the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if not 0 <= start <= len(self.stack):
            raise IndexError(start)
        items = self.stack[start:]
        del self.stack[start:]
        return items


def _kind(name: str) -> str:
    for pattern, kind in _NAMES.items():
        if re.fullmatch(pattern, name):
            return kind
    raise ValueError(f"it asks for {name[:80].replace(' ', '.')!r}, which is not data and was not run")
