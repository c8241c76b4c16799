"""Compiling one C++ file for this CPU, once: the library is kept in the user's cache."""

import contextlib
import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

from .files import cache_folder, checked, replacing, with_checksum

# No -ffast-math: it would assume that nothing is NaN or infinite.
FLAGS = ("-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden")
_TYPES = {"float32": ["-DREAL=float"], "float64": ["-DREAL=double"], "bfloat16": ["-DREAL=float", "-DHALVES"]}


@functools.cache
def compiler() -> tuple[str, ...] | None:
    """The command of the C++ compiler, if this is Linux and there is one."""
    commands = [shlex.split(os.environ.get("CXX", "")), ["c++"], ["g++"], ["clang++"]]
    found = (tuple(command) for command in commands if command and shutil.which(command[0]))
    return next(found, None) if sys.platform == "linux" else None


def library(source: Path, dtype: str) -> ctypes.CDLL:
    """Raises `OSError` with the compiler's or the loader's complaint."""
    flags = *FLAGS, *_TYPES[dtype], "-isystem", jax.ffi.include_dir()
    files = source, *sorted(source.parent.glob("*.h")), Path(flags[-1], "xla/ffi/api/c_api.h")
    # The macros name the compiler's version and the CPU's instructions, since machines may share a home.
    inputs = _macros(FLAGS), " ".join(flags[:-1]).encode(), *(file.read_bytes() for file in files)
    name = f"{source.stem}-{dtype}-{hashlib.sha256(b'.'.join(inputs)).hexdigest()[:20]}.so"
    unusable = contextlib.suppress(OSError)  # a cache folder that cannot be written or run from
    with unusable:
        if checked((kept := cache_folder() / "native" / name).read_bytes()):
            return ctypes.CDLL(str(kept))
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, name)
        _run(*flags, "-shared", "-fPIC", str(files[0]), "-o", str(built))
        with unusable:
            return ctypes.CDLL(str(_keep(built.read_bytes(), cache_folder() / "native" / name)))
        return ctypes.CDLL(str(built))


def _keep(code: bytes, path: Path) -> Path:
    """In one move, since another process may be building or running the same library."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(with_checksum(code))
    return path


@functools.cache
def _macros(flags: tuple[str, ...]) -> bytes:
    return b"".join(sorted(_run(*flags, "-dM", "-E", "-x", "c++", os.devnull).splitlines()))


def _run(*arguments: str) -> bytes:
    command = compiler()
    assert command is not None
    done = subprocess.run([*command, *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()[:1000]}")
    return done.stdout
