"""The method: check that the contenders agree, then time them in turns."""

import statistics
import time
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from benchmarks.case import OURS, Call, Case, Step
from benchmarks.results import Race, Timing

TURN_SECONDS = 0.15


def race(case: Case, rounds: int, leave_out: Collection[str] = ()) -> Race:
    """Run one case. Raises `ValueError` if a peer computes other numbers than vbtensor."""
    if case.twin:
        race(case.twin, 0, leave_out)
    calls, skipped = _set_up(case, leave_out)
    timings: dict[str, Timing] = {}
    expected: list[list[np.ndarray]] = []
    for name, call in calls.items():
        for index in range(case.checked_calls):
            start = time.perf_counter()
            result = jax.block_until_ready(call())
            if index == 0:
                timings[name] = Timing(first_call=time.perf_counter() - start, turns=[])
            if name == OURS:
                expected.append(_arrays(result))
            elif not case.twin:
                _require_same(f"{name}, call {index + 1}", _arrays(result), expected[index], case.tolerance)
    del expected, result

    for _ in range(rounds):
        for name, call in calls.items():
            timings[name].turns.append(_turn(call))
    for name, call in calls.items():
        if isinstance(call, Step):
            timings[name].peak_bytes = call.peak_bytes()
    return Race(case.label, dict(case.targets), case.flops, case.dtype, timings, skipped)


def median_seconds(*calls: Call, rounds: int = 5) -> list[float]:
    """The median time of each call, after warm-up and in turns. For use in a `Figure`."""
    for call in calls:
        jax.block_until_ready(call())
    turns = [[_turn(call) for call in calls] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def matmul_speed(dtype: str, size: int = 2048) -> float:
    """FLOP/s of a large matrix product: the best turn of XLA and of NumPy's BLAS."""
    with jax.enable_x64(dtype == "float64"):
        host = np.random.default_rng(0).normal(size=(size, size)).astype(dtype)
        device = jax.numpy.asarray(host)
        calls = [lambda: host @ host, lambda: device @ device]
        return 2 * size**3 / min(_turn(call) for call in calls for _ in range(2))


def memory_speed() -> float:
    """Bytes a second that XLA reads and writes, updating in place an array far larger than the caches."""
    state, add = [jax.numpy.ones(2**27)], jax.jit(lambda x: x + 1, donate_argnums=0)

    def call() -> Any:
        state[0] = add(state[0])
        return state[0]

    return 2 * state[0].nbytes / min(_turn(call) for _ in range(3))


def _set_up(case: Case, leave_out: Collection[str]) -> tuple[dict[str, Call], dict[str, str]]:
    # Ours goes first: it gives the reference, and peers inherit whatever it does to the process.
    calls, skipped = {OURS: case.contenders[OURS]()}, {}
    for name, set_up in case.contenders.items():
        if name in leave_out:
            skipped[name] = "turned off"
        elif name != OURS:
            try:
                if "torch" in name.lower():
                    _flush_torch_denormals()
                calls[name] = set_up()
            except ModuleNotFoundError as error:
                if error.name is None or "." in error.name:
                    raise  # a broken import, not a missing package
                skipped[name] = f"{error.name} is not installed"
    return calls, skipped


def _flush_torch_denormals() -> None:
    # XLA always does. Training on one batch drives gradients to denormals, which would slow PyTorch alone.
    import torch

    torch.set_flush_denormal(True)


def _arrays(result: Any) -> list[np.ndarray]:
    """Host copies, since the next call may overwrite or donate the originals."""
    leaves = jax.tree.leaves(result)
    return [np.array(leaf.detach().numpy() if hasattr(leaf, "detach") else leaf) for leaf in leaves]


def _require_same(who: str, actual: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> None:
    shapes, our_shapes = [a.shape for a in actual], [e.shape for e in expected]
    if not expected or shapes != our_shapes:
        raise ValueError(f"{who}: cannot compare results of shapes {shapes} with vbtensor's {our_shapes}.")
    for theirs, ours in zip(actual, expected, strict=True):
        error, scale = np.abs(theirs - ours).max(), np.abs(ours).max()
        if not error <= tolerance * scale:  # written so that NaN fails
            raise ValueError(
                f"{who}: differs from vbtensor by {error:.3g} in values up to {scale:.3g}; "
                f"the tolerance is {tolerance:g} of that."
            )


def _turn(call: Call) -> float:
    """Seconds per call over one turn, each result awaited."""
    _wait_until_idle()
    start = time.perf_counter()
    jax.block_until_ready(call())
    first = time.perf_counter() - start
    if first > TURN_SECONDS:
        return first
    # A short call is skewed by waking the threads and refilling the caches, so that one is left out.
    count, elapsed, start = 0, 0.0, time.perf_counter()
    while elapsed < TURN_SECONDS:
        jax.block_until_ready(call())
        count, elapsed = count + 1, time.perf_counter() - start
    return elapsed / count


def _wait_until_idle() -> None:
    # OpenMP and BLAS threads spin after their work, and would take cores from the next contender.
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return
