"""A line search for the strong Wolfe conditions, on the host (Nocedal and Wright 2006, section 3.5)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_DECREASE, _CURVATURE, _SHORTEST = 1e-4, 0.9, 1e-9


class Probe(NamedTuple):
    """The loss at a step `length` along a direction, with its slope along that and its whole gradient."""

    length: Any
    loss: float
    slope: Any
    gradient: Any


def _cubic_minimum(a: Probe, b: Probe, least: Any, most: Any) -> Any:
    """That of the cubic through both probes, kept within the bounds. Their middle if it has none."""
    bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
    if not (square := bend**2 - a.slope * b.slope) >= 0:
        return (least + most) / 2
    root, (near, far) = np.sqrt(square), (a, b) if a.length <= b.length else (b, a)
    share = (far.slope + root - bend) / (far.slope - near.slope + 2 * root)
    return min(max(far.length - (far.length - near.length) * share, least), most)


def strong_wolfe(probe: Callable[[Any], Probe], start: Probe, length: Any, reach: Any, turns: int) -> Probe:
    """Try `length` and up to `turns` others. `reach` is the largest magnitude in the direction."""

    def falls_short(x: Probe) -> bool:
        return bool(x.loss > start.loss + _DECREASE * x.length * start.slope)

    def is_flat(x: Probe) -> bool:
        return bool(abs(x.slope) <= -_CURVATURE * start.slope)

    def by_loss(ends: list[Probe]) -> tuple[int, int]:
        return (0, 1) if ends[0].loss <= ends[1].loss else (1, 0)

    before, here, turn = start, probe(length), 0
    while turn < turns and not falls_short(here) and not (turn > 1 and here.loss >= before.loss):
        if is_flat(here):
            return here
        if here.slope >= 0:
            break
        least = here.length + 0.01 * (here.length - before.length)
        before, here, turn = here, probe(_cubic_minimum(before, here, least, 10 * here.length)), turn + 1

    ends, was_near_an_end = [start if turn >= turns else before, here], False
    low, high = by_loss(ends)
    for _ in range(turn, turns):
        least, most = sorted(end.length for end in ends)
        if (most - least) * reach < _SHORTEST:
            break
        length, margin = _cubic_minimum(ends[0], ends[1], least, most), 0.1 * (most - least)
        is_near_an_end = min(most - length, length - least) < margin
        if is_near_an_end and (was_near_an_end or not least < length < most):
            length = most - margin if abs(length - most) < abs(length - least) else least + margin
            is_near_an_end = False
        here, was_near_an_end = probe(length), is_near_an_end
        if falls_short(here) or here.loss >= ends[low].loss:
            ends[high] = here
            low, high = by_loss(ends)
        elif is_flat(here):
            return here
        else:
            if here.slope * (ends[high].length - ends[low].length) >= 0:
                ends[high] = ends[low]
            ends[low] = here
    return ends[low]
