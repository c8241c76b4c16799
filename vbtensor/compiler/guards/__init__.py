"""Guards: the Python values that a trace depended on, to be rechecked before each replay.

Modules and optimizers report their own attribute reads and writes here. `Watch` finds the rest.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import Any

import jax

from ...core.context import context
from ...core.stateful import MISSING, Stateful
from ...core.tracing import users_line
from .checklist import attributes
from .libraries import is_go_between, is_library
from .purity import Unseen, is_harmless
from .running import reporting
from .watch import Watch, is_plain


class Guards(Watch):
    def __init__(self, on_death: Callable[[Any], None], strict: bool) -> None:
        super().__init__(on_death, strict)
        self.writes: dict[tuple[int, str], tuple[Stateful, str, Any, Any]] = {}  # owner, name, before, after
        self.read_first: dict[tuple[int, str], str] = {}  # the line of each attribute that was read
        self.newborn: dict[int, Stateful] = {}  # made during the trace, and so no one's state

    def read(self, owner: Stateful, name: str) -> None:
        if (name.startswith("__") and name != "__dict__") or not self._first(owner, name):
            return
        self.line = users_line()
        if self._first(type(owner), "data"):  # `type(self).scale` goes unreported
            for home in type(owner).__mro__:
                self._class_names(home)
                for member, value in vars(home).items():
                    if not (member.startswith(("__", "_abc_")) or hasattr(value, "__get__")):
                        self._class_member(home, member)
        if id(owner) in self.newborn:
            self._class_member(type(owner), name)
            return
        self.read_first[id(owner), name] = self.line
        held, kind = attributes(owner), type(owner)
        own, label = self.let(f"get({self.weak(owner)}, '__dict__')"), f"{kind.__name__}.{name}"
        if name == "__dict__":
            self.require(f"list({own}) == {list(held)!r}", f"the attributes of {kind.__name__}")
        elif name in held:
            self.value(f"{own}[{name!r}]", held[name], label)
        else:
            homes = [home for home in kind.__mro__ if name in vars(home)]
            is_method = homes and is_library(homes[0].__module__) and hasattr(vars(homes[0])[name], "__get__")
            if name == "forward" or not is_method:
                self.require(f"{name!r} not in {own}", label)
        for member in {name, "__call__"} - held.keys():
            self._class_member(kind, member)

    def write(self, owner: Stateful, name: str, value: Any) -> None:
        """Plain values are written for real while tracing, then undone, and written again by each replay."""
        before = attributes(owner).get(name, MISSING)
        if id(owner) in self.newborn:
            return
        if value is before and not is_plain(value):  # no change, for as long as the attribute stays as it is
            self.read(owner, name)
            return
        if not (value is MISSING or is_plain(value)):
            self.line = users_line()
            self.give_up(f"it keeps a {type(value).__name__} in `{type(owner).__name__}.{name}`")
        self._first(owner, name)  # from here on, reads see this write and need no guard
        earlier = self.writes.get((id(owner), name))
        self.writes[id(owner), name] = owner, name, earlier[2] if earlier else before, value

    def while_running(self) -> AbstractContextManager[None]:
        return reporting(self._entered, self._failed) if self._strict else nullcontext()

    def _entered(self, frame: FrameType) -> None:
        """Operators, descriptors and decorators lead to code that no name in the bytecode does."""
        code, home, caller = frame.f_code, frame.f_globals.get("__name__", ""), frame.f_back
        if code in self.read_code or context.guards is not self or caller is None:
            return
        if any(getattr(callback, "__code__", None) is code for callback in gc.callbacks):
            return
        above = caller.f_globals.get("__name__", "")
        # What we or JAX were given has been read. Anything else that they call only observes them.
        if caller.f_code not in self.read_code and not is_go_between(above, caller.f_code.co_name):
            return
        if is_library(home):
            if not is_harmless(home, code.co_name) and not is_library(above):
                self.line = f"{caller.f_code.co_filename}:{caller.f_lineno}"
                self.give_up(f"it uses `{home}.{code.co_name}`")
        elif code.co_name != "__del__" and not (code.co_filename == "<string>" and code.co_name[:2] == "__"):
            self.met_code(code, frame.f_globals)

    def _failed(self, frame: FrameType, error: BaseException) -> None:
        """If the function catches it and goes on, the program would take that branch on every call."""
        if isinstance(error, RuntimeError | TypeError | jax.errors.JAXIndexError):
            self.line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            self.unseen = self.unseen or Unseen(f"it catches a {type(error).__name__}", self.line)

    @contextmanager
    def repeating(self, body: Callable[..., Any]) -> Iterator[None]:
        """The block traces a loop's body once for all its turns, so that must change no Python value."""
        inner, writes = Watch(lambda _: None, self._strict), dict(self.writes)
        inner.function("function", body, "a loop's body or a branch")
        yield
        changed = [each.label for each in inner.snapshots if each.differs()]
        changed += [write[1] for key, write in self.writes.items() if write is not writes.get(key)]
        if changed:
            self.line = users_line()
            self.give_up(f"the body of vb.scan, vb.while_loop or vb.cond changes `{changed[0]}`")

    def undo_changes(self) -> None:
        super().undo_changes()
        for owner, name, before, _ in self.writes.values():
            set_attribute(owner, name, before)


def set_attribute(owner: Stateful, name: str, value: Any) -> None:
    if value is MISSING:
        attributes(owner).pop(name, None)
    else:
        attributes(owner)[name] = value
