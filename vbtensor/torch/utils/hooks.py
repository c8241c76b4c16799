"""What registering a hook gives back."""

from __future__ import annotations

import itertools
from typing import Any, Self

_ids = itertools.count()


class RemovableHandle:
    """`remove()` takes its hook away, as does the end of a `with` block."""

    def __init__(self, *homes: dict[int, Any]) -> None:
        self._homes, self.id = homes, next(_ids)
        while self.id in homes[0]:  # it was loaded from another process
            self.id = next(_ids)

    @classmethod
    def of(cls, hook: Any, hooks: dict[int, Any], *marks: dict[int, Any], first: bool = False) -> Self:
        handle = cls(hooks, *marks)
        hooks[handle.id] = hook
        for key in list(hooks)[:-1] if first else ():
            hooks[key] = hooks.pop(key)
        for marked in marks:
            marked[handle.id] = True
        return handle

    def remove(self) -> None:
        for home in self._homes:
            home.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
