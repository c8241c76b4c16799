"""`torch.nn`."""

from typing import TYPE_CHECKING

from .._core.missing import missing_in
from . import functional as functional, init as init, parallel as parallel, utils as utils
from .modules import *
from .parallel import DataParallel as DataParallel
from .parameter import Buffer as Buffer, Parameter as Parameter

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
