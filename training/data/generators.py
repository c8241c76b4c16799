"""The random generators that a data set shares with the rest of the program."""

import contextlib
import functools
import inspect
import pickle
import random
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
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

    `drawn` has the numbers of those that were used while they were lent. `salt` tells apart data sets whose
    own generators were seeded differently, and comes from their state unless it is given.
    """

    def __init__(self, *owners: object, salt: int | None = None) -> None:
        self._owners = owners
        self.drawn: set[int] = set()
        self._find(salt)

    def have_grown(self) -> bool:
        """Look again, for code that makes its generator when it first needs one."""
        known = len(self._all)
        if grown := len(Generators(*self._owners, salt=0)._all) > known:
            self._find(self.salt or None)
        return grown

    def _find(self, salt: int | None) -> None:
        torch = sys.modules.get("torch")  # if `vbtensor.torch` stands in for it, `vb.rng` lends its generator
        shared = [np.random, random, torch.default_generator if torch and torch.__name__ == "torch" else None]
        # Each of those modules keeps an instance, which a data set may hold too.
        seen = {id(getattr(x, "__self__", x)) for x in (np.random.rand, random.random, shared[2])}
        own = list(_held_by(self._owners, seen))
        self._all = [generator for x in (*shared, *own) if (generator := _adapted(x))]
        first_own = len(self._all) - len(own)
        marks = (g.mark() for x, g in zip(own, self._all[first_own:], strict=True) if not _is_unseeded(x))
        self.salt = zlib.crc32(b"".join(marks)) if salt is None else salt
        self._salts = [i ^ self.salt if i >= first_own else i for i in range(len(self._all))]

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


def _is_unseeded(x: Any) -> bool:
    """Only NumPy's `Generator` remembers its seed. Without one, it takes 128 bits from the system."""
    entropy = getattr(x.bit_generator.seed_seq, "entropy", 0) if isinstance(x, np.random.Generator) else 0
    return isinstance(entropy, int) and entropy >= 2**96


def _words(seed: int) -> np.ndarray[Any, Any]:
    return np.frombuffer(seed.to_bytes(12, "little"), "<u4")


def _held_by(owners: Iterable[Any], seen: set[int]) -> Iterator[Any]:
    """The generators in these objects' attributes, or in the variables that their functions name."""
    names = {"__getitem__": None, "__call__": None}  # of the attributes that the code met so far uses
    for _ in range(_DEEPEST):  # nearest first, or a long way to an object would hide what a short one reaches
        level, owners = owners, []
        for owner in level:
            if id(owner) not in seen and not inspect.ismodule(owner) and not inspect.isclass(owner):
                seen.add(id(owner))
                if _adapted(owner):
                    yield owner
                else:
                    owners += _parts(owner, names)


def _parts(owner: Any, names: dict[str, None]) -> list[Any]:
    if inspect.isfunction(owner):
        names |= (used := dict.fromkeys(names_in(owner.__code__)))
        parts = [*map(owner.__globals__.get, used), owner.__defaults__, owner.__kwdefaults__]
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            parts += [cell.cell_contents for cell in owner.__closure__ or ()]
        spaces = [vars(x) for x in parts if inspect.ismodule(x) or inspect.isclass(x)]
        return parts + [space[name] for space in spaces for name in used if name in space]
    if isinstance(owner, functools.partial):
        return [owner.func, *owner.args, *owner.keywords.values()]
    if inspect.isroutine(owner) or isinstance(owner, property):
        return [getattr(owner, name, None) for name in ("__func__", "__self__", "fget")]
    if isinstance(owner, list | tuple | dict):
        return [] if len(owner) > _LONGEST else list(owner.values() if isinstance(owner, dict) else owner)
    members: dict[int, Any] = {}
    classes = [vars(kind) for kind in type(owner).__mro__]
    while new := [s[n] for s in classes for n in names if n in s and id(s[n]) not in members]:
        members |= {id(member): member for member in new}
        for method in filter(inspect.isfunction, new):  # it may call further ones
            names |= dict.fromkeys(names_in(method.__code__))
    return [*members.values(), *getattr(owner, "__dict__", {}).values()]


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):  # comprehensions and local functions
        yield from names_in(inner)
