"""An optimizer under `vb.jit`.

Left to themselves the guards would hold every number in `param_groups` to its value, and a scheduler would
make each step trace again. So the optimizer reads its groups unseen, and puts in a check of its own.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...core.context import Mode, context
from ...core.tracing import outside_traces

unseen = object.__getattribute__


@contextmanager
def outside_the_trace() -> Iterator[None]:
    """Tensors that are made in this block outlive the trace, and become inputs of its program."""
    if context.capture is None:
        yield
    else:
        with Mode(capture=None), outside_traces():
            yield


def before_each_replay(optimizer: Any, check: Callable[[Any], bool]) -> None:
    """The program is used only if `check(optimizer)` holds. That is called before its inputs are gathered."""
    guards = context.guards
    assert guards is not None
    guards.require(
        f"{guards.constant(check)}({guards.weak(optimizer)})", f"the groups of {type(optimizer).__name__}"
    )


def require_the_same(optimizer: Any, listing: Callable[[Any], list[Any]]) -> None:
    """Guard the identity of all that `listing(optimizer)` gives."""
    then = listing(optimizer)

    def is_the_same(optimizer: Any) -> bool:
        now = listing(optimizer)
        return len(now) == len(then) and all(map(operator.is_, now, then))

    before_each_replay(optimizer, is_the_same)
