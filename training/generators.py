"""The random generators that a data set shares with the rest of the program."""

import contextlib
import functools
import inspect
import pickle
import random
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

_DEEPEST, _LONGEST = 6, 32  # where the search for a data set's own generators ends: a long list is data
_lending = threading.RLock()


class _Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]

    def mark(self) -> bytes:
        """The state, in a form that can be compared and hashed."""
        return pickle.dumps(self.get())


class Generators:
    """`np.random`, `random`, PyTorch's generator if it is loaded, and those that `owners` hold.

    `drawn` has the numbers of those that were used while they were lent.
    """

    def __init__(self, *owners: object) -> None:
        shared = [np.random, random, getattr(sys.modules.get("torch"), "default_generator", None)]
        # Each of those modules keeps an instance, which a data set may hold too.
        seen = {id(getattr(x, "__self__", x)) for x in (np.random.rand, random.random, shared[2])}
        own = [found for owner in owners for found in _held_by(owner, _DEEPEST, seen)]
        self._all = [generator for x in (*shared, *own) if (generator := _adapted(x))]
        # Two data sets whose own generators were seeded differently must not get the same numbers.
        first_own = len(self._all) - len(own)
        self._salts = [zlib.crc32(g.mark()) if i >= first_own else i for i, g in enumerate(self._all)]
        self.drawn: set[int] = set()

    def marks(self) -> list[bytes]:
        return [generator.mark() for generator in self._all]

    def take_back_draws(self, marks: list[bytes]) -> None:
        for number in self.drawn:
            self._all[number].set(pickle.loads(marks[number]))

    @contextlib.contextmanager
    def lent(self, seed: int) -> Iterator[None]:
        """Seed them all for a block, and then put them back as they were."""
        with _lending, contextlib.ExitStack() as afterwards:
            for generator, salt in zip(self._all, self._salts, strict=True):
                afterwards.callback(generator.set, generator.get())
                generator.seed(seed << 32 | salt)
            seeded = self.marks()
            try:
                yield
            finally:
                self.drawn |= {number for number, mark in enumerate(self.marks()) if mark != seeded[number]}


def _adapted(x: Any) -> _Generator | None:
    if x is np.random or isinstance(x, np.random.RandomState):
        return _Generator(lambda: x.get_state(False), x.set_state, lambda n: x.seed(_words(n)))
    if x is random or type(x) is random.Random:
        return _Generator(x.getstate, x.setstate, x.seed)
    if isinstance(x, np.random.Generator):
        bits = x.bit_generator
        put = functools.partial(setattr, bits, "state")
        return _Generator(lambda: bits.state, put, lambda n: put(type(bits)(n).state))
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Generator):
        return _Generator(
            lambda: x.get_state().numpy(),
            lambda state: x.set_state(torch.from_numpy(state)),
            lambda n: x.manual_seed(zlib.crc32(_words(n).tobytes())),  # it reads only 32 bits
        )
    return None


def _words(seed: int) -> np.ndarray[Any, Any]:
    return np.frombuffer(seed.to_bytes(12, "little"), "<u4")


def _held_by(owner: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    """The generators in an object's attributes, or in the variables that its functions name."""
    if not depth or id(owner) in seen or inspect.ismodule(owner) or inspect.isclass(owner):
        return
    seen.add(id(owner))
    if _adapted(owner):
        yield owner
        return
    if inspect.isfunction(owner):
        parts = [owner.__globals__.get(name) for name in owner.__code__.co_names]
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            parts += [cell.cell_contents for cell in owner.__closure__ or ()]
    elif inspect.isroutine(owner):
        parts = [getattr(owner, name, None) for name in ("__self__", "__func__")]
    elif isinstance(owner, list | tuple | dict):
        parts = [] if len(owner) > _LONGEST else list(owner.values() if isinstance(owner, dict) else owner)
    else:
        methods = [getattr(type(owner), name, None) for name in ("__getitem__", "__call__")]
        parts = [*getattr(owner, "__dict__", {}).values(), *methods]
    for part in parts:
        yield from _held_by(part, depth - 1, seen)
