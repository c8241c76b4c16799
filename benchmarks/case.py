"""What a workload file is written with."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

OURS = "vbtensor"
PLAIN = "our plain loop"

Call = Callable[[], Any]


@dataclass(frozen=True)
class Case:
    """One race between contenders.

    Attributes:
        contenders: Name to a function that sets up and returns the call to time. One is "vbtensor".
        targets: Peer to the least acceptable ratio of its time over ours.
        flops: Useful floating-point operations in a call, counted by the textbook formula.
        dtype: The dtype whose matmul speed `flops` is set against.
        tolerance: How far a peer's result may lie from ours, as a share of our largest value.
        checked_calls: How many calls are compared. One is enough where a call changes no state.
        label: Tells the cases of a sweep apart.
        twin: For work with random numbers, which differ between peers: the same without, to be compared.
    """

    contenders: Mapping[str, Callable[[], Call]]
    targets: Mapping[str, float] = field(default_factory=dict)
    flops: float | None = None
    dtype: str = "float32"
    tolerance: float = 1e-4
    checked_calls: int = 3
    label: str = ""
    twin: "Case | None" = None


@dataclass(frozen=True)
class Figure:
    """A measured value that is not a race, and the most that it may be."""

    label: str
    value: float
    unit: str
    at_most: float | None = None


@dataclass(frozen=True)
class Step:
    """A call to time that also knows the peak memory of its XLA program, once it has run."""

    call: Call
    peak_bytes: Callable[[], int]

    def __call__(self) -> Any:
        return self.call()


@dataclass(frozen=True)
class Workload:
    """A named source of cases and figures."""

    name: str
    module: str
    description: str
    items: Callable[[], Iterator[Case | Figure]]


def workload(function: Callable[[], Iterator[Case | Figure]]) -> Workload:
    """Declare a workload, named after the generator and described by its docstring's first line."""
    if not function.__doc__:
        raise ValueError(f"workload: {function.__name__} needs a docstring, which describes it in the table.")
    description = function.__doc__.strip().splitlines()[0].rstrip(".")
    return Workload(function.__name__, function.__module__, description, function)


def vbtensor_step(step: Any, *args: Any) -> Step:
    """Time `step(*args)`, where `step` was made by `vb.jit`."""
    return Step(lambda: step(*args), lambda: step.report().peak_bytes)


def jax_step(step: Any, state: Any, *args: Any) -> Step:
    """Time `state, result = step(state, *args)`, where `step` was made by `jax.jit` and donates `state`."""

    def call() -> Any:
        nonlocal state
        state, result = step(state, *args)
        return result

    def peak_bytes() -> int:
        memory = step.lower(state, *args).compile().memory_analysis()
        held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        return int(held + memory.temp_size_in_bytes)

    return Step(call, peak_bytes)
