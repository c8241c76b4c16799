"""The checkpoint of tensors that lie on a mesh: a folder that Orbax writes, each host its own parts."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from vbtensor.extend import default_layout, x64

from . import file_format

FORMAT = 1
_PREFIX = "vbtensor"  # of the folder of each save. Orbax gives it that name once it is whole


def saves_in(path: Path) -> bool:
    """Whether it is a folder with a whole checkpoint."""
    return any(each.name.removeprefix(f"{_PREFIX}_").isdecimal() for each in path.glob(f"{_PREFIX}_*"))


def require_ours(path: Path) -> None:
    if path.is_dir() and any(not each.name.startswith((_PREFIX, ".")) for each in path.iterdir()):
        raise OSError(f"cannot write {path}: it is a folder with other files. Give a new name.")


@contextlib.contextmanager
def _manager(path: Path, writes: bool) -> Iterator[tuple[Any, Any]]:
    try:
        import orbax.checkpoint as orbax
    except ImportError:
        raise ImportError(
            "The checkpoint of a sharded model needs Orbax. Run: pip install orbax-checkpoint"
        ) from None
    options = orbax.CheckpointManagerOptions(
        max_to_keep=1 if writes else None, step_prefix=_PREFIX, enable_async_checkpointing=False,
        create=writes, cleanup_tmp_directories=writes,
    )  # fmt: skip
    with x64(), orbax.CheckpointManager(path.resolve(), options=options) as manager:
        yield manager, orbax.args


def write(path: Path, contents: str, arrays: Mapping[str, Any]) -> None:
    """The last save is deleted only after this one is whole."""
    require_ours(path)
    about = {
        "format": FORMAT,
        "contents": contents,
        "arrays": [[name, x.shape, x.dtype.name, isinstance(x, jax.Array)] for name, x in arrays.items()],
    }
    # Orbax refuses an empty array, and takes some characters of a name as parts of a path.
    numbered = {str(i): x for i, x in enumerate(arrays.values()) if x.size}
    with _manager(path, writes=True) as (manager, args):
        parts = args.Composite(about=args.JsonSave(about), arrays=args.PyTreeSave(numbered))
        manager.save((manager.latest_step() or 0) + 1, args=parts, force=True)


def read(path: Path, max_bytes: int, mesh: Any) -> dict[str, dict[str, Any]]:
    """What was spread is spread over `mesh`, if there is one."""
    if not saves_in(path):
        raise FileNotFoundError(
            f"load: the folder {path} holds no whole checkpoint. Give the path that save was given."
        )
    with _manager(path, writes=False) as (manager, args):
        from orbax.checkpoint import ArrayRestoreArgs, RestoreArgs

        with _damage(path):
            about = manager.restore(
                manager.latest_step(), args=args.Composite(about=args.JsonRestore())
            ).about
            version = about["format"]
            kinds = [
                (name, jax.ShapeDtypeStruct(shape, dtype), spread)
                for name, shape, dtype, spread in about["arrays"]
            ]
        file_format.require_version(path, str(version), FORMAT)
        if (size := sum(x.size * x.dtype.itemsize for _, x, _ in kinds)) > max_bytes:
            raise ValueError(f"load: {path} has {size:,} bytes, over the limit of {max_bytes:,} (max_bytes).")
        how = {
            str(i): ArrayRestoreArgs(sharding=default_layout(x.shape, mesh))
            if spread and mesh
            else RestoreArgs(np.ndarray)
            for i, (_, x, spread) in enumerate(kinds)
            if x.size
        }
        with _damage(path):
            wanted = args.Composite(arrays=args.PyTreeRestore(restore_args=how))
            found = manager.restore(manager.latest_step(), args=wanted).arrays
            arrays = {
                name: found[str(i)] if x.size else np.zeros(x.shape, x.dtype)
                for i, (name, x, _) in enumerate(kinds)
            }
    return file_format.decoded(path, about["contents"], arrays)


@contextlib.contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and its store raise many kinds
        raise ValueError(f"load: {path} is damaged ({error!r:.300}). Use another copy.") from error
