"""`torch.nn.attention`. The library chooses the kernel by the shapes, so a choice here changes nothing."""

import contextlib
import enum
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._core.missing import missing_in

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)


class SDPBackend(enum.Enum):
    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION = range(4)


@contextlib.contextmanager
def sdpa_kernel(backends: Any, set_priority: bool = False) -> Iterator[None]:
    yield
