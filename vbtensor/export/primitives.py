"""JAX's own steps as ONNX nodes, for the ops that have no rule of their own and for `vb.op`."""

import string
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from . import indexing
from .drawing import Drawing, Value

# fmt: off
_ALIKE = {
    "neg": "Neg", "mul": "Mul", "add_any": "Add", "logistic": "Sigmoid",
    **{name: name.capitalize() for name in (
        "abs", "sign", "floor", "ceil", "exp", "log", "sqrt", "erf", "sin", "cos", "tan", "asin", "acos",
        "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "add", "sub", "div", "pow",
    )},
}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}
_SCATTERS = {"": "none", "_add": "add", "_mul": "mul", "_min": "min", "_max": "max"}
# fmt: on


def _each(op: str, d: Drawing, *operands: Value, **_: Any) -> Value:
    return d.each(op, *operands, dtype=operands[0].dtype)


def _as_numbers(d: Drawing, x: Value) -> Value:
    return d.cast(x, np.int32) if x.dtype == bool else x


def _compare(op: str, d: Drawing, *operands: Value) -> Value:
    return d.each(op, *(_as_numbers(d, x) for x in operands), dtype=bool)


def _logic(op: str, d: Drawing, *operands: Value) -> Value:
    return d.each(op if operands[0].dtype == bool else f"Bitwise{op}", *operands)


def _extreme(op: str, d: Drawing, *operands: Value) -> Value:
    return d.each(op, *(_as_numbers(d, x) for x in operands))


def _reduce(op: str, d: Drawing, x: Value, *, axes: Any, **_: Any) -> Value:
    return d.reduce(f"Reduce{op}", _as_numbers(d, x), axes)


def _best(op: str, d: Drawing, x: Value, *, axes: Any, **_: Any) -> Value:
    shape = (1 if axis in axes else size for axis, size in enumerate(x.shape))
    place = d.add(
        op, [d.held(x := _as_numbers(d, x), x.order)], shape, np.int64, x.order, axis=x.order.index(axes[0])
    )
    return d.without("Squeeze", place, axes)


def _select(d: Drawing, which: Value, *cases: Value) -> Value:
    y = cases[0]
    for i, case in enumerate(cases[1:], 1):
        y = d.where(which if which.dtype == bool else d.each("Equal", which, i, dtype=bool), case, y)
    return y


def _round(d: Drawing, x: Value, *, rounding_method: Any) -> Value:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return d.each("Round", x)
    return d.each("Mul", d.each("Sign", x), d.each("Floor", d.each("Add", d.each("Abs", x), 0.5)))


def _log1p(d: Drawing, x: Value, **_: Any) -> Value:
    """Near 0, where 1 + x loses digits, by its series."""
    series = d.each("Mul", x, d.each("Add", 1, d.each("Mul", x, d.each("Sub", d.each("Div", x, 3), 0.5))))
    return d.where(_is_small(d, x), series, d.each("Log", d.each("Add", x, 1)))


def _expm1(d: Drawing, x: Value, **_: Any) -> Value:
    series = d.each("Mul", x, d.each("Add", 1, d.each("Mul", x, d.each("Add", d.each("Div", x, 6), 0.5))))
    return d.where(_is_small(d, x), series, d.each("Sub", d.each("Exp", x), 1))


def _angle(d: Drawing, y: Value, x: Value) -> Value:
    is_left, is_below = (d.each("Less", each, 0, dtype=bool) for each in (x, y))
    turn = d.where(is_left, d.where(is_below, d.constant(-np.pi, x.dtype), np.pi), 0)
    slope = d.where(d.each("Equal", y, 0, dtype=bool), y, d.each("Div", y, x))
    return d.each("Add", d.each("Atan", slope), turn)


def _is_small(d: Drawing, x: Value) -> Value:
    return d.each("Less", d.each("Abs", x), 1e-4 if x.dtype == np.float64 else 1e-2, dtype=bool)


def _is_finite(d: Drawing, x: Value) -> Value:
    return d.each("Less", d.each("Abs", x), np.inf, dtype=bool)


def _broadcast(d: Drawing, x: Value, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Value:
    return d.unsqueeze(x, set(range(len(shape))) - set(broadcast_dimensions)).broadcast(shape)


def _reshape(d: Drawing, x: Value, *, new_sizes: Any, dimensions: Any, **_: Any) -> Value:
    return d.reshape(x if dimensions is None else x.transposed(dimensions), new_sizes)


def _slice(d: Drawing, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    return d.slice(x, dict(enumerate(map(range, start_indices, limit_indices, strides or [1] * x.ndim))))


def _reverse(d: Drawing, x: Value, *, dimensions: Any) -> Value:
    back, first = ([end] * len(dimensions) for end in (-1, -(2**63)))
    bounds = map(d.integers, (back, first, map(x.order.index, dimensions), back))
    return d.in_order("Slice", x, [*bounds], x.shape) if dimensions else x


def _split(d: Drawing, x: Value, *, sizes: Any, axis: int) -> Any:
    parts = [d.new((*x.shape[:axis], int(size), *x.shape[axis + 1 :]), x.dtype, x.order) for size in sizes]
    return d.add_several("Split", [d.held(x, x.order), d.integers(sizes)], parts, axis=x.order.index(axis))


def pad(d: Drawing, x: Value, filling: Value | None, widths: Any, mode: str = "constant") -> Value:
    margins = d.integers(widths[axis][end] for end in (0, 1) for axis in x.order)
    shape = (size + before + after for size, (before, after) in zip(x.shape, widths, strict=True))
    return d.in_order("Pad", x, [margins, filling], shape, mode=mode) if x.ndim else x


def _pad(d: Drawing, x: Value, filling: Value, *, padding_config: Any) -> Value:
    for axis, (_, _, gap) in enumerate(padding_config):
        if gap:
            cells, before, size = d.unsqueeze(x, [axis + 1]), x.shape[:axis], x.shape[axis] * (gap + 1)
            cells = pad(d, cells, filling, [(0, gap * (i == axis + 1)) for i in range(cells.ndim)])
            x = d.slice(d.reshape(cells, (*before, size, *x.shape[axis + 1 :])), {axis: range(size - gap)})
    return pad(d, x, filling, [each[:2] for each in padding_config])


def _tile(d: Drawing, x: Value, *, reps: Any) -> Value:
    shape = (size * count for size, count in zip(x.shape, reps, strict=True))
    return d.in_order("Tile", x, [d.integers(reps[axis] for axis in x.order)], shape)


def _product(
    d: Drawing, a: Value, b: Value, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> Value:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    a, b = (d.cast(x, preferred_element_type or np.result_type(a.dtype, b.dtype)) for x in (a, b))
    free_a = [axis for axis in range(a.ndim) if axis not in (*summed_a, *batch_a)]
    free_b = [axis for axis in range(b.ndim) if axis not in (*summed_b, *batch_b)]
    shape = *(a.shape[axis] for axis in (*batch_a, *free_a)), *(b.shape[axis] for axis in free_b)
    if len(summed_a) == len(free_b) == 1 and (len(free_a) == 1 or not batch_a):
        pair = a.transposed([*batch_a, *free_a, *summed_a]), b.transposed([*batch_b, *summed_b, *free_b])
        return d.add("MatMul", pair, shape, a.dtype)
    left, right = (
        list(string.ascii_lowercase[: a.ndim]),
        list(string.ascii_lowercase[a.ndim : a.ndim + b.ndim]),
    )
    for i, j in zip((*summed_a, *batch_a), (*summed_b, *batch_b), strict=True):
        right[j] = left[i]
    result = [*(left[axis] for axis in (*batch_a, *free_a)), *(right[axis] for axis in free_b)]
    return d.add(
        "Einsum", [a, b], shape, a.dtype, equation="{},{}->{}".format(*map("".join, (left, right, result)))
    )


def _cumsum(d: Drawing, x: Value, *, axis: int, reverse: bool) -> Value:
    return d.in_order("CumSum", x, [d.integers(x.order.index(axis))], x.shape, reverse=int(reverse))


def _top(d: Drawing, x: Value, *, k: int, axis: int = -1, largest: bool = True, **_: Any) -> Any:
    shape = list(x.shape)
    shape[axis] = k
    results = d.new(shape, x.dtype), d.new(shape, np.int64)
    return d.add_several("TopK", [x, d.integers([k])], results, axis=axis, largest=int(largest))


def _sort(d: Drawing, *operands: Value, dimension: int, num_keys: int, **_: Any) -> list[Value]:
    if num_keys != 1:
        raise NotImplementedError("a sort by several keys")
    keys = _as_numbers(d, operands[0])
    _, order = _top(d, keys, k=keys.shape[dimension], axis=dimension, largest=False)
    return [d.add("GatherElements", [x, order], x.shape, x.dtype, axis=dimension) for x in operands]


def _power(d: Drawing, x: Value, *, y: int) -> Value:
    return d.each("Mul", x, x) if y == 2 else d.each("Pow", x, y)


def _default_platform(d: Drawing, *, platforms: Any, **_: Any) -> Value:
    return d.constant(platforms.index(None) if None in platforms else len(platforms), np.int32)


# Each result is cast afterwards to the dtype that JAX gives it.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: partial(_each, op) for name, op in _ALIKE.items()},
    **{name: partial(_compare, op) for name, op in _COMPARISONS.items()},
    **{name: partial(_logic, name.capitalize()) for name in ("and", "or", "xor", "not")},
    **{name: partial(_extreme, name.capitalize()) for name in ("max", "min")},
    **{f"reduce_{name}": partial(_reduce, op) for name, op in _REDUCTIONS.items()},
    **{f"arg{name}": partial(_best, f"Arg{name.capitalize()}") for name in ("max", "min")},
    **{f"scatter{name}": partial(indexing.scatter, how) for name, how in _SCATTERS.items()},
    **dict.fromkeys(
        ("convert_element_type", "stop_gradient", "copy", "optimization_barrier"), lambda d, *x, **_: list(x)
    ),
    "ne": lambda d, a, b: d.each("Not", _compare("Equal", d, a, b)),
    "rem": lambda d, a, b: d.each("Mod", a, b, fmod=1),
    "square": partial(_power, y=2),
    "integer_pow": _power,
    "rsqrt": lambda d, x, **_: d.each("Reciprocal", d.each("Sqrt", x)),
    "exp2": lambda d, x, **_: d.each("Pow", 2, x),
    "erfc": lambda d, x: d.each("Sub", 1, d.each("Erf", x)),
    "atan2": _angle,
    "log1p": _log1p,
    "expm1": _expm1,
    "is_finite": _is_finite,
    "round": _round,
    "clamp": lambda d, low, x, high: d.each("Min", d.each("Max", x, low), high),
    "select_n": _select,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda d, x, *, dimensions: d.without("Squeeze", x, dimensions),
    "transpose": lambda d, x, *, permutation: x.transposed(permutation),
    "concatenate": lambda d, *parts, dimension: d.concat(parts, dimension),
    "stack": lambda d, *parts, axis: d.concat([d.unsqueeze(x, [axis]) for x in parts], axis),
    "unstack": lambda d, x, *, axis: [
        d.without("Squeeze", y, [axis]) for y in _split(d, x, sizes=[1] * x.shape[axis], axis=axis)
    ],
    "iota": lambda d, *, shape, dimension, **_: d.iota(shape, dimension),
    "slice": _slice,
    "rev": _reverse,
    "split": _split,
    "pad": _pad,
    "tile": _tile,
    "dot_general": _product,
    "cumsum": _cumsum,
    "top_k": _top,
    "sort": _sort,
    "gather": indexing.gather,
    "dynamic_slice": indexing.window,
    "dynamic_update_slice": indexing.update_window,
    "platform_index": _default_platform,
}
