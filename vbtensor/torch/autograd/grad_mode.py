"""Switching the recording of gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import vbtensor as vb

from ...core.context import Mode, context

F = TypeVar("F", bound=Callable[..., Any])

no_grad, is_grad_enabled = vb.no_grad, vb.is_grad_enabled


def enable_grad(function: Any = None, /) -> Any:
    return Mode(grad=True) if function is None else Mode(grad=True)(function)


def inference_mode(mode: Any = True) -> Any:
    return no_grad(mode) if callable(mode) else Mode(grad=not mode)


class _Switch:
    """It takes effect when it is made, and can serve in a `with` block or as a decorator too."""

    def __init__(self, field: str, value: bool) -> None:
        self._mode = Mode(**{field: bool(value)})
        self._mode.__enter__()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._mode.__exit__()

    def __call__(self, function: F) -> F:
        self._mode.__exit__()
        return self._mode(function)


def set_grad_enabled(mode: bool) -> _Switch:
    return _Switch("grad", mode)


def set_detect_anomaly(mode: bool, check_nan: bool = True) -> _Switch:
    return _Switch("anomaly", mode and check_nan)


def detect_anomaly(check_nan: bool = True) -> Mode:
    return Mode(anomaly=check_nan)


def is_anomaly_enabled() -> bool:
    return context.anomaly
