"""Programs import this even when they run in one process."""

from ..._core.missing import SEVERAL_DEVICES, refusing

DistributedSampler = refusing("DistributedSampler", SEVERAL_DEVICES)
