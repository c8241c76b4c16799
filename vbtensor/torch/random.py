"""`torch.random`."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..ops.random import random_state_kept
from ._ops.random import (
    get_rng_state as get_rng_state,
    initial_seed as initial_seed,
    manual_seed as manual_seed,
    seed as seed,
    set_rng_state as set_rng_state,
)


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    with random_state_kept() if enabled else contextlib.nullcontext():
        yield
