"""`torchvision.transforms`."""

from typing import TYPE_CHECKING

from ..._core.missing import missing_in
from . import functional as functional
from .functional import InterpolationMode as InterpolationMode
from .transforms import *

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
