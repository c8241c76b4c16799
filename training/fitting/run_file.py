"""The checkpoint of a run of `fit`."""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import vbtensor as vb
from vbtensor.extend import is_split, prepare_target

from ..checkpoints import folder_format
from ..checkpoints.saving import MOST_BYTES, Savable, read, restore, save
from ..lr_scheduler.base import schedulers_of
from ..optim.averaging import EMA
from ..optim.optimizer import Optimizer
from .callbacks import Callbacks
from .progress import Progress
from .recipe import Recipe
from .settings import Settings


def trained_outside(model: vb.Module, optimizer: Optimizer) -> list[vb.Tensor]:
    inside = {id(p) for p in model.parameters()}
    return [p for group in optimizer.param_groups for p in group["params"] if id(p) not in inside]


def prepared_path(path: str | os.PathLike[str], model: vb.Module) -> Path:
    """Raises now, and not after the first epoch, if the run could not be saved there."""
    target = Path(path).expanduser().resolve()
    if target.is_dir() and (folder_format.saves_in(target) or any(map(is_split, model.parameters()))):
        folder_format.require_ours(target)
        return target
    return prepare_target(path)


class Surroundings:
    """What a run changes that is in neither the model's state nor the optimizer's.

    That is the parts that callbacks froze or put in eval mode, schedulers that they step, and trained tensors
    outside the model, such as a temperature in the loss.
    """

    def __init__(self, model: vb.Module, optimizer: Optimizer, callbacks: Sequence[object]) -> None:
        self._schedulers = [
            x for x in schedulers_of(optimizer) if not any(x is listed for listed in callbacks)
        ]
        self._outside = functools.partial(trained_outside, model, optimizer)  # a callback may add a group
        self._owners: dict[str, dict[str, Any]] = {
            "training": dict(model.named_modules()),
            "requires_grad": dict(model.named_parameters()),
        }
        self._changed: dict[tuple[str, str], bool] = {}

    @contextlib.contextmanager
    def noting_changes(self) -> Iterator[None]:
        flags = [(flag, name, x) for flag, named in self._owners.items() for name, x in named.items()]
        before = [getattr(x, flag) for flag, _, x in flags]
        yield
        for (flag, name, x), old in zip(flags, before, strict=True):
            if getattr(x, flag) != old:
                self._changed[flag, name] = getattr(x, flag)

    def repeat_changes(self) -> None:
        for (flag, name), value in self._changed.items():
            if name in self._owners[flag]:
                setattr(self._owners[flag][name], flag, value)

    def state_dict(self) -> dict[str, Any]:
        return {
            "changed": dict(self._changed),
            "outside": [copy.copy(p.detach()) for p in self._outside()],
            "schedulers": [x.state_dict() for x in self._schedulers],
        }

    @vb.no_grad
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._changed = dict(state["changed"])
        for parameter, value in zip(self._outside(), state["outside"], strict=True):
            parameter.copy_(value.numpy())
        waiting = list(self._schedulers)
        for saved in state.get("schedulers", ()):
            if same := [x for x in waiting if type(x).__name__ == saved["kind"]]:
                same[0].load_state_dict(saved)
                waiting.remove(same[0])


@dataclass
class RunFile:
    """Once `fit` has gone back to the best weights, `model` holds those and `last` the ones to go on from."""

    path: Path
    model: vb.Module
    optimizer: Optimizer
    progress: Progress
    callbacks: Callbacks
    recipe: Recipe
    surroundings: Surroundings
    settings: Settings
    ema: EMA | None
    steps: int | None = None  # of the latest save
    best_epochs: tuple[int, ...] = ()  # the stoppers', if `model` holds the weights of one

    def _objects(self) -> tuple[dict[str, Savable], dict[str, Savable]]:
        """Those that the file must have, and those that format 1 may lack."""
        average: dict[str, Savable] = {} if self.ema is None else {"ema": self.ema}
        return (
            {"model": self.model, "optimizer": self.optimizer, "fit": self.progress, **average},
            {
                "recipe": self.recipe,
                "callbacks": self.callbacks,
                "surroundings": self.surroundings,
                "settings": self.settings,
            },
        )

    @contextlib.contextmanager
    def noting_changes(self) -> Iterator[None]:
        watch = self.settings.noting_changes if self.callbacks.has_users_code else contextlib.nullcontext
        with self.surroundings.noting_changes(), watch():
            yield

    def exists(self) -> bool:
        """A folder whose first save was cut off does not count."""
        return self.path.is_file() or folder_format.saves_in(self.path)

    def save(self, last: Mapping[str, vb.Tensor] | None = None) -> None:
        always, more = self._objects()
        save(self.path, **always, **more, **self.callbacks.objects(), **({"last": last} if last else {}))
        self.steps, self.best_epochs = self.progress.steps, self.callbacks.best_epochs() if last else ()

    def resume(self) -> None:
        """Load the run, or raise and leave everything as it was."""
        try:
            sections = read(self.path, MOST_BYTES, {"model": self.model})
            saved, (objects, more) = sections["objects"], self._objects()
            if "ema" in saved and self.ema is None:
                raise ValueError(
                    f"fit: the run in {self.path} has an average, which would be lost. Pass ema= again."
                )
            if "recipe" in saved:
                # Code that a callback swapped must be given as it ended, which the first step did not show.
                swapped = Settings.swaps_code(saved.get("settings", {}))
                self.recipe.require_same(saved["recipe"] | ({"first": None} if swapped else {}))
            if last := sections["values"].get("last"):
                saved["model"] = last
            objects |= {name: x for name, x in more.items() if name in saved} | self.callbacks.matched(saved)
            restore(self.path, sections, objects, random=True, check=self._check)
        except ValueError as error:
            error.add_note("fit was resuming from this file. To start afresh over it, pass resume=False.")
            raise
        self.steps, self.best_epochs = self.progress.steps, self.best_epochs if last else ()
        self.surroundings.repeat_changes()
        self.settings.repeat_changes()

    def _check(self) -> None:
        self.settings.require_repeatable()
        self.best_epochs = self.callbacks.best_epochs()  # as they were saved
        epoch = None if self.progress.means.batches else self.progress.epoch - 1
        for stopper in self.callbacks.stoppers:
            stopper._join(self.model, self.progress.history, epoch)
