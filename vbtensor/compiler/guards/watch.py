"""Guards on plain Python values: all that a function could read, found by looking at its bytecode."""

from __future__ import annotations

import argparse
import builtins
import contextlib
import dataclasses
import enum
import functools
import importlib.util
import inspect
import sys
import warnings
from collections import deque
from collections.abc import (
    Callable,
    Container,
    Iterator,
    Mapping,
    MappingView,
    MutableMapping,
    MutableSequence,
)
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ...core.stateful import Stateful
from ...core.variable import Facade, Variable
from . import snapshots
from .bytecode import Chain, Path, chains
from .checklist import Checklist
from .libraries import is_library
from .purity import Unseen, is_pure, is_pure_home

PLAIN = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    enum.Enum,
    np.generic,
    np.dtype,
    PurePath,
)
_CONTAINERS = (list, tuple, deque, dict, set, frozenset, np.ndarray)
_SEE_THROUGH = type, ModuleType, FunctionType, MethodType
_APPENDERS = {"append", "appendleft", "extend", "add", "insert"}
_SPECIAL = {"__call__", "__getitem__", "__getattr__", "__len__", "__iter__", "__enter__", "__exit__"}
_LARGE = 2**24  # bytes; comparing them takes milliseconds


def is_plain(value: Any) -> bool:
    """Whether it is immutable and known by value."""
    return isinstance(value, PLAIN) or (type(value) in (tuple, frozenset) and all(map(is_plain, value)))


class Watch(Checklist):
    """Code is looked at before it runs. If `strict`, what no guard could follow then raises `Unseen`."""

    def __init__(self, on_death: Callable[[Any], None], strict: bool) -> None:
        super().__init__(on_death)
        self.unseen: Unseen | None = None  # in case the function catches it
        self.snapshots: list[snapshots.Snapshot] = []
        self.line = ""  # of the user's code that is being looked at
        self.asks_for: dict[str, str] = {}  # names that may be tested as a type, each with a line
        self.read_code: set[CodeType] = set()
        self._strict = strict
        self._done: dict[tuple[Any, str], Any] = {}  # it also keeps the ids in its keys in use
        self._visited: dict[int, tuple[str, Any]] = {}
        self._calls: dict[tuple[int, ...], list[tuple[str, Any]]] = {}  # functions with leading arguments
        self._tensors: dict[int, tuple[str, Variable, str]] = {}

    def give_up(self, what: str) -> None:
        if self._strict:
            self.unseen = self.unseen or Unseen(what, self.line)
            raise self.unseen

    def undo_changes(self) -> None:
        """Put back what the trace changed in lists, dicts, arrays, objects and variables."""
        for snapshot in self.snapshots:
            if snapshot.differs():
                self.unseen = self.unseen or Unseen(f"it changes `{snapshot.label}`", snapshot.line)
                snapshot.restore()

    def _require_pure(self, value: Any, label: str) -> None:
        if not is_pure(value):
            self.give_up(f"it uses `{label}`")

    def finish(self, inputs: Container[int]) -> None:
        """Called after the trace, with the ids of the tensors whose forms the program checks for itself."""
        for key, (now, tensor, label) in self._tensors.items():
            if key not in inputs:
                self.require(
                    f"({now}.shape, {now}.dtype) == {self.constant((tensor.shape, tensor.dtype))}", label
                )

    def _first(self, owner: Any, name: str) -> bool:
        key = owner if isinstance(owner, str) else id(owner), name
        is_new, self._done[key] = key not in self._done, owner
        return is_new

    def _class_member(self, kind: type, name: str) -> None:
        for home in kind.__mro__:  # all of them, since a method may call the one it overrides
            if name in vars(home) and not is_library(home.__module__) and self._first(home, name):
                self.snapshots.append(
                    snapshots.of_attribute(home, name, f"{home.__name__}.{name}", self.line)
                )
                self.value(f"vars({self.weak(home)})[{name!r}]", vars(home)[name], f"{home.__name__}.{name}")

    def _class_names(self, kind: type) -> None:
        """A member that is added later may hide one of a base class."""
        if not is_library(kind.__module__) and self._first(kind, "names"):
            self.require(f"len(vars({self.weak(kind)})) == {len(vars(kind))}", f"the class {kind.__name__}")

    def _attributes_of(self, now: str, value: Any, label: str) -> None:
        """Those that were hung on a function or a tensor."""
        if type(value).__dictoffset__ and self._first(value, "vars"):
            self._keep_contents(held := vars(value), label)
            self.require(f"len({now}.__dict__) == {len(held)}", f"the attributes of {label}")
            for name in [name for name in held if not name.startswith("__")]:
                self.value(f"{now}.__dict__[{name!r}]", held[name], f"{label}.{name}")

    def value(self, expression: str, value: Any, label: str) -> None:
        """Guard `expression`, whose value is now `value`, and all that can be read through it."""
        now = self.let(expression)
        if not self._first(now, "value"):
            return
        if isinstance(value, Iterator | functools.cached_property):
            self.give_up(f"it uses `{label}`")
        if value is None or isinstance(value, bool):
            self.require(f"{now} is {value}", label)
        elif is_plain(value):
            kind, then = self.constant(type(value)), self.constant(value)
            self.require(
                f"type({now}) is {kind} and ({now} == {then} or {now} != {now} and {value != value})", label
            )
            if isinstance(value, float) and value == 0:  # 0.0 == -0.0
                self.require(f"{now} is {then} or str({now}) == str({then})", label)
            elif type(value) is tuple:  # (1, 2) == (1.0, 2)
                types = self.constant([type(item) for item in value])
                self.require(f"{now} is {then} or list(map(type, {now})) == {types}", label)
        elif isinstance(value, Variable | Stateful | ModuleType | type):
            self.require(f"{now} is {self.weak(value)}", label)
            if isinstance(value, Variable):
                self._tensors[id(value)] = now, value, label
                self._attributes_of(now, value, label)
            elif not isinstance(value, Stateful) and self._first(value, "members"):
                self._namespace(now, value, label)
        elif isinstance(value, Facade):
            self.require(
                f"{now} is {self.weak(value)} and {now}._link is {self.constant(value._link)}", label
            )
            self.value(f"{now}._t", value._t, label)
            self._attributes_of(now, value, label)
        elif id(value) in self._visited:
            self.require(f"{now} is {self._visited[id(value)][0]}", label)
        elif isinstance(value, property | classmethod | staticmethod):
            part = "fget" if isinstance(value, property) else "__func__"
            self.value(f"{now}.{part}", getattr(value, part), label)
        elif callable(value):
            self.function(now, value, label)
        else:
            self._visited[id(value)] = now, value
            if isinstance(value, _CONTAINERS):
                self._container(now, value, label)
            if not isinstance(value, _CONTAINERS) or not is_library(type(value).__module__):
                self._object(now, value, label)

    def _namespace(self, now: str, value: ModuleType | type, label: str) -> None:
        """A class or a Python module that is used whole: it may serve as a config, or be instantiated."""
        if is_library(value.__module__ if isinstance(value, type) else value.__name__):
            self._require_pure(value, label)
        elif isinstance(value, type):
            for name in dir(value):
                is_data = not hasattr(inspect.getattr_static(value, name, None), "__get__")
                reports = issubclass(value, Stateful) and not is_data  # an instance says which methods run
                if name in ("__init__", "__post_init__") or (_is_readable(name) and not reports):
                    self._class_member(value, name)
        else:
            self._keep_contents(vars(value), label)
            for name, item in list(vars(value).items()):
                if not name.startswith("__") and not isinstance(item, ModuleType):
                    self.value(f"vars({now})[{name!r}]", item, f"{label}.{name}")

    def _keep_contents(self, value: Any, label: str) -> None:
        self.snapshots += filter(None, [snapshots.of_contents(value, label, self.line)])

    def _container(self, now: str, value: Any, label: str) -> None:
        self._keep_contents(value, label)
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                self.give_up(f"it uses `{label}`")
            if value.nbytes >= _LARGE:
                warnings.warn(
                    f"vb.jit compares the NumPy array `{label}` ({value.nbytes / 1e6:.0f} MB) with a copy on "
                    "every call. Make it a vb.tensor, or pass the part that is needed as an argument.",
                    RuntimeWarning,
                    stacklevel=1,
                )
            self.require(f"same_array({now}, {self.constant(value.copy())})", label)
            return
        self.require(f"type({now}) is {self.constant(type(value))} and len({now}) == {len(value)}", label)
        items = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
        if isinstance(value, Mapping | set | frozenset):
            self.require(f"list({now}) == {self.constant(list(value))}", label)
        if len(items) > 16 and all(map(is_plain, items.values())):  # a vocabulary, say: compare it in one go
            values = f"{now}.values()" if isinstance(value, Mapping) else now
            self.require(f"list({values}) == {self.constant(list(items.values()))}", label)
        elif not isinstance(value, set | frozenset):
            for key, item in items.items():
                shown = repr(key) if is_plain(key) else f"a {type(key).__name__}"
                self.value(f"{now}[{self.constant(key)}]", item, f"{label}[{shown}]")

    def _object(self, now: str, value: Any, label: str) -> None:
        kind, is_record = type(value), _is_record(value)
        if is_library(kind.__module__) and not is_record:
            self._require_pure(value, label)
        if (
            is_library(kind.__module__)
            and isinstance(value, Mapping)
            and not kind.__module__.startswith("vbtensor")
        ):
            self._container(now, value, label)
            return
        if is_library(kind.__module__) and not is_record:
            if isinstance(value, MutableSequence | MappingView):  # its contents are out of sight
                self.give_up(f"it uses `{label}`")
            self.require(f"{now} is {self.weak(value)}", label)
            return
        self.require(f"type({now}) is {self.weak(kind)}", label)
        if hasattr(value, "__dict__"):
            self._container(self.let(f"vars({now})"), vars(value), label)
        for name in dir(kind):
            if inspect.ismemberdescriptor(inspect.getattr_static(kind, name)) and not name.startswith("__"):
                self.snapshots.append(snapshots.of_attribute(value, name, f"{label}.{name}", self.line))
                self.value(f"getattr({now}, {name!r}, None)", getattr(value, name, None), f"{label}.{name}")
            elif _is_readable(name):
                self._class_member(kind, name)

    def function(
        self, now: str, function: Any, label: str, given: list[tuple[str, Any]] | None = None
    ) -> None:
        """Guard a callable. `given` holds (expression, value) for the leading arguments, where known."""
        given = given or []
        if isinstance(function, Stateful | type):
            self.value(now, function, label)
        elif isinstance(function, MethodType):
            receiver = self.let(f"{now}.__self__"), function.__self__
            self.function(self.let(f"{now}.__func__"), function.__func__, label, [receiver, *given])
            return
        elif isinstance(function, BuiltinMethodType | MethodWrapperType) and not isinstance(
            function.__self__, ModuleType | None
        ):
            self.require(f"{now}.__name__ == {function.__name__!r}", label)
            self.value(f"{now}.__self__", function.__self__, label)
        elif isinstance(function, functools.partial):
            self.require(f"len({now}.args) == {len(function.args)}", label)
            self.value(f"{now}.keywords", function.keywords, label)
            bound = [(self.let(f"{now}.args[{i}]"), value) for i, value in enumerate(function.args)]
            self.function(self.let(f"{now}.func"), function.func, label, bound + given)
            return
        elif isinstance(function, FunctionType):
            given = self._code(now, function, label, given)
        else:
            self._visited[id(function)] = now, function
            self._object(now, function, label)
        inner = (
            None
            if isinstance(function, Stateful | type)
            else getattr(function, "__dict__", {}).get("__wrapped__")
        )
        if callable(inner):
            self.function(self.let(f"{now}.__wrapped__"), inner, label, given)
            return
        for expression, value in given:  # no code of the user's says which parts of these are read
            self.value(expression, value, label)

    def _code(
        self, now: str, function: Any, label: str, given: list[tuple[str, Any]]
    ) -> list[tuple[str, Any]]:
        """Guard what a Python function loads. Gives back those of `given` that it could not follow."""
        code, home = function.__code__, function.__globals__.get("__name__")
        if is_library(home) and not (home.startswith("vbtensor") and function.__closure__):
            if (
                not hasattr(function, "__wrapped__")
                or is_library(function.__module__)
                or not is_pure(sys.modules[home])
            ):
                self._require_pure(function, label)
            self.require(f"{now} is {self.weak(function)}", label)
            return given
        call = [(now, function), *given]
        if (earlier := self._calls.setdefault(tuple(id(value) for _, value in call), call)) is not call:
            for (expression, _), (same, _) in zip(call, earlier, strict=True):
                self.require(f"{expression} is {same}", label)
            return given[code.co_argcount :]
        self.require(f"{now}.__code__ is {self.constant(code)}", label)
        for defaults in "__defaults__", "__kwdefaults__":
            if getattr(function, defaults):
                self.value(f"{now}.{defaults}", getattr(function, defaults), f"a default argument of {label}")
        roots = dict(zip(code.co_varnames[: code.co_argcount], given, strict=False))
        for i, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or (), strict=True)):
            self.snapshots.append(snapshots.of_attribute(cell, "cell_contents", name, _line(code)))
            try:
                roots[name] = f"{now}.__closure__[{i}].cell_contents", cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        if not is_library(home):
            self._attributes_of(now, function, label)
        self._loads(code, f"{now}.__globals__", function.__globals__, roots)
        return given[code.co_argcount :]

    def met_code(self, code: CodeType, names: dict[str, Any]) -> None:
        """Guard code that is about to run and has not been read. Its closure is out of reach."""
        self.line = _line(code)
        if set(code.co_freevars) - {"__class__"}:
            self.give_up(f"it calls `{code.co_qualname}`")
        self._loads(code, self.constant(names), names, {})

    def _loads(self, code: CodeType, space: str, names: dict[str, Any], roots: dict[str, Any]) -> None:
        """`space` is an expression for the global `names`, and `roots` are the local ones that are known."""
        ours, due = is_library(names.get("__name__")), [code]
        for each in due:
            due += [inner for inner in each.co_consts if isinstance(inner, CodeType)]
            if not ours and {"isinstance", "type"} & {*each.co_names}:
                self.asks_for |= dict.fromkeys(each.co_names, _line(each))
        self.read_code.update(due)
        for chain, line in chains(code).items():
            self.line = _line(code, line)
            if chain.scope == "local" and chain.name in roots:
                self._follow(chain, *roots[chain.name])
            elif chain.scope == "file" and not ours:
                self.give_up(f"it uses `{chain.name}`")
            elif chain.scope == "import" and not ours:
                with contextlib.suppress(ImportError):  # a relative import in a script, on a branch not taken
                    self._follow_import(
                        importlib.util.resolve_name(chain.name, names.get("__package__")), chain
                    )
            elif chain.scope == "global" and not ours:
                self._follow_global(chain, space, names)

    def _follow_global(self, chain: Chain, space: str, names: dict[str, Any]) -> None:
        self.snapshots.append(snapshots.of_key(names, chain.name, chain.name, self.line))
        if chain.name in names:
            self._follow(chain, f"{space}[{chain.name!r}]", names[chain.name])
        else:
            self._require_pure(vars(builtins).get(chain.name), chain.name)

    def _follow_import(self, module: str, chain: Chain) -> None:
        package, submodule = sys.modules.get(module), next(iter(chain.path), [None, "__name__"])[1]
        if package is None or not hasattr(package, str(submodule)):
            self.give_up(f"it imports `{module}`")
        elif self._first(package, str(chain)):
            self._follow(chain, f"{self.constant(sys.modules)}[{module!r}]", package)

    def _follow(self, chain: Chain, expression: str, value: Any) -> None:
        """Guard the end of a chain, or the last link that can be looked through."""
        label = chain.name
        for done, (step, key) in enumerate(chain.path):
            if isinstance(value, (Variable, Facade, Stateful, *PLAIN)):
                break
            if isinstance(value, ModuleType) and is_library(value.__name__):
                self.require(f"{expression} is {self.weak(value)}", label)
                self._follow_library(value, chain.path[done:], label)
                return
            if step == "len":
                if not isinstance(value, _CONTAINERS) or getattr(value, "shape", None) == ():
                    break
                self.require(f"len({expression}) == {len(value)}", f"the length of {label}")
                return
            if step == "super":
                members = {home: vars(home)[key] for home in type(value).__mro__ if key in vars(home)}
                if not members or not all(isinstance(member, FunctionType) for member in members.values()):
                    break
                for home, member in members.items():
                    method = self.let(f"vars({self.weak(home)})[{key!r}]")
                    self.function(method, member, f"{label}.{key}", [(self.let(expression), value)])
                return
            if step == "key":
                if not isinstance(value, list | tuple | Mapping) or (
                    isinstance(value, Mapping) and key not in value
                ):
                    break
                if is_library(type(value).__module__):
                    self._require_pure(value, label)
                link, text = f"[{self.constant(key)}]", f"[{key!r}]"
            else:
                member = inspect.getattr_static(type(value), key, None)
                if isinstance(value, Mapping) and member is None:  # its keys may serve as attributes
                    break
                if isinstance(value, _CONTAINERS) and key in _APPENDERS:
                    self.give_up(f"it changes `{label}`")
                    return
                if isinstance(member, functools.cached_property) and key not in vars(value):
                    self.give_up(f"it makes `{label}.{key}`")
                if (
                    is_library(type(value).__module__)
                    and not isinstance(value, _SEE_THROUGH)
                    and not _is_record(value)
                ):
                    self._require_pure(value, label)
                if isinstance(member, property) and member.fset:
                    break
                if isinstance(member, property) and not is_library(type(value).__module__):
                    getter = self.let(f"type({expression}).{key}.fget")
                    self.function(getter, member.fget, f"{label}.{key}", [(self.let(expression), value)])
                    return
                if isinstance(member, property) or (callable(member) and is_library(type(value).__module__)):
                    break
                link = text = f".{key}"
            try:
                inner = value[key] if step == "key" else getattr(value, key)
            except Exception:  # a branch that does not run may name anything
                break
            if isinstance(value, np.ndarray) and not is_plain(inner):  # such as `T`, a new view each time
                break
            if step == "attribute":
                self.snapshots.append(snapshots.of_attribute(value, key, label + text, self.line))
            elif isinstance(value, list | MutableMapping):
                self.snapshots.append(snapshots.of_key(value, key, label + text, self.line))
            expression, value, label = self.let(expression) + link, inner, label + text
        self.value(expression, value, label)

    def _follow_library(self, value: Any, path: Path, label: str) -> None:
        """A library's functions and constants are taken not to change."""
        for step, key in path:
            if step != "attribute" or not isinstance(value, ModuleType):
                break
            module, value, label = value, getattr(value, key, None), f"{label}.{key}"
            if not isinstance(value, ModuleType) and not is_pure_home(module.__name__):
                self.give_up(f"it uses `{label}`")
        if not is_plain(value):
            self._require_pure(value, label)


def _line(code: CodeType, number: int | None = None) -> str:
    return f"{code.co_filename}:{number or code.co_firstlineno}"


def _is_record(value: Any) -> bool:
    kind = type(value)
    mutable = dataclasses.is_dataclass(kind) and not vars(kind).get("__hash__")  # frozen ones have a hash
    return mutable or isinstance(value, SimpleNamespace | argparse.Namespace)


def _is_readable(name: str) -> bool:
    """Whether using an object may reach this member of its class."""
    return name in _SPECIAL or not name.startswith("__")
