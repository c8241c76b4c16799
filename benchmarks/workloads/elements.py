"""Reading and writing single elements of a sciBASIC tensor."""

import timeit

import numpy as np

from benchmarks import Figure, workload
from vbtensor import scibasic

CALLS = 20_000


def seconds(statements, shapes):
    """The best time of each statement on each shape, taken in turns so that drift hits all alike."""
    timers = []
    for shape in shapes:
        names = {"t": scibasic.Tensor(*shape), "a": np.zeros(shape), "i": shape[0] - 1, "j": shape[1] - 1}
        timers.append([timeit.Timer(each, globals=names) for each in statements])
    turns = [[[timer.timeit(CALLS) for timer in pair] for pair in timers] for _ in range(9)]
    return np.min(turns, 0) / CALLS


@workload
def elements():
    """`get_value` and `set_value` on 10 elements and on 10 million, beside indexing a NumPy array."""
    for name, statements in [
        ("get_value", ("t.get_value(i, j)", "a[i, j]")),
        ("set_value", ("t.set_value(1.5, i, j)", "a[i, j] = 1.5")),
    ]:
        (small, small_numpy), (large, large_numpy) = seconds(statements, [(2, 5), (2000, 5000)])
        yield Figure(f"`{name}` on 10 million elements over 10", large / small, "times", 1.25)
        yield Figure(f"`{name}` over NumPy's", max(small / small_numpy, large / large_numpy), "times", 20)
