"""sciBASIC's compute contract: its protocols, two kernels that meet them, and the choice between kernels."""

from .base import TensorComputeBase
from .protocols import TensorCompute, TensorComputeF

__all__ = ["TensorCompute", "TensorComputeF", "TensorComputeBase"]
