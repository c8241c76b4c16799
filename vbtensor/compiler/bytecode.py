"""What a function's code may load from outside: names, with the attributes and constant keys that follow."""

import dis
import functools
from types import CodeType
from typing import Any, NamedTuple


class Chain(NamedTuple):
    """`cfg.sizes["a"]` is the name "cfg" and the path (("attribute", "sizes"), ("key", "a"))."""

    is_global: bool
    name: str
    path: tuple[tuple[str, Any], ...]


_NOISE = {"EXTENDED_ARG", "PUSH_NULL", "NOP"}


@functools.lru_cache(maxsize=1024)
def chains(code: CodeType) -> tuple[Chain, ...]:
    """The chains in `code` and in the functions and comprehensions inside it, whether or not they run."""
    found: list[Chain] = []
    steps = [step for step in dis.get_instructions(code) if step.opname not in _NOISE]
    for i, step in enumerate(steps):
        is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        if step.opname == "LOAD_FAST" and step.argval in (*code.co_cellvars, *code.co_freevars):
            continue  # 3.13 loads a cell this way to build a closure, whose own code says what it reads
        if is_global or step.opname == "LOAD_DEREF" or "LOAD_FAST" in step.opname:
            *earlier, name = (
                step.argval if isinstance(step.argval, tuple) else (step.argval,)
            )  # 3.13 pairs loads
            found += [Chain(False, other, ()) for other in earlier]
            if (path := _path(steps, i + 1)) is not None:
                found.append(Chain(is_global, name, path))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found += [chain for chain in chains(inner) if chain.is_global or chain.name in inner.co_freevars]
    return tuple(dict.fromkeys(found))


def _path(steps: list[dis.Instruction], i: int) -> tuple[tuple[str, Any], ...] | None:
    """The path that starts at `steps[i]`, or None if it is only the target of an assignment."""
    path: list[tuple[str, Any]] = []
    while True:
        step = steps[i]
        following = steps[i + 1].opname if step.opname == "LOAD_CONST" else None
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(("attribute", step.argval))
            i += 1
        elif following == "BINARY_SUBSCR":
            path.append(("key", step.argval))
            i += 2
        else:
            return None if step.opname == "STORE_ATTR" or following == "STORE_SUBSCR" else tuple(path)
