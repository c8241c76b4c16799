"""The release of PyTorch whose interface this is."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any


def _numbers(version: Any) -> tuple[int, ...]:
    found = (
        tuple(version) if isinstance(version, tuple) else tuple(map(int, re.findall(r"\d+", str(version))))
    )
    return (*found, 0, 0)[:3]


def _by_numbers(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], bool]:
    return lambda self, other: compare(_numbers(self), _numbers(other))


class TorchVersion(str):
    """It compares by its numbers, so that 2.13 comes after 2.9."""

    __lt__, __le__, __gt__, __ge__ = map(_by_numbers, (operator.lt, operator.le, operator.gt, operator.ge))


__version__ = TorchVersion("2.13.0+vbtensor")
cuda = hip = None
