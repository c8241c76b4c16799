"""Along which axis the results of several batches can be joined."""

import contextlib
from collections.abc import Sequence
from typing import Any

import vbtensor as vb
from vbtensor.extend import dry_run

from .fields import called
from .nested import each_leaf, leaves_of, tensors_in

Shape = tuple[int, ...]


def fit_along(shapes: Sequence[Shape], axis: int) -> bool:
    """Whether they differ in no other axis."""
    others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
    return len(others) == 1 and axis < len(shapes[0])


def axes_of_length(shapes: Sequence[Shape], lengths: Sequence[int]) -> list[int]:
    """The axes along which they fit, and have these lengths."""
    fitting = (axis for axis in range(len(shapes[0])) if fit_along(shapes, axis))
    return [axis for axis in fitting if [shape[axis] for shape in shapes] == list(lengths)]


def lengths_in(nest: Any) -> list[int]:
    return [x.shape[0] for x in tensors_in(nest) if x.shape]


def growing_axes(model: vb.Module, inputs: Any, rows: int) -> list[list[int]] | None:
    """For each leaf of the model's result, the axes that grow in proportion when the batch gains a row.

    Shapes alone cannot tell the batch's axis from another of that length, such as an LSTM's layers. None if
    the inputs do not have `rows` rows each, or the model takes only some batch sizes.
    """

    def axes(model: vb.Module, inputs: Any) -> list[list[int]]:
        grown = each_leaf(lambda x: vb.concat([x, x[:1]]) if getattr(x, "shape", ()) else x, inputs)
        before, after = (
            [getattr(y, "shape", ()) for y in leaves_of(called(model, x))] for x in (inputs, grown)
        )
        return [
            [i for i, n in enumerate(a) if n and fit_along([a, b], i) and b[i] * rows == n * (rows + 1)]
            for a, b in zip(before, after, strict=True)
        ]

    if set(lengths_in(inputs)) == {rows}:
        with contextlib.suppress(Exception):
            return dry_run(axes, model, inputs)  # type: ignore[no-any-return]
    return None
