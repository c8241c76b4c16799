"""vbtensor: write it like PyTorch, run it as one XLA program.

Each name that is imported here as itself is public.
"""

import os.path as _path
from math import e as e, inf as inf, nan as nan, pi as pi

from . import (
    compute as compute,
    distributions as distributions,
    fft as fft,
    linalg as linalg,
    scibasic as scibasic,
)
from .adjacency import normalized_adjacency as normalized_adjacency
from .compiler.branches import cond as cond, while_loop as while_loop
from .compiler.control import checkpoint as checkpoint, scan as scan
from .compiler.jit import Compiled as Compiled, jit as jit
from .compiler.profiler import profile as profile
from .core.context import (
    autocast as autocast,
    detect_anomaly as detect_anomaly,
    enable_grad as enable_grad,
    is_grad_enabled as is_grad_enabled,
    no_grad as no_grad,
    op_by_op as op_by_op,
)
from .core.dispatch import TensorLike as TensorLike
from .core.dtypes import (
    bfloat16 as bfloat16,
    bool_ as _bool,
    complex64 as complex64,
    complex128 as complex128,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from .core.names import publish as _publish
from .export import export_onnx as export_onnx
from .kernels.native import use_native_kernels as use_native_kernels
from .module import KeyReport as KeyReport, Module as Module, combine as combine
from .ops.activations import (
    celu as celu,
    glu as glu,
    hardsigmoid as hardsigmoid,
    hardswish as hardswish,
    hardtanh as hardtanh,
    log_sigmoid as log_sigmoid,
    mish as mish,
    prelu as prelu,
    relu6 as relu6,
    selu as selu,
    softsign as softsign,
)
from .ops.arranging import (
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    diag as diag,
    diagonal as diagonal,
    diff as diff,
    matrix_transpose as matrix_transpose,
    meshgrid as meshgrid,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    tile as tile,
    unstack as unstack,
)
from .ops.attention import rotary as rotary, scaled_dot_product_attention as scaled_dot_product_attention
from .ops.autograd import grad as grad, op as op
from .ops.complex import (
    angle as angle,
    complex as complex,
    conj as conj,
    imag as imag,
    polar as polar,
    real as real,
)
from .ops.conv import (
    conv1d as conv1d,
    conv2d as conv2d,
    conv2d_backward_bias as conv2d_backward_bias,
    conv2d_backward_filter as conv2d_backward_filter,
    conv2d_backward_input as conv2d_backward_input,
    conv3d as conv3d,
    conv_transpose1d as conv_transpose1d,
    conv_transpose2d as conv_transpose2d,
    conv_transpose3d as conv_transpose3d,
)
from .ops.creation import (
    arange as arange,
    asarray as asarray,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    from_dlpack as from_dlpack,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    tensor as tensor,
    zeros as zeros,
    zeros_like as zeros_like,
)
from .ops.dtypes import (
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    result_type as result_type,
)
from .ops.elementwise import (
    abs as abs,
    add as add,
    ceil as ceil,
    clip as clip,
    cos as cos,
    divide as divide,
    elu as elu,
    erf as erf,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    gelu as gelu,
    heaviside as heaviside,
    isfinite as isfinite,
    isnan as isnan,
    leaky_relu as leaky_relu,
    log as log,
    log1p as log1p,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    pow as pow,
    reciprocal as reciprocal,
    relu as relu,
    remainder as remainder,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    softplus as softplus,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    swish as swish,
    tanh as tanh,
    trunc as trunc,
    where as where,
)
from .ops.gradcheck import gradcheck as gradcheck
from .ops.indexing import (
    embedding as embedding,
    masked_fill as masked_fill,
    one_hot as one_hot,
    take as take,
    take_along_axis as take_along_axis,
)
from .ops.linalg import (
    einsum as einsum,
    linear as linear,
    matmul as matmul,
    outer as outer,
    tensordot as tensordot,
    vecdot as vecdot,
)
from .ops.logic import (
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    equal as equal,
    greater as greater,
    greater_equal as greater_equal,
    isclose as isclose,
    isinf as isinf,
    less as less,
    less_equal as less_equal,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    not_equal as not_equal,
    signbit as signbit,
)
from .ops.losses import (
    binary_cross_entropy as binary_cross_entropy,
    binary_cross_entropy_with_logits as binary_cross_entropy_with_logits,
    cosine_embedding_loss as cosine_embedding_loss,
    cross_entropy as cross_entropy,
    ctc_loss as ctc_loss,
    gaussian_nll_loss as gaussian_nll_loss,
    huber_loss as huber_loss,
    kl_div as kl_div,
    l1_loss as l1_loss,
    linear_cross_entropy as linear_cross_entropy,
    mse_loss as mse_loss,
    nll_loss as nll_loss,
    smooth_l1_loss as smooth_l1_loss,
    triplet_margin_loss as triplet_margin_loss,
)
from .ops.norms import (
    batch_norm as batch_norm,
    group_norm as group_norm,
    layer_norm as layer_norm,
    rms_norm as rms_norm,
)
from .ops.patches import (
    fold as fold,
    pixel_shuffle as pixel_shuffle,
    pixel_unshuffle as pixel_unshuffle,
    unfold as unfold,
)
from .ops.placement import astype as astype, positive as positive
from .ops.pool import (
    avg_pool1d as avg_pool1d,
    avg_pool2d as avg_pool2d,
    avg_pool3d as avg_pool3d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
    max_pool2d_backward as max_pool2d_backward,
    max_pool3d as max_pool3d,
)
from .ops.random import (
    dropout as dropout,
    get_rng_state as get_rng_state,
    manual_seed as manual_seed,
    multinomial as multinomial,
    rand as rand,
    rand_like as rand_like,
    randint as randint,
    randn as randn,
    randn_like as randn_like,
    randperm as randperm,
    rng as rng,
    set_rng_state as set_rng_state,
)
from .ops.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    argsort as argsort,
    cumprod as cumprod,
    cumsum as cumsum,
    log_softmax as log_softmax,
    logsumexp as logsumexp,
    max as max,
    mean as mean,
    min as min,
    norm as norm,
    prod as prod,
    softmax as softmax,
    sort as sort,
    std as std,
    sum as sum,
    topk as topk,
    var as var,
)
from .ops.resample import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    adaptive_avg_pool2d as adaptive_avg_pool2d,
    adaptive_avg_pool3d as adaptive_avg_pool3d,
    adaptive_max_pool1d as adaptive_max_pool1d,
    adaptive_max_pool2d as adaptive_max_pool2d,
    adaptive_max_pool3d as adaptive_max_pool3d,
    affine_grid as affine_grid,
    grid_sample as grid_sample,
    interpolate as interpolate,
)
from .ops.scatter import (
    bincount as bincount,
    scatter as scatter,
    segment_max as segment_max,
    segment_mean as segment_mean,
    segment_min as segment_min,
    segment_softmax as segment_softmax,
    segment_sum as segment_sum,
)
from .ops.searching import (
    count_nonzero as count_nonzero,
    isin as isin,
    nonzero as nonzero,
    repeat as repeat,
    searchsorted as searchsorted,
    unique as unique,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from .ops.shapes import (
    broadcast_to as broadcast_to,
    concat as concat,
    expand_dims as expand_dims,
    flatten as flatten,
    flip as flip,
    pad as pad,
    reshape as reshape,
    roll as roll,
    split as split,
    squeeze as squeeze,
    stack as stack,
    swapaxes as swapaxes,
    transpose as transpose,
    tril as tril,
    triu as triu,
)
from .ops.special import (
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    copysign as copysign,
    cosh as cosh,
    digamma as digamma,
    erfc as erfc,
    erfinv as erfinv,
    hypot as hypot,
    lerp as lerp,
    lgamma as lgamma,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    nan_to_num as nan_to_num,
    nextafter as nextafter,
    sinh as sinh,
    tan as tan,
    xlogy as xlogy,
)
from .ops.statistics import (
    cdist as cdist,
    cosine_similarity as cosine_similarity,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    median as median,
    normalize as normalize,
    quantile as quantile,
)
from .ops.stencil import (
    advect_trilinear as advect_trilinear,
    apply_mask as apply_mask,
    jacobi_stencil7 as jacobi_stencil7,
    laplacian7 as laplacian7,
)
from .runtime.allocator import keep_freed_memory as keep_freed_memory
from .runtime.cache import enable_compilation_cache as enable_compilation_cache
from .sharding import shard as shard
from .sparse import SparseCsr as SparseCsr
from .tensors import Parameter as Parameter, Tensor as Tensor

__version__ = "0.1.0"
bool = _bool
newaxis = None

# In a checkout `layers` and `training` sit beside this folder; a wheel has them inside it.
if not _path.isdir(_path.join(__path__[0], "layers")):
    __path__.append(_path.dirname(__path__[0]))


_publish(
    __name__,
    packages=["compute", "scibasic", "distributions", "fft", "linalg"],
    moved={
        "vbtensor.kernels.sparse_pattern": "vbtensor.kernels.sparse.pattern",
        "vbtensor.ops.layer_norm": "vbtensor.ops.norms",
    },
)
