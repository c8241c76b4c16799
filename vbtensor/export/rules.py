"""Ops that are nodes of their own in ONNX. A rule takes the kernel's arguments, and its first result's type.

Any other op, or one whose rule gives None, is drawn from its formula: the kernel's, or a simpler twin's.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..kernels import (
    activations,
    attention,
    conv,
    elementwise,
    embedding,
    indexing,
    linalg,
    norm,
    pool,
    recurrent,
    reductions,
    resample,
    shapes,
    statistics,
)
from ..kernels.conv import ranks
from ..kernels.precision import at_least_float32
from ..kernels.windows import span
from .drawing import Drawing, Value, channels_first
from .primitives import pad

Optional = Value | None


def _linear(
    d: Drawing, y: Any, x: Value, weight: Value, bias: Optional = None, *, transposed: bool = False
) -> Optional:
    if not jnp.issubdtype(y.dtype, jnp.floating):
        return None
    pair = (d.cast(each, y.dtype) for each in (x, weight.transposed([1, 0]) if transposed else weight))
    product = d.add("MatMul", [*pair], y.shape, y.dtype)
    return product if bias is None else d.each("Add", product, d.cast(bias, y.dtype))


def _on_images(d: Drawing, op: str, y: Any, x: Value, *others: Any, **attributes: Any) -> Value:
    order = channels_first(x.ndim)
    return d.add(op, [d.held(d.cast(x, y.dtype), order), *others], y.shape, y.dtype, order, **attributes)


def _windows(size: Any, stride: Any, padding: Any) -> dict[str, Any]:
    margins = [pair[end] for end in (0, 1) for pair in padding]
    return {"kernel_shape": list(size), "strides": list(stride), "pads": margins}


def _conv(
    d: Drawing, y: Any, x: Value, filters: Value, bias: Optional, *, geometry: Any, shape: Any = None
) -> Value:
    """With a `shape` it is transposed."""
    (*size, inputs, outputs), rank, groups = filters.shape, x.ndim - 2, geometry.groups
    settings = _windows(size, geometry.stride, geometry.padding) | {
        "dilations": list(geometry.dilation),
        "group": groups,
    }
    if shape is None:
        return _on_images(
            d, "Conv", y, x, filters.transposed([rank + 1, rank, *range(rank)]), bias, **settings
        )
    if groups > 1:
        grouped = d.reshape(filters, (*size, inputs, groups, outputs // groups))
        filters = d.reshape(grouped.swapped(rank, rank + 1), (*size, groups * inputs, outputs // groups))
    extra = [
        shape[i + 1]
        + sum(geometry.padding[i])
        - (x.shape[i + 1] - 1) * geometry.stride[i]
        - span(size[i], geometry.dilation[i])
        for i in range(rank)
    ]
    filters = filters.transposed([rank, rank + 1, *range(rank)])
    return _on_images(d, "ConvTranspose", y, x, filters, bias, output_padding=extra, **settings)


def _batch_norm(
    d: Drawing,
    y: Any,
    x: Value,
    mean: Value,
    variance: Value,
    weight: Optional,
    bias: Optional,
    *,
    eps: float,
) -> Value:
    weight, bias = _affine(d, y, mean.shape, weight, bias)
    return _on_images(
        d,
        "BatchNormalization",
        y,
        x,
        weight,
        bias,
        *(d.cast(v, y.dtype) for v in (mean, variance)),
        epsilon=eps,
    )


def _affine(d: Drawing, y: Any, shape: Any, *given: Optional) -> list[Value]:
    """The weight and the bias, which may be left out."""
    return [
        d.constant(np.full(shape, 1 - i), y.dtype) if x is None else d.cast(x, y.dtype)
        for i, x in enumerate(given)
    ]


def _layer_norm(
    d: Drawing, y: Any, x: Value, weight: Optional, bias: Optional, *, rank: int, eps: float
) -> Value:
    affine = _affine(d, y, x.shape[-rank:], weight, bias)
    return d.add(
        "LayerNormalization", [d.cast(x, y.dtype), *affine], y.shape, y.dtype, axis=-rank, epsilon=eps
    )


def _rms_norm(d: Drawing, y: Any, x: Value, weight: Optional, *, rank: int, eps: float | None) -> Value:
    x = d.cast(x, jnp.promote_types(x.dtype, jnp.float32))
    square = d.reduce("ReduceMean", d.each("Pow", x, 2), range(x.ndim - rank, x.ndim), True)
    x = d.each("Div", x, d.each("Sqrt", d.each("Add", square, np.finfo(y.dtype).eps if eps is None else eps)))
    return x if weight is None else d.each("Mul", x, d.cast(weight, x.dtype))


def _group_norm(
    d: Drawing, y: Any, x: Value, weight: Optional, bias: Optional, *, groups: int, eps: float
) -> Value:
    first = x.transposed(order := channels_first(x.ndim))
    rows = d.reshape(first, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    rows = d.add(
        "InstanceNormalization",
        [rows, *_affine(d, x, [groups], None, None)],
        rows.shape,
        x.dtype,
        epsilon=eps,
    )
    x = d.reshape(rows, first.shape).transposed(np.argsort(order).tolist())
    x = x if weight is None else d.each("Mul", x, d.cast(weight, x.dtype))
    return x if bias is None else d.each("Add", x, d.cast(bias, x.dtype))


def _softmax(d: Drawing, y: Any, x: Value, *, axis: int, log: bool = False, bare: bool = False) -> Value:
    """Unless it is `bare`, a row that is all -inf has the probabilities 0."""
    x, axis = d.cast(x, y.dtype), axis % x.ndim
    result = d.in_order("LogSoftmax" if log else "Softmax", x, [], x.shape, axis=x.order.index(axis))
    if bare:
        return result
    is_masked = d.each("Equal", d.reduce("ReduceMax", x, [axis], True), -np.inf, dtype=bool)
    return d.where(is_masked, -np.inf if log else 0, result)


def _attention(
    d: Drawing, y: Any, q: Value, k: Value, v: Value, mask: Optional, *, causal: bool, scale: float
) -> Value:
    shape = *np.broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2]
    scores = d.add("MatMul", [q, k.swapped(k.ndim - 2, k.ndim - 1)], shape, q.dtype)
    scores, zero = d.each("Mul", scores, scale), d.constant(0, q.dtype)
    added = mask and (d.where(mask, zero, -np.inf) if mask.dtype == bool else d.cast(mask, q.dtype))
    if causal:
        is_seen = d.each("LessOrEqual", d.iota(shape[-2:], 1), d.iota(shape[-2:], 0), dtype=bool)
        added = d.where(is_seen, added or zero, -np.inf)
    scores = scores if added is None else d.each("Add", scores, added)
    mixed = d.add("MatMul", [d.add("Softmax", [scores], scores.shape, q.dtype, axis=-1), v], y.shape, y.dtype)
    if mask is None or added is None:
        return mixed
    peak = d.reduce("ReduceMax", added.compact(), [added.ndim - 1] if added.ndim else [], True)
    return d.where(d.each("Equal", peak, -np.inf, dtype=bool), 0, mixed)  # for a query that sees no key


_CELLS: dict[Any, tuple[str, list[int], dict[str, Any]]] = {  # with where ONNX's gates are among ours
    recurrent.lstm_gates: ("LSTM", [0, 3, 1, 2], {}),
    recurrent.gru_gates: ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    recurrent.tanh_gates: ("RNN", [0], {"activations": ["Tanh"]}),
    recurrent.relu_gates: ("RNN", [0], {"activations": ["Relu"]}),
}


def _recur(d: Drawing, y: Any, x: Value, lengths: Optional, *rest: Any, gates: Any, reverse: bool) -> Any:
    (op, places, settings), (length, batch, width) = _CELLS[gates], y.shape
    rows = d.integers(np.arange(len(places) * width).reshape(-1, width)[places].ravel())

    def reordered(weight: Optional) -> Value:
        weight = weight or d.constant(np.zeros(rows.shape), x.dtype)
        weight = weight.transposed(range(weight.ndim)[::-1])
        return d.unsqueeze(d.add("Gather", [weight, rows], weight.shape, weight.dtype, axis=0), [0])

    *weights, first, second = map(reordered, rest[:4])
    state = [d.unsqueeze(d.cast(part, x.dtype), [0]) for part in rest[4:]]
    inputs = [x, *weights, d.concat([first, second], 1), lengths and d.cast(lengths, np.int32), *state]
    hidden, *last = results = [
        d.new((length, 1, batch, width), x.dtype),
        *(d.new(s.shape, x.dtype) for s in state),
    ]
    d.add_several(
        op, inputs, results, hidden_size=width, direction="reverse" if reverse else "forward", **settings
    )
    return [d.without("Squeeze", hidden, [1]), *(d.without("Squeeze", part, [0]) for part in last)]


def _resize(d: Drawing, y: Any, x: Value, *, axes: Any) -> Optional:
    _, _, mode, _, corners, antialias = axes[0]
    if mode == "area" and all(each.new == 1 for each in axes):
        return d.reduce("ReduceMean", x, range(1, x.ndim - 1), True)
    if mode == "area" and not any(each.old % each.new for each in axes):
        size = [each.old // each.new for each in axes]
        return _on_images(d, "AveragePool", y, x, kernel_shape=size, strides=size)
    if mode not in ("nearest", "linear") or antialias:
        return None
    places = "asymmetric" if mode == "nearest" else "align_corners" if corners else "half_pixel"
    settings = {"mode": mode, "coordinate_transformation_mode": places, "nearest_mode": "floor"}
    if corners or all(math.isclose(each.step, each.old / each.new) for each in axes):
        sizes = d.integers(y.shape[axis] for axis in channels_first(x.ndim))
        return _on_images(d, "Resize", y, x, None, None, sizes, **settings)
    return _on_images(
        d, "Resize", y, x, None, d.constant([1, 1, *(1 / each.step for each in axes)], "f"), **settings
    )


def _activation(op: str, *names: str, **attributes: Any) -> Callable[..., Optional]:
    """`names` are the attributes that its further operands become."""

    def rule(d: Drawing, y: Any, x: Value, *operands: Value) -> Optional:
        numbers = [d.number(each) for each in operands]
        if None in numbers or not jnp.issubdtype(x.dtype, jnp.floating):
            return None
        if not names:
            return d.each(op, x, *numbers, **attributes)
        return d.each(op, x, **dict(zip(names, map(float, numbers), strict=True)))

    return rule


def _getitem(d: Drawing, y: Any, x: Value, *operands: Value, selection: Any) -> Optional:
    """With plain slices."""
    starts = [d.number(each) for each in operands]
    if (
        None in starts
        or indexing.ARRAY in selection.pattern
        or any(type(i) is tuple and i[0] not in (1, None) for i in selection.pattern)
    ):
        return None
    ends = zip(selection.moving, starts, strict=True)
    return d.reshape(d.slice(x, {axis: range(i, i + selection.sizes[axis]) for axis, i in ends}), y.shape)


def _mean(d: Drawing, y: Any, x: Value, *, axis: Any, keepdims: bool) -> Value:
    return d.reduce("ReduceMean", d.cast(x, jnp.promote_types(y.dtype, jnp.float32)), axis, keepdims)


def _gather_rows(d: Drawing, y: Any, table: Value, ids: Value, *, padding: Any) -> Value:
    return d.add("Gather", [table, ids if ids.dtype == np.int32 else d.cast(ids, np.int64)], y.shape, y.dtype)


RULES: dict[Any, Callable[..., Any]] = {
    linalg.linear: _linear,
    linalg.matmul: _linear,
    **dict.fromkeys((ranks.conv1d, conv.conv2d, ranks.conv3d), _conv),
    **dict.fromkeys((ranks.conv_transpose1d, conv.conv_transpose2d, ranks.conv_transpose3d), _conv),
    pool.max_pool2d: lambda d, y, x, *, window: _on_images(d, "MaxPool", y, x, **_windows(*window)),
    pool.avg_pool2d: lambda d, y, x, *, window: _on_images(
        d, "AveragePool", y, x, count_include_pad=1, **_windows(*window)
    ),
    resample.resize: _resize,
    norm.batch_norm: _batch_norm,
    norm.layer_norm: _layer_norm,
    norm.rms_norm: _rms_norm,
    norm.group_norm: _group_norm,
    attention.attention: _attention,
    recurrent.recur: _recur,
    embedding.embedding: _gather_rows,
    indexing.getitem: _getitem,
    reductions.softmax: _softmax,
    reductions.log_softmax: partial(_softmax, log=True),
    reductions.bare_softmax: partial(_softmax, bare=True),
    reductions.mean: _mean,
    elementwise.relu: _activation("Relu"),
    elementwise.leaky_relu: _activation("LeakyRelu", "alpha"),
    elementwise.elu: _activation("Elu", "alpha"),
    activations.hardtanh: _activation("Clip"),
    activations.hardswish: _activation("HardSwish"),
    activations.hardsigmoid: _activation("HardSigmoid", alpha=1 / 6, beta=0.5),
    elementwise.gelu: lambda d, y, x, *, approximate: d.each(
        "Gelu", d.cast(x, y.dtype), approximate="tanh" if approximate else "none"
    ),
    shapes.pad: lambda d, y, x, value, *, widths, mode: (
        pad(d, x, None, widths, mode) if mode in ("reflect", "edge", "wrap") else None
    ),
}


def _variance(x: Any, *, axis: Any, keepdims: bool, ddof: int) -> Any:
    x, count = at_least_float32(x * 1.0), jnp.asarray(math.prod(x.shape[i] for i in axis), jnp.float32)
    return jnp.square(x - x.sum(axis, keepdims=True) / count).sum(axis, keepdims=keepdims) / (count - ddof)


# The kernels guard against overflow, and shape their derivatives, with steps that a file can do without.
TWINS: dict[Any, Callable[..., Any]] = {
    elementwise.divide: jnp.true_divide,
    elementwise.maximum: jnp.maximum,
    elementwise.minimum: jnp.minimum,
    elementwise.swish: lambda x: x * jax.lax.logistic(x * 1.0 if x.dtype.kind in "iub" else x),
    reductions.sum: lambda x, **options: jnp.sum(at_least_float32(x), **options),
    reductions.prod: jnp.prod,
    reductions.cumsum: jnp.cumsum,
    reductions.max: jnp.max,
    reductions.min: jnp.min,
    reductions.var: _variance,
    reductions.std: lambda x, **options: jnp.sqrt(_variance(x, **options)),
    reductions.norm: lambda x, *, ord, **options: jnp.linalg.vector_norm(x, ord=ord, **options),
    statistics.cdist: lambda a, b, *, order: jnp.linalg.vector_norm(
        a[..., None, :] - b[..., None, :, :], axis=-1, ord=order
    ),
    shapes.flatten_by_channel: lambda x: jnp.moveaxis(x, -1, 1).reshape(x.shape[0], math.prod(x.shape[1:])),
}
