"""PyTorch's interface on vbtensor's engine. This is an independent implementation, and needs no PyTorch.

A program gives what PyTorch gives, or raises `NotImplementedError` naming what is missing. Run one unchanged
with `python -m vbtensor.torch train.py`, or write `import vbtensor.torch as torch`.
"""

from typing import TYPE_CHECKING

from . import autograd as autograd, fft as fft, linalg as linalg, nn as nn, special as special
from ._compile import compile as compile
from ._core import dtypes as _dtypes
from ._core.devices import (
    device as device,
    get_default_device as get_default_device,
    set_default_device as set_default_device,
)
from ._core.dtypes import (
    bfloat16 as bfloat16,
    can_cast as can_cast,
    complex64 as complex64,
    complex128 as complex128,
    dtype as dtype,
    finfo as finfo,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    get_default_dtype as get_default_dtype,
    iinfo as iinfo,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    promote_types as promote_types,
    set_default_dtype as set_default_dtype,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from ._core.missing import missing_in as _missing_in
from ._core.printing import set_printoptions as set_printoptions
from ._core.strides import (
    Size as Size,
    Tag as _Tag,
    channels_last as channels_last,
    channels_last_3d as channels_last_3d,
    contiguous_format as contiguous_format,
    preserve_format as preserve_format,
    sparse_coo as sparse_coo,
    sparse_csr as sparse_csr,
    strided as strided,
)
from ._matrices import *
from ._names import *
from ._ops.casting import *
from ._ops.compare import *
from ._ops.creation import *
from ._ops.gathering import *
from ._ops.indexing import *
from ._ops.joining import *
from ._ops.pointwise import *
from ._ops.products import *
from ._ops.random import *
from ._ops.reductions import *
from ._ops.sorting import *
from ._ops.views import *
from ._runner import stand_in_for_torch as stand_in_for_torch
from ._settings import *
from ._signals import *
from ._tensor import Tensor as Tensor
from .amp import (
    autocast as autocast,
    get_autocast_dtype as get_autocast_dtype,
    is_autocast_enabled as is_autocast_enabled,
)
from .autograd.grad_mode import (
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    is_anomaly_enabled as is_anomaly_enabled,
    is_grad_enabled as is_grad_enabled,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)
from .func import vmap as vmap
from .serialization import load as load, save as save
from .version import __version__ as __version__

if TYPE_CHECKING:  # these load when they are first used
    from . import (
        accelerator as accelerator,
        backends as backends,
        cuda as cuda,
        distributions as distributions,
        func as func,
        optim as optim,
        utils as utils,
    )
else:
    __getattr__ = _missing_in(__name__)

layout = memory_format = _Tag
half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
short, int, long, bool = int16, int32, int64, _dtypes.bool_
