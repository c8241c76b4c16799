"""Deferred execution: plain code only records its ops, and they run together when a value is needed.

A stretch that repeats runs as one cached XLA program, and any other op by op. The two can differ in the last
bits, so the choice rests on counts alone, which `vb.manual_seed` resets and a checkpoint holds. It never
rests on timing or on a cache.
"""

from __future__ import annotations

import hashlib
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import jax

from .. import commit
from ..op import Op
from .descriptions import describe
from .kinds import UNKNOWN, Signature, kind_of, signature
from .records import Lazy, Pending, Record, Tape, local
from .stretch import Pass, Recipe, Stretch

if TYPE_CHECKING:
    from ..variable import Variable

__all__ = ["Lazy", "local"]

_MOST_VALUES, _MOST_BYTES = 4096, 2**32  # pending at once, so that a loop that reads nothing stays small
_MOST_SEEN = 4096
_RARE = 32  # times that a stretch has come
# Seconds, roughly. Only their ratios matter.
_COMPILE, _COMPILE_OP, _DISPATCH, _BYTE = 0.03, 0.01, 3e-5, 1e-10
# A training step is compiled when it first comes, so that a resumed run does what an unbroken one did. If new
# ones keep coming, as with a new length in every batch, that stops until others have repeated.
_FIRST_SIGHTS, _REPEATS_FOR_ANOTHER = 8, 50
_LONGEST_FORWARD = 512  # ops. More without a backward pass are a loop that reads nothing, and no one step
# A step that uses one weight more often than this holds a loop. That is slow to compile, and its length may
# follow the data, as an episode's does. So it must come several times in a row, and not be too long.
_MOST_USES, _IN_A_ROW, _LONGEST_LOOP = 6, 3, 2048

_config: Any = jax.config
_names: dict[int, str] = {}  # of recipes, by their hash


def defer(op: Op, operands: list[Any], wide: bool, trains: bool) -> tuple[Record, Any] | None:
    """Record an op, and give a `Lazy` or a tuple of them for its result. None if it has to run at once."""
    pending, kinds = local.pending, []
    for x in operands:
        if type(x) is Lazy:
            if x.array is None and (x.record.thread is not pending or x.record.stretch is not None):
                force(x)  # how another thread's ops fall into stretches must not depend on timing
            kinds.append(x.kind)
        else:
            kinds.append(kind_of(x))
    if UNKNOWN in kinds or _config.jax_debug_nans or _config.jax_disable_jit:
        return None
    wide = wide or _config.jax_enable_x64
    try:
        known = signature(op, wide, _config.jax_default_matmul_precision, _config.jax_default_device, *kinds)
    except (TypeError, ValueError):
        return None  # running it says what is wrong
    if known.device is UNKNOWN:
        return None
    if len(pending.values) >= _MOST_VALUES or pending.nbytes >= _MOST_BYTES:
        flush()
    record = Record(known, operands, pending, trains)
    values = record.promise(known.results)
    pending.values += record.results
    pending.nbytes += known.nbytes
    return record, tuple(values) if known.several else values[0]


def defer_pass(tape: Tape, seeds: list[Any]) -> list[Lazy] | None:
    """Record a backward pass. The one before it runs first, so that each is a stretch that can repeat."""
    pending, (nodes, _, kinds) = local.pending, tape
    tied = {node[0].signature.device for node in nodes}  # type: ignore[union-attr]
    tied_seeds = {x.kind.device if type(x) is Lazy else getattr(kind_of(x), "device", UNKNOWN) for x in seeds}
    # A gradient is tied to a device if anything that it comes from is.
    if (
        len(tied) > 1
        or not tied_seeds <= {None, *tied}
        or any(node[0].thread is not pending for node in nodes)
    ):
        return None
    _run(_alive(pending.gradients))
    record = Record(None, seeds, pending, any(node[0].trains for node in nodes))
    record.tape, values = tape, record.promise(kinds)
    pending.values += record.results
    pending.gradients = record.results
    return values


def force(value: Lazy) -> Any:
    """The array. A backward pass that is pending runs too, since it shares the forward pass's work."""
    if value.array is None:
        if value.record.stretch is None:
            pending = local.pending
            _run([value, *_alive(pending.gradients)] if value.record.thread is pending else [value])
        stretch = value.record.stretch
        assert stretch is not None
        stretch.run()
        if value.array is None:
            raise stretch.error  # type: ignore[misc]
    value.private = False
    return value.array


def flush() -> None:
    """Run all that this thread has deferred and someone still wants."""
    pending = local.pending
    values, pending.values, pending.nbytes = pending.values, [], 0
    pending.modules.clear()
    _run(_alive(values))


def finish_step(written: Iterable[Any]) -> None:
    """Run an optimizer's step with all that it depends on. What a loop does beside that comes separately."""
    roots = [value for value in written if type(value) is Lazy]
    for value in roots:
        value.record.trains = True
    _run(roots + _alive(local.pending.gradients))
    flush()


@contextmanager
def calling(module: int) -> Iterator[None]:
    """A call of a module without gradients. An outermost one that comes again begins a loop's next turn."""
    pending = local.pending
    if not pending.depth:
        if module in pending.modules:
            flush()
        pending.modules.add(module)
    pending.depth += 1
    try:
        yield
    finally:
        pending.depth -= 1


def note_write(tensor: Variable, field: str, old: Any) -> None:
    """Keep what a field held before it was given a pending value, in case that cannot be worked out."""
    held = old if field == "_value" else getattr(old, "_value", None)
    if type(held) is not Lazy or held.record.stretch is not None:
        local.pending.overwritten.append([weakref.ref(tensor), field, old])


def counts() -> dict[str, Any]:
    """All that the choice between a program and single ops rests on, for a checkpoint."""
    flush()
    return {"seen": dict(local.pending.seen), "spent": local.pending.spent}


def set_counts(seen: Mapping[str, int] | None = None, spent: float = 0) -> None:
    flush()
    local.pending.seen, local.pending.spent = dict(seen or {}), spent


def begin_training() -> None:
    """A new optimizer's first two steps are new, but no sign that new ones keep coming.

    What set its weights runs now, or the first step would break off at one of them and be compiled twice.
    """
    flush()
    local.pending.spent = min(local.pending.spent, _FIRST_SIGHTS - 2)


def _alive(values: Sequence[weakref.ref[Lazy]]) -> list[Lazy]:
    return [value for reference in values if (value := reference()) and value.record.stretch is None]


def _run(roots: list[Lazy]) -> None:
    if roots:
        pending = local.pending
        with commit.Uninterrupted():
            stretch = Stretch(roots, pending)
            stretch.compiled = _repays_compiling(stretch, pending)
        roots.clear()
        stretch.run()


def _repays_compiling(stretch: Stretch, pending: Pending) -> bool:
    recipe, seen = stretch.recipe, pending.seen
    if len(recipe.ops) < 2 and not recipe.overwritten:
        return False
    key = _names.get(hash(recipe)) or _name(recipe)
    times = seen.pop(key, 0)  # negative once it is compiled
    if times < 0:
        pending.spent = max(pending.spent - stretch.trains / _REPEATS_FOR_ANOTHER, 0)
    elif not _runs_in_one_place(recipe):
        pass
    elif stretch.trains and pending.spent + 1 <= _FIRST_SIGHTS and _will_repeat(recipe, key, times, seen):
        times, pending.spent = -1, pending.spent + 1
    else:
        ops = _length(recipe)
        nbytes = sum(op.nbytes for op, _ in recipe.ops if isinstance(op, Signature))
        saved = (times + 1) * (ops * _DISPATCH + nbytes * _BYTE)
        times = -1 if times and saved >= _COMPILE + ops * _COMPILE_OP else times + 1
    seen[key], stretch.is_rare = times, 0 <= times <= _RARE
    if len(seen) > _MOST_SEEN:
        del seen[next(iter(seen))]
    return times < 0


def _runs_in_one_place(recipe: Recipe) -> bool:
    signatures = [op for op, _ in recipe.ops if isinstance(op, Signature)]
    tied = {kind.device for kind in recipe.inputs} - {None}
    return len(tied) <= 1 and len({each.settings.default_device for each in signatures}) <= 1


def _length(recipe: Recipe) -> int:
    return sum(len(op.nodes) if isinstance(op, Pass) else 1 for op, _ in recipe.ops)


def _will_repeat(recipe: Recipe, key: str, times: int, seen: dict[str, int]) -> bool:
    passes = [op for op, _ in recipe.ops if isinstance(op, Pass)]
    uses = Counter(link for each in passes for _, links in each.nodes for link in links if type(link) is int)
    if max(uses.values(), default=0) <= _MOST_USES:
        return not times and (bool(passes) or len(recipe.ops) <= _LONGEST_FORWARD)
    streaks = {name: seen.pop(name) for name in list(seen) if name.startswith("+")}
    seen[f"+{key}"] = in_a_row = streaks.get(f"+{key}", 0) + 1
    return in_a_row >= _IN_A_ROW and _length(recipe) <= _LONGEST_LOOP


def _name(recipe: Recipe) -> str:
    if len(_names) >= _MOST_SEEN:
        _names.clear()
    return _names.setdefault(hash(recipe), hashlib.sha256(describe(recipe).encode()).hexdigest()[:16])
