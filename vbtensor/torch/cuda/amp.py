"""The older names for `torch.amp`."""

from typing import Any

from ...core.context import Mode
from .. import amp
from ..amp import custom_bwd as custom_bwd, custom_fwd as custom_fwd


def autocast(enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> Mode:
    return amp.autocast("cuda", dtype, enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)
