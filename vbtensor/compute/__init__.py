"""sciBASIC's compute contract: its protocols, two kernels that meet them, and the choice between kernels."""

from .base import TensorComputeBase
from .jax_compute import JaxCompute
from .protocols import TensorCompute, TensorComputeF
from .selection import get_kernel, set_kernel, use_kernel

__all__ = [
    "TensorCompute",
    "TensorComputeF",
    "JaxCompute",
    "TensorComputeBase",
    "get_kernel",
    "set_kernel",
    "use_kernel",
]
