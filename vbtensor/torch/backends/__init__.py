"""`torch.backends`. Its switches choose among PyTorch's kernels, and change no more than rounding."""

from typing import TYPE_CHECKING

from .._core.missing import missing_in
from . import cuda as cuda, cudnn as cudnn, mps as mps

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
