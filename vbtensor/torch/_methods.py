"""The ops as methods and operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.variable import Variable
from . import _matrices
from ._core import dtypes
from ._core.calls import in_place
from ._core.state import State
from ._ops import (
    casting,
    compare,
    creation,
    gathering,
    indexing,
    joining,
    pointwise,
    products,
    random,
    reductions,
    sorting,
    views,
)

if TYPE_CHECKING:
    from ._tensor import Tensor

_OPERANDS = State, float, int, complex, np.ndarray, np.generic, Variable


def _operator(
    function: Callable[[Any, Any], Tensor], reflected: bool = False
) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            return NotImplemented  # type: ignore[no-any-return]
        return function(other, self) if reflected else function(self, other)

    return method


def _polygamma(input: Tensor, n: int) -> Tensor:
    return pointwise.polygamma(n, input)


class Methods(State):
    __slots__ = ()

    abs = pointwise.abs
    absolute = pointwise.absolute
    acos = pointwise.acos
    acosh = pointwise.acosh
    add = pointwise.add
    addbmm = products.addbmm
    addcdiv = pointwise.addcdiv
    addcmul = pointwise.addcmul
    addmm = products.addmm
    addmv = products.addmv
    addr = products.addr
    adjoint = views.adjoint
    all = reductions.all
    allclose = compare.allclose
    amax = reductions.amax
    amin = reductions.amin
    aminmax = reductions.aminmax
    angle = pointwise.angle
    any = reductions.any
    arccos = pointwise.arccos
    arccosh = pointwise.arccosh
    arcsin = pointwise.arcsin
    arcsinh = pointwise.arcsinh
    arctan = pointwise.arctan
    arctan2 = pointwise.arctan2
    arctanh = pointwise.arctanh
    argmax = reductions.argmax
    argmin = reductions.argmin
    argsort = sorting.argsort
    argwhere = gathering.argwhere
    as_strided = views.as_strided
    asin = pointwise.asin
    asinh = pointwise.asinh
    atan = pointwise.atan
    atan2 = pointwise.atan2
    atanh = pointwise.atanh
    baddbmm = products.baddbmm
    bernoulli = random.bernoulli
    bincount = gathering.bincount
    bitwise_and = pointwise.bitwise_and
    bitwise_left_shift = pointwise.bitwise_left_shift
    bitwise_not = pointwise.bitwise_not
    bitwise_or = pointwise.bitwise_or
    bitwise_right_shift = pointwise.bitwise_right_shift
    bitwise_xor = pointwise.bitwise_xor
    bmm = products.bmm
    broadcast_to = views.broadcast_to
    ceil = pointwise.ceil
    cholesky = _matrices.cholesky
    cholesky_solve = _matrices.cholesky_solve
    chunk = views.chunk
    clamp = pointwise.clamp
    clamp_max = pointwise.clamp_max
    clamp_min = pointwise.clamp_min
    clip = pointwise.clip
    clone = joining.clone
    conj = views.conj
    conj_physical = pointwise.conj_physical
    contiguous = casting._contiguous
    copysign = pointwise.copysign
    corrcoef = reductions.corrcoef
    cos = pointwise.cos
    cosh = pointwise.cosh
    count_nonzero = reductions.count_nonzero
    cov = reductions.cov
    cross = products.cross
    cummax = sorting.cummax
    cummin = sorting.cummin
    cumprod = reductions.cumprod
    cumsum = reductions.cumsum
    deg2rad = pointwise.deg2rad
    det = _matrices.det
    detach = views.detach
    diag = joining.diag
    diag_embed = joining.diag_embed
    diagflat = joining.diagflat
    diagonal = views.diagonal
    diagonal_scatter = gathering.diagonal_scatter
    diff = joining.diff
    digamma = pointwise.digamma
    dist = reductions.dist
    div = pointwise.div
    divide = pointwise.divide
    dot = products.dot
    dsplit = views.dsplit
    eq = compare.eq
    equal = compare.equal
    erf = pointwise.erf
    erfc = pointwise.erfc
    erfinv = pointwise.erfinv
    exp = pointwise.exp
    exp2 = pointwise.exp2
    expand = views.broadcast_to
    expm1 = pointwise.expm1
    fill_ = casting.fill_
    fix = pointwise.fix
    flatten = views.flatten
    flip = joining.flip
    fliplr = joining.fliplr
    flipud = joining.flipud
    float_power = pointwise.float_power
    floor = pointwise.floor
    floor_divide = pointwise.floor_divide
    fmax = pointwise.fmax
    fmin = pointwise.fmin
    fmod = pointwise.fmod
    frac = pointwise.frac
    gather = gathering.gather
    gcd = pointwise.gcd
    ge = compare.ge
    ger = products.ger
    greater = compare.greater
    greater_equal = compare.greater_equal
    gt = compare.gt
    heaviside = pointwise.heaviside
    histc = sorting.histc
    hsplit = views.hsplit
    hypot = pointwise.hypot
    i0 = pointwise.i0
    igamma = pointwise.igamma
    igammac = pointwise.igammac
    index_add = gathering.index_add
    index_copy = gathering.index_copy
    index_fill = gathering.index_fill
    index_put = indexing.index_put
    index_reduce = gathering.index_reduce
    index_select = gathering.index_select
    inner = products.inner
    inverse = _matrices.inverse
    is_contiguous = casting._is_contiguous
    isclose = compare.isclose
    isfinite = compare.isfinite
    isinf = compare.isinf
    isnan = compare.isnan
    isneginf = compare.isneginf
    isposinf = compare.isposinf
    isreal = compare.isreal
    kron = products.kron
    kthvalue = sorting.kthvalue
    lcm = pointwise.lcm
    ldexp = pointwise.ldexp
    le = compare.le
    lerp = pointwise.lerp
    less = compare.less
    less_equal = compare.less_equal
    lgamma = pointwise.lgamma
    log = pointwise.log
    log10 = pointwise.log10
    log1p = pointwise.log1p
    log2 = pointwise.log2
    log_softmax = reductions.log_softmax
    logaddexp = pointwise.logaddexp
    logaddexp2 = pointwise.logaddexp2
    logcumsumexp = reductions.logcumsumexp
    logdet = _matrices.logdet
    logical_and = compare.logical_and
    logical_not = compare.logical_not
    logical_or = compare.logical_or
    logical_xor = compare.logical_xor
    logit = pointwise.logit
    logsumexp = reductions.logsumexp
    lt = compare.lt
    masked_fill = compare.masked_fill
    masked_scatter = gathering.masked_scatter
    masked_select = gathering.masked_select
    matmul = products.matmul
    matrix_exp = _matrices.matrix_exp
    matrix_power = _matrices.matrix_power
    max = reductions.max
    maximum = pointwise.maximum
    mean = reductions.mean
    median = sorting.median
    min = reductions.min
    minimum = pointwise.minimum
    mm = products.mm
    mode = sorting.mode
    moveaxis = views.moveaxis
    movedim = views.movedim
    msort = sorting.msort
    mul = pointwise.mul
    multinomial = random.multinomial
    multiply = pointwise.multiply
    mv = products.mv
    mvlgamma = pointwise.mvlgamma
    nan_to_num = pointwise.nan_to_num
    nanmean = reductions.nanmean
    nanmedian = sorting.nanmedian
    nansum = reductions.nansum
    narrow = views.narrow
    narrow_copy = views.narrow_copy
    ne = compare.ne
    neg = pointwise.neg
    negative = pointwise.negative
    new_empty = creation._new_empty
    new_full = creation._new_full
    new_ones = creation._new_ones
    new_tensor = creation._new_tensor
    new_zeros = creation._new_zeros
    nextafter = pointwise.nextafter
    nonzero = gathering.nonzero
    norm = reductions.norm
    not_equal = compare.not_equal
    outer = products.outer
    permute = views.permute
    pinverse = _matrices.pinverse
    polygamma = _polygamma
    positive = pointwise.positive
    pow = pointwise.pow
    prod = reductions.prod
    put = gathering.put
    qr = _matrices.qr
    quantile = sorting.quantile
    rad2deg = pointwise.rad2deg
    ravel = views.ravel
    reciprocal = pointwise.reciprocal
    relu = pointwise.relu
    remainder = pointwise.remainder
    renorm = reductions.renorm
    repeat = joining._repeat
    repeat_interleave = joining.repeat_interleave
    reshape = views.reshape
    resolve_conj = views.resolve_conj
    resolve_neg = views.resolve_neg
    roll = joining.roll
    rot90 = joining.rot90
    round = pointwise.round
    rsqrt = pointwise.rsqrt
    scatter = gathering.scatter
    scatter_add = gathering.scatter_add
    scatter_reduce = gathering.scatter_reduce
    select = views.select
    select_scatter = gathering.select_scatter
    sgn = pointwise.sgn
    sigmoid = pointwise.sigmoid
    sign = pointwise.sign
    signbit = compare.signbit
    sin = pointwise.sin
    sinc = pointwise.sinc
    sinh = pointwise.sinh
    slice_scatter = gathering.slice_scatter
    slogdet = _matrices.slogdet
    softmax = reductions.softmax
    sort = sorting.sort
    split = views.split
    split_with_sizes = views.split_with_sizes
    sqrt = pointwise.sqrt
    square = pointwise.square
    squeeze = views.squeeze
    std = reductions.std
    sub = pointwise.sub
    subtract = pointwise.subtract
    sum = reductions.sum
    sum_to_size = reductions._sum_to_size
    svd = _matrices.svd
    swapaxes = views.swapaxes
    swapdims = views.swapdims
    t = views.t
    take = gathering.take
    take_along_dim = gathering.take_along_dim
    tan = pointwise.tan
    tanh = pointwise.tanh
    tensor_split = views.tensor_split
    tile = joining.tile
    to = casting._to
    topk = sorting.topk
    trace = reductions.trace
    transpose = views.transpose
    tril = joining.tril
    triu = joining.triu
    true_divide = pointwise.true_divide
    trunc = pointwise.trunc
    unbind = views.unbind
    unflatten = views.unflatten
    unfold = views._unfold
    unique = sorting.unique
    unique_consecutive = sorting.unique_consecutive
    unsqueeze = views.unsqueeze
    var = reductions.var
    vdot = products.vdot
    view = views._view
    vsplit = views.vsplit
    xlogy = pointwise.xlogy
    zero_ = casting.zero_

    abs_ = in_place(pointwise.abs)
    absolute_ = in_place(pointwise.absolute)
    acos_ = in_place(pointwise.acos)
    acosh_ = in_place(pointwise.acosh)
    add_ = in_place(pointwise.add)
    addbmm_ = in_place(products.addbmm)
    addcdiv_ = in_place(pointwise.addcdiv)
    addcmul_ = in_place(pointwise.addcmul)
    addmm_ = in_place(products.addmm)
    addmv_ = in_place(products.addmv)
    addr_ = in_place(products.addr)
    arccos_ = in_place(pointwise.arccos)
    arccosh_ = in_place(pointwise.arccosh)
    arcsin_ = in_place(pointwise.arcsin)
    arcsinh_ = in_place(pointwise.arcsinh)
    arctan2_ = in_place(pointwise.arctan2)
    arctan_ = in_place(pointwise.arctan)
    arctanh_ = in_place(pointwise.arctanh)
    asin_ = in_place(pointwise.asin)
    asinh_ = in_place(pointwise.asinh)
    atan2_ = in_place(pointwise.atan2)
    atan_ = in_place(pointwise.atan)
    atanh_ = in_place(pointwise.atanh)
    baddbmm_ = in_place(products.baddbmm)
    bernoulli_ = random._bernoulli_
    bitwise_and_ = in_place(pointwise.bitwise_and)
    bitwise_left_shift_ = in_place(pointwise.bitwise_left_shift)
    bitwise_not_ = in_place(pointwise.bitwise_not)
    bitwise_or_ = in_place(pointwise.bitwise_or)
    bitwise_right_shift_ = in_place(pointwise.bitwise_right_shift)
    bitwise_xor_ = in_place(pointwise.bitwise_xor)
    cauchy_ = random._cauchy_
    ceil_ = in_place(pointwise.ceil)
    clamp_ = in_place(pointwise.clamp)
    clamp_max_ = in_place(pointwise.clamp_max)
    clamp_min_ = in_place(pointwise.clamp_min)
    clip_ = in_place(pointwise.clip)
    conj_physical_ = in_place(pointwise.conj_physical)
    copy_ = casting._copy_
    copysign_ = in_place(pointwise.copysign)
    cos_ = in_place(pointwise.cos)
    cosh_ = in_place(pointwise.cosh)
    cumprod_ = in_place(reductions.cumprod)
    cumsum_ = in_place(reductions.cumsum)
    deg2rad_ = in_place(pointwise.deg2rad)
    digamma_ = in_place(pointwise.digamma)
    div_ = in_place(pointwise.div)
    divide_ = in_place(pointwise.divide)
    eq_ = in_place(compare.eq)
    erf_ = in_place(pointwise.erf)
    erfc_ = in_place(pointwise.erfc)
    erfinv_ = in_place(pointwise.erfinv)
    exp2_ = in_place(pointwise.exp2)
    exp_ = in_place(pointwise.exp)
    expm1_ = in_place(pointwise.expm1)
    exponential_ = random._exponential_
    fill_diagonal_ = casting._fill_diagonal_
    fix_ = in_place(pointwise.fix)
    float_power_ = in_place(pointwise.float_power)
    floor_ = in_place(pointwise.floor)
    floor_divide_ = in_place(pointwise.floor_divide)
    fmod_ = in_place(pointwise.fmod)
    frac_ = in_place(pointwise.frac)
    gcd_ = in_place(pointwise.gcd)
    ge_ = in_place(compare.ge)
    geometric_ = random._geometric_
    greater_ = in_place(compare.greater)
    greater_equal_ = in_place(compare.greater_equal)
    gt_ = in_place(compare.gt)
    heaviside_ = in_place(pointwise.heaviside)
    hypot_ = in_place(pointwise.hypot)
    i0_ = in_place(pointwise.i0)
    igamma_ = in_place(pointwise.igamma)
    igammac_ = in_place(pointwise.igammac)
    index_add_ = in_place(gathering.index_add)
    index_copy_ = in_place(gathering.index_copy)
    index_fill_ = in_place(gathering.index_fill)
    index_put_ = in_place(indexing.index_put)
    index_reduce_ = in_place(gathering.index_reduce)
    lcm_ = in_place(pointwise.lcm)
    ldexp_ = in_place(pointwise.ldexp)
    le_ = in_place(compare.le)
    lerp_ = in_place(pointwise.lerp)
    less_ = in_place(compare.less)
    less_equal_ = in_place(compare.less_equal)
    lgamma_ = in_place(pointwise.lgamma)
    log10_ = in_place(pointwise.log10)
    log1p_ = in_place(pointwise.log1p)
    log2_ = in_place(pointwise.log2)
    log_ = in_place(pointwise.log)
    log_normal_ = random._log_normal_
    logical_and_ = in_place(compare.logical_and)
    logical_not_ = in_place(compare.logical_not)
    logical_or_ = in_place(compare.logical_or)
    logical_xor_ = in_place(compare.logical_xor)
    logit_ = in_place(pointwise.logit)
    lt_ = in_place(compare.lt)
    masked_fill_ = in_place(compare.masked_fill)
    masked_scatter_ = in_place(gathering.masked_scatter)
    mul_ = in_place(pointwise.mul)
    multiply_ = in_place(pointwise.multiply)
    mvlgamma_ = in_place(pointwise.mvlgamma)
    nan_to_num_ = in_place(pointwise.nan_to_num)
    ne_ = in_place(compare.ne)
    neg_ = in_place(pointwise.neg)
    negative_ = in_place(pointwise.negative)
    nextafter_ = in_place(pointwise.nextafter)
    normal_ = random._normal_
    not_equal_ = in_place(compare.not_equal)
    polygamma_ = in_place(_polygamma)
    pow_ = in_place(pointwise.pow)
    put_ = in_place(gathering.put)
    rad2deg_ = in_place(pointwise.rad2deg)
    random_ = random._random_
    reciprocal_ = in_place(pointwise.reciprocal)
    relu_ = in_place(pointwise.relu)
    remainder_ = in_place(pointwise.remainder)
    renorm_ = in_place(reductions.renorm)
    resize_ = casting._resize_
    round_ = in_place(pointwise.round)
    rsqrt_ = in_place(pointwise.rsqrt)
    scatter_ = in_place(gathering.scatter)
    scatter_add_ = in_place(gathering.scatter_add)
    scatter_reduce_ = in_place(gathering.scatter_reduce)
    sgn_ = in_place(pointwise.sgn)
    sigmoid_ = in_place(pointwise.sigmoid)
    sign_ = in_place(pointwise.sign)
    sin_ = in_place(pointwise.sin)
    sinc_ = in_place(pointwise.sinc)
    sinh_ = in_place(pointwise.sinh)
    sqrt_ = in_place(pointwise.sqrt)
    square_ = in_place(pointwise.square)
    squeeze_ = casting._reshaping(views.squeeze)
    sub_ = in_place(pointwise.sub)
    subtract_ = in_place(pointwise.subtract)
    swapaxes_ = casting._reshaping(views.swapaxes)
    swapdims_ = casting._reshaping(views.swapdims)
    t_ = casting._reshaping(views.t)
    tan_ = in_place(pointwise.tan)
    tanh_ = in_place(pointwise.tanh)
    transpose_ = casting._reshaping(views.transpose)
    tril_ = in_place(joining.tril)
    triu_ = in_place(joining.triu)
    true_divide_ = in_place(pointwise.true_divide)
    trunc_ = in_place(pointwise.trunc)
    uniform_ = random._uniform_
    unsqueeze_ = casting._reshaping(views.unsqueeze)
    xlogy_ = in_place(pointwise.xlogy)

    __add__ = _operator(pointwise.add)
    __radd__ = _operator(pointwise.add, reflected=True)
    __iadd__ = in_place(pointwise.add)
    __sub__ = _operator(pointwise.sub)
    __rsub__ = _operator(pointwise.sub, reflected=True)
    __isub__ = in_place(pointwise.sub)
    __mul__ = _operator(pointwise.mul)
    __rmul__ = _operator(pointwise.mul, reflected=True)
    __imul__ = in_place(pointwise.mul)
    __truediv__ = _operator(pointwise.true_divide)
    __rtruediv__ = _operator(pointwise.true_divide, reflected=True)
    __itruediv__ = in_place(pointwise.true_divide)
    __floordiv__ = _operator(pointwise.floor_divide)
    __rfloordiv__ = _operator(pointwise.floor_divide, reflected=True)
    __ifloordiv__ = in_place(pointwise.floor_divide)
    __mod__ = _operator(pointwise.remainder)
    __rmod__ = _operator(pointwise.remainder, reflected=True)
    __imod__ = in_place(pointwise.remainder)
    __pow__ = _operator(pointwise.pow)
    __rpow__ = _operator(pointwise.pow, reflected=True)
    __ipow__ = in_place(pointwise.pow)
    __and__ = _operator(pointwise.bitwise_and)
    __rand__ = _operator(pointwise.bitwise_and, reflected=True)
    __iand__ = in_place(pointwise.bitwise_and)
    __or__ = _operator(pointwise.bitwise_or)
    __ror__ = _operator(pointwise.bitwise_or, reflected=True)
    __ior__ = in_place(pointwise.bitwise_or)
    __xor__ = _operator(pointwise.bitwise_xor)
    __rxor__ = _operator(pointwise.bitwise_xor, reflected=True)
    __ixor__ = in_place(pointwise.bitwise_xor)
    __lshift__ = _operator(pointwise.bitwise_left_shift)
    __rlshift__ = _operator(pointwise.bitwise_left_shift, reflected=True)
    __ilshift__ = in_place(pointwise.bitwise_left_shift)
    __rshift__ = _operator(pointwise.bitwise_right_shift)
    __rrshift__ = _operator(pointwise.bitwise_right_shift, reflected=True)
    __irshift__ = in_place(pointwise.bitwise_right_shift)
    __rdiv__ = __rtruediv__
    __matmul__ = products.matmul
    __rmatmul__ = _operator(products.matmul, reflected=True)
    __lt__ = _operator(compare.lt)
    __le__ = _operator(compare.le)
    __gt__ = _operator(compare.gt)
    __ge__ = _operator(compare.ge)
    __eq__ = _operator(compare.eq)  # type: ignore[assignment]
    __ne__ = _operator(compare.ne)  # type: ignore[assignment]
    __neg__ = pointwise.neg
    __pos__ = pointwise.positive
    __abs__ = pointwise.abs
    __invert__ = pointwise.bitwise_not
    __getitem__ = indexing._get
    __setitem__ = indexing._set
    __hash__ = object.__hash__

    bfloat16 = casting._cast_to(dtypes.bfloat16)
    byte = casting._cast_to(dtypes.uint8)
    cdouble = casting._cast_to(dtypes.complex128)
    cfloat = casting._cast_to(dtypes.complex64)
    char = casting._cast_to(dtypes.int8)
    double = casting._cast_to(dtypes.float64)
    half = casting._cast_to(dtypes.float16)
    long = casting._cast_to(dtypes.int64)
    short = casting._cast_to(dtypes.int16)
    bool = casting._cast_to(dtypes.bool_)
    float = casting._cast_to(dtypes.float32)
    int = casting._cast_to(dtypes.int32)
