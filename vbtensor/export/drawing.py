"""ONNX nodes for one size of the inputs. Transposes and broadcasts are put off until a node needs them.

ONNX's convolutions have the channels first. Their results stay so through the ops that do not mind.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
BODY = "{"  # begins the nodes of a loop's body. Its outputs are the body's inputs


class Node(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    source: str  # the op, the module and the user's line


class Value(NamedTuple):
    """Axis i of the tensor `name` is axis `order[i]` of the value. Along `spread` it has length 1."""

    name: str
    shape: Shape
    dtype: Any
    order: Shape
    spread: frozenset[int] = frozenset()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def transposed(self, axes: Sequence[int]) -> "Value":
        place = list(axes).index
        shape = tuple(self.shape[axis] for axis in axes)
        return Value(
            self.name, shape, self.dtype, tuple(map(place, self.order)), frozenset(map(place, self.spread))
        )

    def swapped(self, a: int, b: int) -> "Value":
        return self.transposed([{a: b, b: a}.get(axis, axis) for axis in range(self.ndim)])

    def compact(self) -> "Value":
        shape = tuple(1 if axis in self.spread else size for axis, size in enumerate(self.shape))
        return self._replace(shape=shape, spread=frozenset())

    def broadcast(self, shape: Shape) -> "Value":
        """To a shape of the same rank."""
        grown = {axis for axis in range(self.ndim) if shape[axis] != self.shape[axis]}
        return self._replace(shape=tuple(shape), spread=self.spread | grown)


def channels_first(ndim: int) -> Shape:
    return 0, ndim - 1, *range(1, ndim - 1)


class Drawing:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.weights: set[str] = set()  # the constants that are named as in `state_dict`
        self.types: dict[str, tuple[Shape, Any]] = {}  # as stored
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.source = "an output"
        self._turned: dict[str, Shape] = {}  # a constant is stored in the order that its first user wants
        self._count = itertools.count()

    def new(
        self, shape: Iterable[int], dtype: Any, order: Shape | None = None, name: str | None = None
    ) -> Value:
        shape, name = tuple(shape), name or f"%new_{next(self._count)}"
        order = tuple(range(len(shape))) if order is None else order
        self.types[name] = tuple(int(shape[axis]) for axis in order), np.dtype(dtype)
        return Value(name, shape, np.dtype(dtype), order)

    def needed(self) -> list[Node]:
        """The nodes that lead to an output."""
        wanted, kept, loops = set(self.outputs), [], list[bool]()
        for node in reversed(self.nodes):
            is_needed = loops.pop() if node.op == BODY else not wanted.isdisjoint(node.outputs)
            loops += [is_needed] * (node.op == "Scan")
            if is_needed:
                kept.append(node)
                wanted.update(node.inputs, node.attributes.get("results", ()))
        return kept[::-1]

    def tidy(self) -> None:
        """Keep what is needed, and count its names out, so that drawings with like nodes are equal."""
        names = {name: name for name in ("", *self.weights)}

        def renamed(old: Iterable[str]) -> tuple[str, ...]:
            return tuple(names.setdefault(name, f"%{len(names) - len(self.weights)}") for name in old)

        nodes, self.nodes, self.inputs = self.needed(), [], list(renamed(self.inputs))
        for op, inputs, outputs, attributes, source in nodes:
            results = {"results": renamed(attributes["results"])} if op == "Scan" else {}
            self.nodes.append(Node(op, renamed(inputs), renamed(outputs), attributes | results, source))
        self.outputs = list(renamed(self.outputs))
        tables: Any = self.constants, self.types, self._turned
        self.constants, self.types, self._turned = (
            {names[name]: x for name, x in table.items() if name in names} for table in tables
        )

    def constant(self, array: Any, dtype: Any = None, name: str | None = None) -> Value:
        array = np.asarray(array) if dtype is None else np.asarray(array).astype(dtype)
        value = self.new(array.shape, array.dtype, name=name)
        self.constants[value.name] = array
        self.weights |= {name} if name else set()
        return value

    def given(self, array: Any, name: str | None = None) -> Value:
        """A constant of the model's. A filling is drawn alike, whether NumPy made it or an op."""
        array = np.asarray(array)
        if name or not array.size or not array.ndim or (array != array.flat[0]).any():
            return self.constant(array, name=name)
        return self.unsqueeze(self.constant(array.flat[0]), range(array.ndim)).broadcast(array.shape)

    def integers(self, values: Any) -> Value:
        return self.constant(values if np.isscalar(values) else list(values), np.int64)

    def number(self, x: Value) -> Any:
        """Its one value, if that is fixed in the model's code. Otherwise None."""
        is_literal = x.name in self.constants and x.name not in self.weights and not x.ndim
        return self.constants[x.name].item() if is_literal else None

    def stored(self, name: str) -> Array:
        array = self.constants[name]
        return array.transpose(self._turned[name]) if self._turned.get(name) else array

    def held(self, x: Value | None, order: Sequence[int] | None = None) -> str:
        """The name of a tensor that has all of x, with its axes in this order: by default their own."""
        if x is None:
            return ""
        order = tuple(range(x.ndim)) if order is None else tuple(order)
        name, axes = x.name, tuple(map(x.order.index, order))
        if name in self.constants:
            axes = tuple(map(self._turned.setdefault(name, axes).index, axes))
        if axes != tuple(range(x.ndim)):
            shape = x.compact().shape
            moved = [place for place, axis in zip(axes, order, strict=True) if shape[axis] != 1]
            if moved == sorted(moved) and 0 not in shape:
                sizes = self.integers(shape[axis] for axis in order)
                name = self.add("Reshape", [name, sizes], shape, x.dtype, order, allowzero=0).name
            else:
                name = self.add("Transpose", [name], shape, x.dtype, order, perm=list(axes)).name
        if x.spread:
            sizes = self.integers(x.shape[axis] if axis in x.spread else 1 for axis in order)
            name = self.add("Expand", [name, sizes], x.shape, x.dtype, order).name
        return name

    def add_several(self, op: str, inputs: Sequence[Any], outputs: Sequence[Value], **attributes: Any) -> Any:
        """Inputs are names, or values that are wanted in their own order."""
        names = tuple(x if isinstance(x, str) else self.held(x) for x in inputs)
        while names and not names[-1]:  # ONNX Runtime would take it for a bias that it cannot fold into
            names = names[:-1]
        self.nodes.append(Node(op, names, tuple(y.name for y in outputs), attributes, self.source))
        return outputs

    def add(
        self,
        op: str,
        inputs: Sequence[Any],
        shape: Iterable[int],
        dtype: Any,
        order: Shape | None = None,
        **attributes: Any,
    ) -> Value:
        (y,) = self.add_several(op, inputs, [self.new(shape, dtype, order)], **attributes)
        return y  # type: ignore[no-any-return]

    def in_order(
        self, op: str, x: Value, others: Sequence[Any], shape: Iterable[int], **attributes: Any
    ) -> Value:
        """A node that takes x as it lies, and keeps its rank."""
        return self.add(op, [self.held(x, x.order), *others], shape, x.dtype, x.order, **attributes)

    def leading_order(self, values: Sequence[Value]) -> Shape:
        """That of the fullest, in which the others should follow."""

        def fullness(x: Value) -> Any:
            is_turned = x.order != tuple(range(x.ndim))
            return x.ndim, x.name not in self.constants, sum(n != 1 for n in x.compact().shape), is_turned

        return max(values, key=fullness).order

    def each(self, op: str, *operands: Any, dtype: Any = None, **attributes: Any) -> Value:
        """An elementwise node. Python's numbers, and the result, have the dtype of the last value."""
        last = [x for x in operands if isinstance(x, Value)][-1]
        values = [x if isinstance(x, Value) else self.constant(x, last.dtype) for x in operands]
        shape = np.broadcast_shapes(*(x.shape for x in values))
        values = [x.compact() for x in values]
        order, names = self.leading_order(values), []
        for x in values:
            if not x.ndim or (x.ndim < len(shape) and order == tuple(range(len(shape)))):
                names.append(self.held(x))
            else:
                names.append(self.held(self.unsqueeze(x, range(len(shape) - x.ndim)), order))
        least = np.broadcast_shapes(*(x.shape for x in values))
        return self.add(
            op, names, least, last.dtype if dtype is None else dtype, order, **attributes
        ).broadcast(shape)

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype == (dtype := np.dtype(dtype)):
            return x
        if self.number(x) is not None:
            with np.errstate(all="ignore"):
                return self.constant(self.constants[x.name], dtype)
        return self.each("Cast", x, dtype=dtype, to=np_dtype_to_tensor_dtype(dtype))

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        if isinstance(no, Value) and no.dtype == bool:  # for which ONNX Runtime has no `Where`
            return self.each(
                "Or", self.each("And", condition, yes), self.each("And", self.each("Not", condition), no)
            )
        return self.each("Where", condition, yes, no)

    def unsqueeze(self, x: Value, axes: Iterable[int]) -> Value:
        """A new axis is stored after the one that it follows, and so stays behind the channels."""
        if not (axes := sorted(axes)):
            return x
        kept = [axis for axis in range(x.ndim + len(axes)) if axis not in axes]
        order, shape, least = [kept[axis] for axis in x.order], list(x.shape), list(x.compact().shape)
        for axis in axes:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
            shape.insert(axis, 1)
            least.insert(axis, 1)
        if self.number(x) is not None:
            return self.constant(self.constants[x.name].reshape(shape))
        inputs = [self.held(x.compact(), x.order), self.integers(sorted(map(order.index, axes)))]
        return self.add("Unsqueeze", inputs, least, x.dtype, tuple(order)).broadcast(tuple(shape))

    def without(self, op: str, x: Value, axes: Sequence[int], **attributes: Any) -> Value:
        """A node that takes these axes away."""
        if not axes:
            return x
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        order = tuple(kept.index(axis) for axis in x.order if axis in kept)
        inputs = [self.held(x, x.order), self.integers(sorted(map(x.order.index, axes)))]
        return self.add(op, inputs, (x.shape[axis] for axis in kept), x.dtype, order, **attributes)

    def reduce(self, op: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
        if not keepdims or not axes:
            return self.without(op, x, axes, keepdims=0)
        shape = (1 if axis in axes else size for axis, size in enumerate(x.shape))
        return self.in_order(op, x, [self.integers(map(x.order.index, axes))], shape)

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        if (axes := _added_ones(x.shape, shape)) is not None:
            return self.unsqueeze(x, axes)
        if (axes := _added_ones(shape, x.shape)) is not None:
            return self.without("Squeeze", x, axes)
        return self.add("Reshape", [x, self.integers(shape)], shape, x.dtype, allowzero=int(0 in shape))

    def slice(self, x: Value, ranges: dict[int, range]) -> Value:
        """Each range runs forwards."""
        if not (ranges := {axis: part for axis, part in ranges.items() if part != range(x.shape[axis])}):
            return x
        starts, steps = ([getattr(part, end) for part in ranges.values()] for end in ("start", "step"))
        ends = [part.stop for part in ranges.values()]
        shape = (len(ranges.get(axis, range(size))) for axis, size in enumerate(x.shape))
        return self.in_order(
            "Slice", x, [*map(self.integers, (starts, ends, map(x.order.index, ranges), steps))], shape
        )

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        order, shape = self.leading_order(parts), list(parts[0].shape)
        shape[axis] = sum(x.shape[axis] for x in parts)
        names = [self.held(x, order) for x in parts]
        return (
            parts[0]
            if len(parts) == 1
            else self.add("Concat", names, shape, parts[0].dtype, order, axis=order.index(axis))
        )

    def iota(self, shape: Shape, axis: int) -> Value:
        """The index along an axis, as int64."""
        row = self.add("Range", [*map(self.integers, (0, shape[axis], 1))], [shape[axis]], np.int64)
        return self.unsqueeze(row, set(range(len(shape))) - {axis}).broadcast(shape)


def _added_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of length 1 that make one shape of the other, if that is all that they differ in."""
    rest, axes = list(short), []
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            del rest[0]
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes
