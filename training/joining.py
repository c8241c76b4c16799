"""Along which axis the results of several batches can be joined."""

from collections.abc import Sequence

Shape = tuple[int, ...]


def fit_along(shapes: Sequence[Shape], axis: int) -> bool:
    """Whether they differ in no other axis."""
    others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
    return len(others) == 1 and axis < len(shapes[0])


def axes_of_length(shapes: Sequence[Shape], lengths: Sequence[int]) -> list[int]:
    """The axes along which they fit, and have these lengths."""
    fitting = (axis for axis in range(len(shapes[0])) if fit_along(shapes, axis))
    return [axis for axis in fitting if [shape[axis] for shape in shapes] == list(lengths)]
