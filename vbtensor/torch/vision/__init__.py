"""The usual parts of torchvision. Like that, it needs Pillow: the `images` extra."""

from typing import TYPE_CHECKING

from .._core.missing import missing_in
from . import datasets as datasets, models as models, transforms as transforms, utils as utils

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

__version__ = "0.28.0+vbtensor"
