"""One graph from drawings that have the same nodes at several sizes.

A constant that differs between them is worked out in the graph from the sizes of its tensors.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .drawing import BODY, Array, Drawing, Node, Value

Series = tuple[int, ...]  # one number for each drawing
_MOST_APART = 32  # the numbers of a constant that are each worked out by themselves


class Frozen(ValueError):
    """The graph would hold only at the sizes that it was traced at."""


def first_difference(a: Drawing, b: Drawing) -> str | None:
    """The op at which they part."""
    for one, other in itertools.zip_longest(a.nodes, b.nodes):
        if one is None or other is None or one[:4] != other[:4]:
            return (one or other).source
    return None


class Graph:
    """`d` is the first drawing, with other nodes. `sizes` gives each series a tensor's axis that has it."""

    def __init__(self, drawings: Sequence[Drawing]) -> None:
        self._drawings, self.d = drawings, drawings[0]
        d, nodes = self.d, self.d.nodes
        d.nodes = []
        self._sizes: list[dict[Series, tuple[str, int]]] = [{}]  # for the graph, and each loop that is open
        self._note(d.inputs)
        self._given = dict(self._sizes[0])
        for node in nodes:
            d.source = node.source
            inputs = [
                self._varied(node, i) if name in d.constants else name for i, name in enumerate(node.inputs)
            ]
            d.nodes.append(node._replace(inputs=tuple(inputs)))
            if node.op == "Scan":
                self._sizes.pop()
            self._sizes += [{}] if node.op == BODY else []
            self._note(node.outputs)

    def shape_of(self, name: str) -> list[Series]:
        return list(zip(*(d.types[name][0] for d in self._drawings), strict=True))

    def _note(self, names: Sequence[str]) -> None:
        for name in names:
            self._sizes[-1] |= {
                each: (name, axis) for axis, each in enumerate(self.shape_of(name)) if len(set(each)) > 1
            }

    def _varied(self, node: Node, place: int) -> str:
        d, name = self.d, node.inputs[place]
        if name in d.weights:
            return name
        arrays = [each.stored(name) for each in self._drawings]
        if all(x.shape == arrays[0].shape and x.tobytes() == arrays[0].tobytes() for x in arrays[1:]):
            return name
        if node.op == "Reshape" and place == 1 and not node.attributes["allowzero"]:
            before, after = self.shape_of(node.inputs[0]), zip(*(x.tolist() for x in arrays), strict=True)
            sizes = [
                each[0] if len(set(each)) == 1 else 0 if [each] == before[i : i + 1] else -1
                for i, each in enumerate(after)
            ]
            if sizes.count(-1) < 2:
                return d.integers(sizes).name
        if len({x.shape for x in arrays}) == 1 and arrays[0].size <= _MOST_APART:
            parts = [
                self._number(each, arrays[0].dtype)
                for each in np.reshape(arrays, (len(arrays), -1)).T.tolist()
            ]
            return d.held(d.reshape(d.concat(parts, 0), arrays[0].shape))
        return self._pattern(arrays)

    def _pattern(self, arrays: list[Array]) -> str:
        """For a filling, a range, or a triangle of two values."""
        d, dtype, shape = self.d, arrays[0].dtype, list(zip(*(x.shape for x in arrays), strict=True))
        if not all(x.size for x in arrays):
            raise self._frozen(shape)
        sizes = [self._size(each) for each in shape]

        def index(axis: int) -> Value:
            row = d.add("Range", [d.integers(0), d.reshape(sizes[axis], ()), d.integers(1)], [2], np.int64)
            return d.unsqueeze(row, set(range(len(shape))) - {axis})

        y = self._number([x.flat[0].item() for x in arrays], dtype)
        if all((x == x.flat[0]).all() for x in arrays):
            pass
        elif dtype.kind != "b" and None not in (steps := [_steps_of(x) for x in arrays]):
            for axis, each in enumerate(zip(*steps, strict=True)):
                if any(each):
                    y = d.each("Add", y, d.each("Mul", d.cast(index(axis), dtype), self._number(each, dtype)))
        elif None not in (offsets := [_diagonal_of(x) for x in arrays]):
            above = d.each(
                "Greater",
                d.each("Sub", index(len(shape) - 1), index(len(shape) - 2)),
                self._size(tuple(x or 0 for x in offsets)),
                dtype=bool,
            )
            y = d.where(
                above,
                *(
                    self._number([x[..., i, j].flat[0].item() for x in arrays], dtype)
                    for i, j in ((0, -1), (-1, 0))
                ),
            )
        else:
            raise self._frozen([x.shape for x in arrays], "an array of the shapes")
        return d.add("Expand", [y, d.concat(sizes, 0)], arrays[0].shape, dtype).name

    def _number(self, values: Sequence[Any], dtype: Any) -> Value:
        """One of shape (1,), which may be a power of a size, as in 1 / sqrt(n)."""
        d = self.d
        if len(set(values)) == 1:
            return d.constant(values[:1], dtype)
        if dtype.kind in "iu" or all(float(x).is_integer() for x in values):
            return d.cast(self._size(tuple(map(int, values))), dtype)
        for power in (
            (-1, 2, -2) if dtype.itemsize >= 4 and min(values) > 0 and np.isfinite(values).all() else ()
        ):
            if np.allclose(sizes := np.round(np.power(values, power)), np.power(values, power), 1e-6, 0):
                return d.each("Pow", d.cast(self._size(tuple(map(int, sizes))), dtype), 1 / power)
        raise self._frozen(values)

    def _size(self, series: Series) -> Value:
        """As a multiple of a product of sizes plus a number, or else as a size divided and rounded down."""
        d, wanted = self.d, np.array(series, object)
        if len(set(series)) == 1:
            return d.integers(series[:1])
        known = {each: place for scope in self._sizes for each, place in scope.items()} | self._given

        def size(each: Series) -> Value:
            name, axis = known[each]
            return d.add("Shape", [name], [1], np.int64, start=axis, end=axis + 1)

        for terms in [[series]] if series in known else self._products(list(known)):
            product = math.prod(np.array(each, object) for each in terms)
            rise, run = max(series) - min(series), int(np.ptp(product))
            for times in (rise // run, -rise // run) if run and not rise % run else ():
                if len(rest := set(wanted - times * product)) == 1:
                    y = size(terms[0])
                    for each in terms[1:]:
                        y = d.each("Mul", y, size(each))
                    y = y if times == 1 else d.each("Mul", y, times)
                    return y if rest == {0} else d.each("Add", y, rest.pop())
        for (a, b), sign in itertools.product(itertools.permutations(known, 2), (1, -1)):
            if (np.array(a) + sign * np.array(b) == wanted).all():
                return d.each("Add" if sign == 1 else "Sub", size(a), size(b))
        for each, divisor in itertools.product(reversed(known), range(2, 65)):
            fitting = [i for i in range(divisor) if ((np.array(each) + i) // divisor == wanted).all()]
            if len(fitting) == 1 or (fitting and (wanted * divisor == each).all()):
                return d.each("Div", d.each("Add", size(each), fitting[0]), divisor)
        raise self._frozen(series)

    def _products(self, known: list[Series]) -> Iterator[Sequence[Series]]:
        """Those of the arguments' sizes come first."""
        for sizes, counts in (
            (list(self._given), (1, 2, 3)),
            (known[::-1], (1, 2)),
            (known[:-9:-1] + list(self._given), (3,)),
        ):
            for count in counts:
                yield from itertools.combinations_with_replacement(sizes, count)

    def _frozen(self, values: Any, what: str = "the numbers") -> Frozen:
        return Frozen(
            f"{self.d.source} is given {what} {list(values)!r:.200} at the sizes that were tried, and they "
            "follow from those in no simple way. Compute them with tensors, as from vb.arange(n)"
        )


def _steps_of(x: Array) -> list[Any] | None:
    """By how much it grows along each axis, if that is all there is to it."""
    if not np.isfinite(x).all():
        return None
    wide: Any = x.astype(np.int64 if x.dtype.kind in "iu" else np.float64)
    steps = [np.diff(wide, axis=axis).flat[0].item() if size > 1 else 0 for axis, size in enumerate(x.shape)]
    line: Any = wide.flat[0] + sum(
        step * index for step, index in zip(steps, np.ix_(*map(range, x.shape)), strict=True)
    )
    return steps if (abs(line - wide) <= (x.dtype.kind == "f") * 1e-6 * abs(wide).max()).all() else None


def _diagonal_of(x: Array) -> int | None:
    """The diagonal above which its matrices have one value, if they have another everywhere else."""
    if x.ndim < 2:
        return None
    above, below = x[..., 0, -1].flat[0], x[..., -1, 0].flat[0]
    offsets = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    last = int(offsets[x.reshape(-1, *offsets.shape)[0] == below].max(initial=-len(offsets)))
    return last if (x == np.where(offsets > last, above, below)).all() else None
