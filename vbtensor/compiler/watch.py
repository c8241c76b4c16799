"""Guards on plain Python values: all that a function could read, found by looking at its bytecode."""

from __future__ import annotations

import argparse
import enum
import functools
import inspect
import io
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.stateful import Stateful
from ..core.variable import Variable
from .bytecode import Chain, chains
from .checklist import Checklist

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
def is_library(module_name: str | None) -> bool:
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


class Watch(Checklist):
    def __init__(self, on_death: Callable[[Any], None]) -> None:
        super().__init__(on_death)
        self._done: dict[tuple[Any, str], Any] = {}  # it also keeps the ids in its keys in use
        self._visited: dict[int, tuple[str, Any]] = {}
        sources = ("random", random), ("np.random", np.random)
        self._generators: list[Any] = [(name, source, _random_state(source)) for name, source in sources]

    def require_no_draws(self) -> None:
        for name, generator, state in self._generators:
            if _random_state(generator) != state:
                raise RuntimeError(
                    f"vb.jit: the function drew from `{name}`, and every call would reuse that one draw. Use "
                    "vb.rand, vb.randn or vb.randint, or draw outside and pass the value as an argument."
                )

    def _first(self, owner: Any, name: str) -> bool:
        key = owner if isinstance(owner, str) else id(owner), name
        is_new, self._done[key] = key not in self._done, owner
        return is_new

    def _class_member(self, kind: type, name: str) -> None:
        for home in kind.__mro__:  # all of them, since a method may call the one it overrides
            if name in vars(home) and not is_library(home.__module__) and self._first(home, name):
                self.value(f"vars({self.weak(home)})[{name!r}]", vars(home)[name], f"{home.__name__}.{name}")

    def value(self, expression: str, value: Any, label: str) -> None:
        """Guard `expression`, whose value is now `value`, and all that can be read through it."""
        now = self.let(expression)
        if not self._first(now, "value"):
            return
        if value is None or isinstance(value, bool):
            self.require(f"{now} is {value}", label)
        elif is_plain(value):
            kind, then = self.constant(type(value)), self.constant(value)
            self.require(
                f"type({now}) is {kind} and ({now} == {then} or {now} != {now} and {value != value})", label
            )
        elif isinstance(value, Variable | Stateful | ModuleType | type):
            self.require(f"{now} is {self.weak(value)}", label)
        elif id(value) in self._visited:
            self.require(f"{now} is {self._visited[id(value)][0]}", label)
        elif isinstance(value, property | classmethod):
            part = "fget" if isinstance(value, property) else "__func__"
            self.value(f"{now}.{part}", getattr(value, part), label)
        elif callable(value):
            self.function(now, value, label)
        else:
            self._visited[id(value)] = now, value
            (self._container if isinstance(value, _CONTAINERS) else self._object)(now, value, label)

    def _container(self, now: str, value: Any, label: str) -> None:
        if isinstance(value, np.ndarray):
            self.require(f"same_array({now}, {self.constant(value.copy())})", label)
            return
        self.require(f"type({now}) is {self.constant(type(value))} and len({now}) == {len(value)}", label)
        items = dict(value) if isinstance(value, dict) else dict(enumerate(value))
        if isinstance(value, dict | set | frozenset):
            self.require(f"list({now}) == {self.constant(list(value))}", label)
        if len(items) > 16 and all(map(is_plain, items.values())):  # a vocabulary, say: compare it in one go
            values = f"{now}.values()" if isinstance(value, dict) else now
            self.require(f"list({values}) == {self.constant(list(items.values()))}", label)
        elif not isinstance(value, set | frozenset):
            for key, item in items.items():
                self.value(f"{now}[{self.constant(key)}]", item, f"{label}[{key!r}]")

    def _object(self, now: str, value: Any, label: str) -> None:
        kind = type(value)
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self._generators.append((label, value, _random_state(value)))
        if is_library(kind.__module__) and not isinstance(value, SimpleNamespace | argparse.Namespace):
            self.require(f"{now} is {self.weak(value)}", label)
            return
        self.require(f"type({now}) is {self.weak(kind)}", label)
        if hasattr(value, "__dict__"):
            self._container(self.let(f"vars({now})"), vars(value), label)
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
            self.require(f"{now} is {self.weak(function)}", label)
        elif isinstance(function, MethodType):
            receiver = self.let(f"{now}.__self__"), function.__self__
            self.function(self.let(f"{now}.__func__"), function.__func__, label, [receiver, *given])
            return
        elif isinstance(function, BuiltinMethodType) and not isinstance(function.__self__, ModuleType | None):
            self.require(f"{now}.__name__ == {function.__name__!r}", label)
            self.value(f"{now}.__self__", function.__self__, label)
        elif isinstance(function, functools.partial):
            for part in "func", "args", "keywords":
                self.value(f"{now}.{part}", getattr(function, part), label)
        elif isinstance(function, FunctionType) and self._first(function, str([id(v) for _, v in given])):
            given = self._code(now, function, label, given)
        elif isinstance(function, FunctionType):
            self.require(f"{now} is {self.weak(function)}", label)
        else:
            self._visited[id(function)] = now, function
            self._object(now, function, label)
        inner = (
            None
            if isinstance(function, Stateful | type)
            else getattr(function, "__dict__", {}).get("__wrapped__")
        )
        if callable(inner) and self._first(function, f"wrapped {[id(value) for _, value in given]}"):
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
            self.require(f"{now} is {self.weak(function)}", label)
            return given
        self.require(f"{now}.__code__ is {self.constant(code)}", label)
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
            elif chain.is_global and chain.name in function.__globals__ and not is_library(home):
                self._follow(chain, f"{now}.__globals__[{chain.name!r}]", function.__globals__[chain.name])
        return given[code.co_argcount :]

    def _follow(self, chain: Chain, expression: str, value: Any) -> None:
        """Guard the end of a chain, or the last link that can be looked through."""
        label = chain.name
        for step, key in chain.path:
            if isinstance(value, (Variable, Stateful, *PLAIN)):
                break
            if isinstance(value, ModuleType) and is_library(value.__name__):
                break
            if step == "key":
                if not isinstance(value, list | tuple | Mapping) or (
                    isinstance(value, Mapping) and key not in value
                ):
                    break
                link, text = f"[{self.constant(key)}]", f"[{key!r}]"
            else:
                member = inspect.getattr_static(type(value), key, None)
                if isinstance(value, _CONTAINERS) and key in _APPENDERS:
                    return  # a side effect, not a read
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
            expression, value, label = self.let(expression) + link, inner, label + text
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise RuntimeError(
                f"vb.jit: the function uses the iterator `{label}`, and every call would reuse what it gave "
                "once. Take the item outside and pass it as an argument."
            )
        self.value(expression, value, label)


def _random_state(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(generator.getstate() if hasattr(generator, "getstate") else generator.get_state())
