"""`torch.utils.data`."""

from typing import TYPE_CHECKING

from ..._core.missing import missing_in
from ._collate import default_collate as default_collate, default_convert as default_convert
from .dataloader import DataLoader as DataLoader, get_worker_info as get_worker_info
from .dataset import *
from .distributed import DistributedSampler as DistributedSampler
from .sampler import *

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
