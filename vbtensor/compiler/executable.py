"""A function compiled for certain arguments, and whether there is the memory to call it."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from ..core import commit
from ..core.context import context
from ..core.devices import Device
from ..core.signals import handled_outside_traces
from ..core.tracing import collector_paused
from ..runtime import allocator, cache
from ..runtime.options import ALWAYS, Options, repays_splitting, suited

Jit = Callable[[Options], Any]  # it must keep unused arguments, or the text would not say which are which

_LARGE = 2**24  # bytes of scratch
_ROOM_LASTS = 0.02  # seconds. Asking at every call would add a tenth to a small step
_MOST_SHARED = 64
_LONG_TEXT = 2**19  # characters of a program that takes seconds to compile
_PAGED_IN = 2**34  # bytes of scratch whose page faults take about as long as compiling a large program


class _Built(NamedTuple):
    compiled: Any
    options: Options | None  # None if it came from the disk
    calls_python: bool = False


_shared: OrderedDict[str, _Built] = OrderedDict()


def _build(
    jit: Jit, types: Any, several: bool = False, keep: Callable[[_Built], None] | None = None
) -> _Built:
    """XLA cannot save a program whose scratch is split, so `keep` gets a twin whose scratch is whole."""
    text = jit(ALWAYS).lower(*types).as_text()  # JAX lowers it once, however often it is asked
    whole, split = (ALWAYS, None) if several else suited(text)
    calls_python = any(f"python_{name}_callback" in text for name in ("cpu", "gpu"))

    def compiled(options: Options) -> _Built:
        return _Built(jit(options).lower(*types).compile(), options, calls_python)

    twin = None
    with ThreadPoolExecutor(1) as pool:
        if keep and split and len(text) > _LONG_TEXT:  # most of XLA's work on one is for a single core
            twin = pool.submit(jit(split).lower(*types).compile)
        built = compiled(whole if keep or split is None else split)
    if keep and not calls_python:
        keep(built)
    if split is None:
        return built
    best = split if repays_splitting(built.compiled.memory_analysis().temp_size_in_bytes) else whole
    if twin and best is split:
        return _Built(twin.result(), split, calls_python)
    return built if built.options is best else compiled(best)


def _remember(key: str, built: _Built) -> _Built:
    _shared[key] = built
    if len(_shared) > _MOST_SHARED:
        _shared.popitem(last=False)
    return built


def described(array: Any) -> jax.ShapeDtypeStruct:
    sharding = array.sharding if getattr(array, "committed", False) else None
    weak = getattr(array, "weak_type", False)
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding, weak_type=weak)


class Executable:
    """It is compiled ahead of the first call, so that Ctrl-C need not wait and the call's needs are known.

    Given a `device`, it runs only there, and any function that lowers to the same text shares it, in this
    process or a later one. A `description` that says all about the function saves tracing it for that.
    Without a device, JAX compiles it again for arguments that are elsewhere.
    """

    def __init__(
        self, jit: Jit, types: Any, device: Device, description: str | None = None, several: bool = False
    ) -> None:
        self._jit, self._types, self.is_shared = jit, types, device is not None
        with handled_outside_traces(), collector_paused():
            if device is None:
                built = _build(jit, types, several)
                self._run = jit(built.options or ALWAYS)
            else:
                built = self._find(device, description)
                self._run = built.compiled
        compiled, self.calls_python = built.compiled, built.calls_python
        self._compiled = compiled
        memory, places = compiled.memory_analysis(), jax.tree.leaves(compiled.output_shardings)
        spared = 0 if self.calls_python else memory.alias_size_in_bytes
        self._new_bytes = memory.output_size_in_bytes + memory.temp_size_in_bytes - spared
        self.peak_bytes = memory.argument_size_in_bytes + self._new_bytes
        self.devices = list({device for place in places for device in place.addressable_devices})
        self._fails_late, self._has_room_until = commit.fails_late(), 0.0
        if self._new_bytes >= _LARGE:
            allocator.hand_back()
        self.calls_until_split = 0
        if built.options is None and self._fails_late and repays_splitting(memory.temp_size_in_bytes):
            self.calls_until_split = _PAGED_IN // memory.temp_size_in_bytes

    def run(self, *arguments: Any) -> Any:
        if context.profile is None:
            return self._run(*arguments)
        return context.profile._program(self._compiled, lambda: self._run(*arguments))

    def _find(self, device: Device, description: str | None) -> _Built:
        if description is None:
            lowered = self._jit(ALWAYS).lower(*self._types)
            description = f"{lowered.in_tree}{lowered.out_tree}{lowered.as_text()}"
        tied = any(each.sharding for each in jax.tree.leaves(self._types))
        key = self._key = cache.key(f"{tied}{description}", device)
        if (built := _shared.pop(key, None)) is not None:
            return _remember(key, built)
        if (compiled := cache.load(key, device)) is not None:
            return _remember(key, _Built(compiled, None))
        keep = (lambda whole: cache.store(key, whole.compiled)) if cache.is_on() else None
        built = _build(self._jit, self._types, keep=keep)
        # A callback, or a constant that JAX passes beside the arguments, is not in the text.
        apart = built.calls_python or jax.config.values.get("jax_use_simplified_jaxpr_constants")
        return built if apart else _remember(key, built)

    def count_call(self) -> None:
        """For one from the disk, which starts at once but pays page faults until splitting would repay."""
        self.calls_until_split -= 1
        if not self.calls_until_split:
            with handled_outside_traces():
                self._run = self._compiled = _remember(self._key, _build(self._jit, self._types)).compiled

    def is_sure_to_finish(self, inputs: Callable[[bool], Sequence[Any]]) -> bool:
        """Whether its inputs are sound and its memory is to be had. A failed call loses what it was donated.

        `inputs(True)` gives them all, and `inputs(False)` those that are not donated.
        """
        is_large = self._new_bytes >= _LARGE
        if self.calls_python or not (self._fails_late or is_large):
            return not self.calls_python
        if not self._fails_late and commit.has_room(self._new_bytes, self.devices):
            return True
        # A large step waits for the one before to give its memory back, and then takes its own at once.
        with commit.lock:
            commit.wait_for(inputs(is_large))
        now = time.monotonic()
        if is_large or now > self._has_room_until:
            self._has_room_until = now + _ROOM_LASTS if commit.has_room(self._new_bytes, self.devices) else 0
        return now < self._has_room_until
