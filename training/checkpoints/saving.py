"""Saving and restoring everything that a run needs to go on."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import jax

import vbtensor as vb
from vbtensor.extend import Uninterrupted, as_native, layout_of, set_stretch_counts, stretch_counts

from ..optim.averaging import EMA
from ..optim.optimizer import Optimizer
from . import file_format, folder_format
from .places import by_place, places_of

MOST_BYTES = 2**38


@runtime_checkable
class Savable(Protocol):
    """A model, an optimizer, a loader, or an object of the user's that is saved the same way."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def save(path: str | os.PathLike[str], /, **contents: Any) -> None:
    """Write `contents` and the random state to one safetensors file, under the keywords given.

    A value is an object with `state_dict` and `load_state_dict` (a model, an optimizer, a `DataLoader`), or
    plain data: numbers, strings, None, arrays, tensors, and lists, tuples and dicts of them. The file is
    replaced in one step and is on the disk on return, so a crash leaves the earlier checkpoint or this one.
    Tensors that `vb.shard` has split make it a folder, in which each host writes its parts with Orbax.

        training.save("run.safetensors", model=model, optimizer=optimizer, epoch=3)
    """
    _check_path("save", path)
    if not contents:
        raise TypeError("save: nothing to save. Name each thing, as in save(path, model=model).")
    counts, contents = stretch_counts(), _with_native_modules(contents)
    with Uninterrupted():  # all of one step, even while another thread trains
        objects = {name: x.state_dict() for name, x in contents.items() if isinstance(x, Savable)}
        random = {"vbtensor.random": vb.get_rng_state(), "vbtensor.stretches": counts}
    if reserved := sorted(objects.keys() & {"restore_random", "max_bytes"}):
        raise TypeError(f"save: {reserved[0]} is an option of load. Save the object under another keyword.")
    for name, value in contents.items():
        if isinstance(value, Optimizer):
            objects[name] = {**objects[name], "places": places_of(value, contents)}
    values = {name: value for name, value in contents.items() if name not in objects}
    text, arrays = file_format.encoded({"objects": objects, "values": values, "global": random})
    split, target = [x for x in arrays.values() if isinstance(x, jax.Array)], Path(path).expanduser()
    if target.is_file() and not all(x.is_fully_addressable for x in split):
        raise OSError(
            f"save: {path} is a file, and a model on several hosts is saved as a folder. Give another path."
        )
    is_folder = folder_format.saves_in(target) or (bool(split) and not target.is_file())
    (folder_format.write if is_folder else file_format.write)(target, text, arrays)


def read(
    path: str | os.PathLike[str], max_bytes: int, objects: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """The sections of a checkpoint. Those of a folder go straight onto the mesh that the `objects` are on."""
    if not (target := Path(path).expanduser()).is_dir():
        return file_format.read(path, max_bytes)
    meshes = (layout.mesh for x in _weights(objects.values()) if (layout := layout_of(x)))
    return folder_format.read(target, max_bytes, next(meshes, None))


def _weights(objects: Iterable[Any]) -> Iterator[vb.Tensor]:
    for x in objects:
        if isinstance(x, Optimizer):
            yield from (p for group in x.param_groups for p in group["params"])
        elif isinstance(module := as_native(x.module if isinstance(x, EMA) else x), vb.Module):
            yield from module.parameters()


def load(
    path: str | os.PathLike[str],
    /,
    *,
    restore_random: bool | None = None,
    max_bytes: int = MOST_BYTES,
    **objects: Savable,
) -> dict[str, Any]:
    """Restore `objects` in place from the keywords they were saved under, and return the plain values.

    Only what you name is restored. Naming every object in the file, more than models alone, resumes the run,
    and that includes its random state; `restore_random` overrides either way. If anything is wrong with the
    file or does not fit an object, nothing changes. A file over `max_bytes` (256 GiB) is refused. A compiled
    step goes on with the loaded values without compiling again.

        epoch = training.load("run.safetensors", model=model, optimizer=optimizer)["epoch"]
    """
    _check_path("load", path)
    for name, target in objects.items():
        if not isinstance(target, Savable):
            raise TypeError(
                f"load: {name} is a {type(target).__name__}, which has no load_state_dict. Plain values come "
                f'back in the result: {name} = load(path, ...)["{name}"].'
            )
    sections = read(path, max_bytes, objects)
    if restore_random is None:
        whole = objects.keys() == sections["objects"].keys()
        restore_random = whole and not all(isinstance(target, vb.Module) for target in objects.values())
    with Uninterrupted():
        restore(path, sections, _with_native_modules(objects), restore_random)
    return sections["values"]


def restore(
    path: object,
    sections: Mapping[str, Mapping[str, Any]],
    objects: Mapping[str, Savable],
    random: bool,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Load all of the objects or none. `check` may refuse them once they are loaded."""
    states = sections["objects"]
    if missing := [name for name in objects if name not in states]:
        raise ValueError(
            f"load: {path} has no object named {missing[0]}; it has the objects {list(states)} and the "
            f"values {list(sections['values'])}. Use the keywords that save was given."
        )
    # Each object checks its state before taking it, but only by trying; a later refusal undoes the rest.
    before = []
    try:
        # Models first: if one does not fit, that is the cause to report.
        for name, target in sorted(objects.items(), key=lambda item: not isinstance(item[1], vb.Module)):
            before.append((target, target.state_dict()))
            try:
                state = states[name]
                target.load_state_dict(
                    by_place(target, state, objects, states) if isinstance(target, Optimizer) else state
                )
            except Exception as error:
                raise ValueError(
                    f"load: the {name} in {path} does not fit the one given, so nothing was loaded. {error}"
                ) from error
        check()
        if random:
            vb.set_rng_state(sections["global"]["vbtensor.random"])
            set_stretch_counts(**sections["global"].get("vbtensor.stretches", {}))
    except BaseException:
        for target, state in reversed(before):
            target.load_state_dict(state)
        raise


def _with_native_modules(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: as_native(x) if isinstance(x, vb.Module) else x for name, x in named.items()}


def _check_path(caller: str, path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"{caller}: the path comes first, not a {type(path).__name__}: {caller}(path, model=model)."
        )
