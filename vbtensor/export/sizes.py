"""Which axes may vary, and the sizes at which a model is drawn to learn how it depends on them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .drawing import Array, Drawing
from .tracing import Subject
from .translation import drawn
from .varying import Frozen, first_difference

Sizes = dict[str, int]
_ENOUGH, _FAR = 3, 1031  # sizes of each axis; and one more, beyond most of the thresholds in models' code
_PRIMES = 3, 7, 5, 2, 11, 4, 13, 6


class Axes:
    """`names` has for each array of the example a dict from axis to name."""

    def __init__(self, subject: Subject, dynamic: Mapping[int, Mapping[int, str]] | None) -> None:
        self._subject, arrays = subject, subject.arrays
        self.names: list[dict[int, str]] = [{} for _ in arrays]
        for argument, axes in ({} if dynamic is None else _checked(dynamic, subject.owners)).items():
            for i in (i for i, owner in enumerate(subject.owners) if owner == argument):
                if not all(type(axis) is int and -arrays[i].ndim <= axis < arrays[i].ndim for axis in axes):
                    raise ValueError(
                        f"export_onnx: dynamic names the axes {list(axes)} of a shape {arrays[i].shape}."
                    )
                self.names[i] = {axis % arrays[i].ndim: str(name) for axis, name in axes.items()}
        if dynamic is None:
            self._name_first_axes()
        self.example: Sizes = {}
        for x, axes in zip(arrays, self.names, strict=True):
            for axis, name in axes.items():
                if self.example.setdefault(name, x.shape[axis]) != x.shape[axis] or not x.shape[axis]:
                    raise ValueError(
                        f"export_onnx: the axes named {name!r} must have one length in the example, and not "
                        "0."
                    )

    def _name_first_axes(self) -> None:
        """Those that are equally long share a name, unless the model takes them with different lengths."""
        arrays = self._subject.arrays
        keys = [x.shape[:1] for x in arrays]
        if len(set(keys)) < len(keys):
            try:
                self._subject.trace([(2 + i, *x.shape[1:]) if x.ndim else () for i, x in enumerate(arrays)])
                keys = [key and (*key, i) for i, key in enumerate(keys)]
            except Exception:  # any other cause shows when it is drawn
                pass
        order = list(dict.fromkeys(filter(None, keys)))
        self.names = [{0: f"batch_{order.index(key)}".removesuffix("_0")} if key else {} for key in keys]

    def shapes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        pairs = zip(self._subject.arrays, self.names, strict=True)
        return [tuple(sizes[axes[i]] if i in axes else n for i, n in enumerate(x.shape)) for x, axes in pairs]

    def arrays(self, sizes: Sizes) -> list[Array]:
        """The example, cut short or repeated."""
        pairs = zip(self._subject.arrays, self.shapes(sizes), strict=True)
        return [
            np.array(x[np.ix_(*(np.arange(n) % max(old, 1) for n, old in zip(shape, x.shape, strict=True)))])
            for x, shape in pairs
        ]

    def _candidates(self) -> Iterator[Sizes]:
        """None is under 2, at which broadcasting would hide an axis. A model may take only multiples of
        something, or nothing longer than its example."""
        for turn in range(12):
            sizes = {}
            for i, (name, n) in enumerate(self.example.items()):
                k, prime = (turn + i) % 3, _PRIMES[(turn + 3 * i) % len(_PRIMES)]
                near = [n + 1 + 2 * i, n + 4 + 3 * i, n + 11 + i][turn % 3]
                size = [near, n * (2 + k), n - 1 - 3 * k - i, n * (k + 1) // 4][turn // 3]
                sizes[name] = size if size >= 2 else prime
            yield sizes

    def drawings(self) -> tuple[list[tuple[Sizes, Drawing]], list[Sizes]]:
        """Those that have the same nodes, and the sizes at which the nodes are others."""
        if not self.example:
            return [({}, drawn(self._subject.trace(self.shapes({}))))], []
        groups: list[list[tuple[Sizes, Drawing]]] = []
        causes = []
        for sizes in self._candidates():
            try:
                trace = self._subject.trace(self.shapes(sizes))
            except (
                Exception
            ) as error:  # the example has been traced, so it is the size that the model refuses
                causes.append(f"at {sizes} the model raises {error!r:.300}")
                continue
            d = drawn(trace)
            if (
                group := next((each for each in groups if not first_difference(each[0][1], d)), None)
            ) is None:
                groups.append(group := [])
            group.append((sizes, d))
            if all(len({each[name] for each, _ in group}) >= _ENOUGH for name in sizes):
                return group + self._far(*group[0]), [each[0][0] for each in groups if each is not group]
        if len(groups) > 1:
            causes.insert(0, _parting(*groups[0][0], *groups[1][0]))
        raise Frozen(causes[0])

    def _far(self, near: Sizes, like: Drawing) -> list[tuple[Sizes, Drawing]]:
        found = []
        for name, n in self.example.items():
            for size in max(_FAR, 2 * n + 1), n * (_FAR // n + 5):
                try:
                    trace = self._subject.trace(self.shapes(sizes := near | {name: size}))
                except Exception:
                    continue
                found.append((sizes, d := drawn(trace)))
                if first_difference(like, d):
                    raise Frozen(_parting(near, like, sizes, d))
                break
        return found


def _parting(first: Sizes, a: Drawing, second: Sizes, b: Drawing) -> str:
    return (
        f"the model runs other ops at {first} than at {second}, from {first_difference(a, b)} on. Python's "
        "loops and branches are frozen; write them with vb.scan and vb.where"
    )


def _checked(dynamic: Any, owners: list[int]) -> Any:
    if not isinstance(dynamic, Mapping) or not all(isinstance(axes, Mapping) for axes in dynamic.values()):
        raise TypeError(
            f'export_onnx: dynamic is {dynamic!r:.100}. Write it as {{0: {{0: "batch", 1: "length"}}}}.'
        )
    if unknown := [argument for argument in dynamic if argument not in owners]:
        raise ValueError(
            f"export_onnx: dynamic names argument {unknown[0]!r}, and those with tensors are "
            f"{sorted(set(owners))}."
        )
    return dynamic
