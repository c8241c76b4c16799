"""`torch.distributed`. Programs import it even in one process, so only its calls are refused."""

from typing import TYPE_CHECKING

from ._core.missing import SEVERAL_DEVICES, missing_in, refusing

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__, SEVERAL_DEVICES)


def is_available() -> bool:
    return False


is_initialized = is_available
init_process_group = destroy_process_group = get_rank = get_world_size = refusing(
    "torch.distributed", SEVERAL_DEVICES
)
all_reduce = all_gather = barrier = broadcast = init_process_group
