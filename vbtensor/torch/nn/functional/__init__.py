"""`torch.nn.functional`."""

from typing import TYPE_CHECKING

from ..._core.missing import missing_in
from ._activation import *
from ._attention import *
from ._linear import *
from ._loss import *
from ._normalization import *
from ._pooling import *
from ._resizing import *

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
