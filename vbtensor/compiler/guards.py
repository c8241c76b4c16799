"""Guards: the Python values that a trace depended on, written out as one function that rechecks them.

Modules and optimizers report their own attribute reads. Everything else is found from the bytecode of the
functions involved. Objects are held weakly, so a program never keeps a model alive.
"""

from __future__ import annotations

import argparse
import enum
import functools
import inspect
import io
import random
import sys
import sysconfig
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.stateful import MISSING, Stateful
from ..core.variable import Variable
from .bytecode import Chain, chains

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
_APPENDERS = {"append", "appendleft", "extend", "add", "update", "insert", "clear"}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def is_plain(value: Any) -> bool:
    """Whether it is immutable and known by value."""
    return isinstance(value, PLAIN) or (type(value) in (tuple, frozenset) and all(map(is_plain, value)))


@functools.cache
def _is_library(module_name: str | None) -> bool:
    """Whether a module is taken not to change: ours, Python's, or an installed one that does not use us."""
    package = (module_name or "").partition(".")[0]
    namespace = getattr(sys.modules.get(module_name or ""), "__dict__", {})
    if package == "vbtensor" or not (file := namespace.get("__file__")):
        return package == "vbtensor" or package in sys.stdlib_module_names
    homes = (
        v.__name__ if isinstance(v, ModuleType) else v.__module__
        for v in list(namespace.values())
        if isinstance(v, ModuleType | type | FunctionType)
    )
    installed = file.startswith(_INSTALLED) or "site-packages" in file or "dist-packages" in file
    return installed and not any(str(home).startswith("vbtensor") for home in homes)


def _attributes(owner: Stateful) -> dict[str, Any]:
    return object.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return]


def _same_array(now: Any, then: np.ndarray[Any, Any]) -> bool:
    return (type(now), now.shape, now.dtype) == (
        type(then),
        then.shape,
        then.dtype,
    ) and now.tobytes() == then.tobytes()


class Guards:
    """Collects guards during one trace. `on_death` is called when an object that they name is freed."""

    def __init__(self, on_death: Callable[[Any], None]) -> None:
        self.writes: dict[tuple[int, str], tuple[Stateful, str, Any, Any]] = {}  # owner, name, before, after
        self._on_death = on_death
        self._lines: list[str] = []
        self._names: dict[str, Any] = {"attributes": _attributes, "same_array": _same_array}
        self._variables: dict[str, str] = {}  # expression -> the variable that holds it
        self._seen: dict[Any, Any] = {}  # what has been guarded; it also keeps those ids in use
        self._generators: list[tuple[str, Any, str]] = []
        for name, generator in ("random", random), ("np.random", np.random):
            self._generators.append((name, generator, _random_state(generator)))

    def finish(self) -> Callable[[Any, list[Any]], str | None]:
        """A function of (the function, its argument leaves) that names the first failing guard, or gives None."""
        for name, generator, state in self._generators:
            if _random_state(generator) != state:
                raise RuntimeError(
                    f"vb.jit: the function drew from `{name}`, and every call would reuse that one draw. Use "
                    "vb.rand, vb.randn or vb.randint, or draw outside and pass the value as an argument."
                )
        body = "".join(f"\n  {line}" for line in self._lines)
        gone = "\n except Exception: return 'an attribute or key that is gone'"
        exec(f"def check(function, arguments):\n try:\n  pass{body}{gone}", self._names)
        return self._names.pop("check")  # type: ignore[no-any-return]

    def undo_writes(self) -> None:
        for owner, name, before, _ in self.writes.values():
            set_attribute(owner, name, before)

    # What modules and optimizers report

    def born(self, owner: Stateful) -> None:
        self._seen["born", id(owner)] = owner

    def is_newborn(self, owner: Any) -> bool:
        """Whether it was made during the trace, and so is no one's state."""
        return ("born", id(owner)) in self._seen

    def read(self, owner: Stateful, name: str) -> None:
        if (name.startswith("__") and name != "__dict__") or not self._first(owner, name):
            return
        attributes, kind = _attributes(owner), type(owner)
        own, label = self._let(f"attributes({self._weak(owner)})"), f"{kind.__name__}.{name}"
        if name == "__dict__":
            self._require(f"list({own}) == {list(attributes)!r}", f"the attributes of {kind.__name__}")
        elif name in attributes:
            self.value(f"{own}[{name!r}]", attributes[name], label)
        else:
            homes = [home for home in kind.__mro__ if name in vars(home)]
            if name == "forward" or not (homes and _is_library(homes[0].__module__)):
                self._require(f"{name!r} not in {own}", label)
        for member in {name, "__call__"} - attributes.keys():
            self._class_member(kind, member)

    def write(self, owner: Stateful, name: str, value: Any) -> None:
        """Plain values are written for real while tracing, then undone, and written again by each replay."""
        before = _attributes(owner).get(name, MISSING)
        if self.is_newborn(owner) or (value is before and not is_plain(value)):
            return
        if not (value is MISSING or is_plain(value)):
            raise RuntimeError(
                f"vb.jit: {type(owner).__name__}.{name} was given a {type(value).__name__} inside the compiled "
                f"function, from which it would escape. Make it in __init__ and update it with "
                f"self.{name}.copy_(value), or return the value."
            )
        self._first(owner, name)  # from here on, reads see this write and need no guard
        earlier = self.writes.get((id(owner), name))
        self.writes[id(owner), name] = owner, name, earlier[2] if earlier else before, value

    def _first(self, owner: Any, name: str) -> bool:
        if (id(owner), name) in self._seen or self.is_newborn(owner):
            return False
        self._seen[id(owner), name] = owner
        return True

    def _class_member(self, kind: type, name: str) -> None:
        for home in kind.__mro__:  # all of them, since a method may call the one it overrides
            if name in vars(home) and not _is_library(home.__module__) and self._first(home, name):
                self.value(f"vars({self._weak(home)})[{name!r}]", vars(home)[name], f"{home.__name__}.{name}")

    # What is found by looking

    def value(self, expression: str, value: Any, label: str) -> None:
        """Guard `expression`, whose value is now `value`, and all that can be read through it."""
        now = self._let(expression)
        if not self._first(now, "value"):
            return
        if value is None or isinstance(value, bool):
            self._require(f"{now} is {value}", label)
        elif is_plain(value):
            kind, then = self._constant(type(value)), self._constant(value)
            self._require(
                f"type({now}) is {kind} and ({now} == {then} or {now} != {now} and {value != value})", label
            )
        elif isinstance(value, Variable | Stateful | ModuleType | type):
            self._require(f"{now} is {self._weak(value)}", label)
        elif ("visited", id(value)) in self._seen:
            self._require(f"{now} is {self._seen['visited', id(value)][0]}", label)
        elif isinstance(value, property | classmethod):
            part = "fget" if isinstance(value, property) else "__func__"
            self.value(f"{now}.{part}", getattr(value, part), label)
        elif callable(value):
            self.function(now, value, label)
        else:
            self._seen["visited", id(value)] = now, value
            (self._container if isinstance(value, _CONTAINERS) else self._object)(now, value, label)

    def _container(self, now: str, value: Any, label: str) -> None:
        if isinstance(value, np.ndarray):
            self._require(f"same_array({now}, {self._constant(value.copy())})", label)
            return
        self._require(f"type({now}) is {self._constant(type(value))} and len({now}) == {len(value)}", label)
        items = dict(value) if isinstance(value, dict) else dict(enumerate(value))
        if isinstance(value, dict | set | frozenset):
            self._require(f"list({now}) == {self._constant(list(value))}", label)
        if len(items) > 16 and all(map(is_plain, items.values())):  # a vocabulary, say: compare it in one go
            values = f"{now}.values()" if isinstance(value, dict) else now
            self._require(f"list({values}) == {self._constant(list(items.values()))}", label)
        elif not isinstance(value, set | frozenset):
            for key, item in items.items():
                self.value(f"{now}[{self._constant(key)}]", item, f"{label}[{key!r}]")

    def _object(self, now: str, value: Any, label: str) -> None:
        kind = type(value)
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self._generators.append((label, value, _random_state(value)))
        if _is_library(kind.__module__) and not isinstance(value, SimpleNamespace | argparse.Namespace):
            self._require(f"{now} is {self._weak(value)}", label)
            return
        self._require(f"type({now}) is {self._weak(kind)}", label)
        if hasattr(value, "__dict__"):
            self._container(self._let(f"vars({now})"), vars(value), label)
        for name in dir(kind):
            if inspect.ismemberdescriptor(inspect.getattr_static(kind, name)) and not name.startswith("__"):
                self.value(f"getattr({now}, {name!r}, None)", getattr(value, name, None), f"{label}.{name}")
            elif name in ("__call__", "__getitem__") or not name.startswith("__"):
                self._class_member(kind, name)

    def function(
        self, now: str, function: Any, label: str, given: list[tuple[str, Any]] | None = None
    ) -> None:
        """Guard a callable. `given` holds (expression, value) for the leading arguments, where known."""
        given = given or []
        if isinstance(function, Stateful | type):
            self._require(f"{now} is {self._weak(function)}", label)
        elif isinstance(function, MethodType):
            receiver = self._let(f"{now}.__self__"), function.__self__
            self.function(self._let(f"{now}.__func__"), function.__func__, label, [receiver, *given])
            return
        elif isinstance(function, BuiltinMethodType) and not isinstance(function.__self__, ModuleType | None):
            self._require(f"{now}.__name__ == {function.__name__!r}", label)
            self.value(f"{now}.__self__", function.__self__, label)
        elif isinstance(function, functools.partial):
            for part in "func", "args", "keywords":
                self.value(f"{now}.{part}", getattr(function, part), label)
        elif isinstance(function, FunctionType) and self._first(function, str([id(v) for _, v in given])):
            given = self._code(now, function, label, given)
        elif isinstance(function, FunctionType):
            self._require(f"{now} is {self._weak(function)}", label)
        else:
            self._seen["visited", id(function)] = now, function
            self._object(now, function, label)
        if not isinstance(function, Stateful | type) and self._first(now, "wrapped"):
            if callable(inner := getattr(function, "__dict__", {}).get("__wrapped__")):
                self.function(self._let(f"{now}.__wrapped__"), inner, label, given)
                return
        for expression, value in given:  # no code of the user's says which parts of these are read
            self.value(expression, value, label)

    def _code(
        self, now: str, function: Any, label: str, given: list[tuple[str, Any]]
    ) -> list[tuple[str, Any]]:
        """Guard what a Python function loads. Gives back those of `given` that it could not follow."""
        code, home = function.__code__, function.__globals__.get("__name__")
        if _is_library(home) and not (home.startswith("vbtensor") and function.__closure__):
            self._require(f"{now} is {self._weak(function)}", label)
            return given
        self._require(f"{now}.__code__ is {self._constant(code)}", label)
        for defaults in "__defaults__", "__kwdefaults__":
            if getattr(function, defaults):
                self.value(f"{now}.{defaults}", getattr(function, defaults), f"a default argument of {label}")
        roots = dict(zip(code.co_varnames[: code.co_argcount], given, strict=False))
        for i, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or (), strict=True)):
            try:
                roots[name] = f"{now}.__closure__[{i}].cell_contents", cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        for chain in chains(code):
            if not chain.is_global and chain.name in roots:
                self._follow(chain, *roots[chain.name])
            elif chain.is_global and chain.name in function.__globals__ and not _is_library(home):
                self._follow(chain, f"{now}.__globals__[{chain.name!r}]", function.__globals__[chain.name])
        return given[code.co_argcount :]

    def _follow(self, chain: Chain, expression: str, value: Any) -> None:
        """Guard the end of a chain, or the last link that can be looked through."""
        label = chain.name
        for step, key in chain.path:
            if isinstance(value, (Variable, Stateful, *PLAIN)):
                break
            if isinstance(value, ModuleType) and _is_library(value.__name__):
                break
            if step == "key":
                if not isinstance(value, list | tuple | Mapping) or (
                    isinstance(value, Mapping) and key not in value
                ):
                    break
                link, text = f"[{self._constant(key)}]", f"[{key!r}]"
            else:
                member = inspect.getattr_static(type(value), key, None)
                if isinstance(value, _CONTAINERS) and key in _APPENDERS:
                    return  # a side effect, not a read
                if isinstance(member, property) and not _is_library(type(value).__module__):
                    getter = self._let(f"type({expression}).{key}.fget")
                    self.function(getter, member.fget, f"{label}.{key}", [(self._let(expression), value)])
                    return
                if isinstance(member, property) or (callable(member) and _is_library(type(value).__module__)):
                    break
                link = text = f".{key}"
            try:
                inner = value[key] if step == "key" else getattr(value, key)
            except Exception:  # a branch that does not run may name anything
                break
            expression, value, label = self._let(expression) + link, inner, label + text
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise RuntimeError(
                f"vb.jit: the function uses the iterator `{label}`, and every call would reuse what it gave "
                "once. Take the item outside and pass it as an argument."
            )
        self.value(expression, value, label)

    # Writing the check

    def _let(self, expression: str) -> str:
        if expression.isidentifier():
            return sys.intern(expression)
        if expression not in self._variables:
            self._variables[expression] = sys.intern(f"v{len(self._variables)}")
            self._lines.append(f"{self._variables[expression]} = {expression}")
        return self._variables[expression]

    def _require(self, condition: str, label: str) -> None:
        self._lines.append(f"if not ({condition}): return {label!r}")

    def _constant(self, value: Any) -> str:
        if type(value) in (int, str):
            return repr(value)
        self._names[name := f"c{len(self._names)}"] = value
        return name

    def _weak(self, value: Any) -> str:
        if ("weak", id(value)) not in self._seen:
            try:
                expression = self._constant(weakref.ref(value, self._on_death)) + "()"
            except TypeError:
                expression = self._constant(value)
            self._seen["weak", id(value)] = expression, value
        return self._seen["weak", id(value)][0]  # type: ignore[no-any-return]


def set_attribute(owner: Stateful, name: str, value: Any) -> None:
    if value is MISSING:
        _attributes(owner).pop(name, None)
    else:
        _attributes(owner)[name] = value


def _random_state(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(generator.getstate() if hasattr(generator, "getstate") else generator.get_state())
