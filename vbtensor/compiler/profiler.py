"""`vb.profile`: XLA's own timings of what runs, told by module and op."""

from __future__ import annotations

import bisect
import re
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax

from ..core import deferred
from ..core.context import Mode, context
from ..core.op import Op
from ..kernels.tuned import PLAIN_FORM

_MARK = "vbtensor launch "
_INSTRUCTION = re.compile(r'^ *(?:ROOT )?%(\S+) = .*op_name="([^"]*)"', re.MULTILINE)


class Row(NamedTuple):
    """The time of one op in one kind of module. `plain` if it has tuned forms, and none suited."""

    module: str
    op: str
    seconds: float
    plain: bool


_Label = tuple[str, str, bool]  # a row without its time
_Span = tuple[float, float, str]  # start, end and name, in the trace's nanoseconds


class profile:
    """Time the ops that this thread runs in a `with` block. Print it for a table.

    Afterwards `rows` holds (module, op, seconds, plain), the slowest first, and `seconds` the whole block's
    time. What the rows leave of that went to Python and to compiling.
    """

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.seconds = 0.0
        self._launches: list[Callable[[str], _Label]] = []  # each names the instructions of its program
        self._known: dict[Any, Any] = {}  # what has been read from a program's text

    def __enter__(self) -> Self:
        if context.capture is not None or context.profile is not None:
            raise RuntimeError("vb.profile goes outside compiled functions, and outside any other profile.")
        deferred.flush()
        jax.block_until_ready(jax.live_arrays())
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with ExitStack() as stack:
            stack.callback(self._known.clear)
            stack.callback(self._launches.clear)
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            stack.callback(self._read, Path(folder))
            stack.enter_context(jax.profiler.trace(folder, profiler_options=options))
            stack.enter_context(Mode(profile=self))
            self._ending, self._started = stack.pop_all(), time.perf_counter()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._ending:
            if kind is None:
                deferred.flush()
            self.seconds = time.perf_counter() - self._started

    def by(self, field: str) -> dict[str, float]:
        """Seconds for each "module" or each "op", the slowest first."""
        if field not in ("module", "op"):
            raise ValueError(f'profile.by takes "module" or "op", got {field!r}.')
        totals: dict[str, float] = defaultdict(float)
        for row in self.rows:
            totals[getattr(row, field)] += row.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def table(self, limit: int = 20) -> str:
        """The slowest rows as text."""
        total, shown, rest = sum(row.seconds for row in self.rows), self.rows[:limit], self.rows[limit:]
        if rest:
            shown.append(Row("", f"{len(rest)} more", sum(row.seconds for row in rest), False))
        names = [row.op + " *" * row.plain for row in shown]
        width = max(map(len, ["Op", *names]))
        lines = [f"{'ms':>10}  Share  {'Op':{width}}  Module"]
        for row, name in zip(shown, names, strict=True):
            share = row.seconds / total
            lines.append(f"{row.seconds * 1e3:10.3f}  {share:5.0%}  {name:{width}}  {row.module}".rstrip())
        lines.append(
            f"{total * 1e3:10.3f} ms in ops, of {self.seconds * 1e3:.3f} ms with Python and compiling"
        )
        if any(row.plain for row in shown):
            lines.append("* No tuned form suits these shapes or dtypes, so the plain one ran.")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    # What the engine calls

    @contextmanager
    def _inside(self, module: object, scope: AbstractContextManager[Any]) -> Iterator[None]:
        with scope, Mode(module=f"{context.module}/{type(module).__name__}".lstrip("/")):
            yield

    def _program(self, compiled: Any, run: Callable[[], Any]) -> Any:
        if id(compiled) not in self._known:
            self._known[id(compiled)] = dict(_INSTRUCTION.findall(compiled.as_text())), compiled
        scopes, outer = self._known[id(compiled)][0], context.module
        modules = {f"#{place}": module for place, module in enumerate(context.modules)}
        return self._timed(run, lambda name: _label(name, scopes.get(name, ""), modules, outer))

    def _op(self, op: Op, arrays: Sequence[Any], run: Callable[[], Any]) -> Any:
        key = op, *(jax.typeof(x) if hasattr(x, "shape") else type(x) for x in arrays)
        if key not in self._known:
            text = op.forward.lower(*arrays).as_text(debug_info=True) if op.pure else ""
            self._known[key] = PLAIN_FORM in text
        label = context.module, op.name, self._known[key]
        return self._timed(run, lambda _: label)

    def _timed(self, run: Callable[[], Any], labels: Callable[[str], _Label]) -> Any:
        """Each launch is awaited, so that whatever runs meanwhile belongs to it."""
        self._launches.append(labels)
        with jax.profiler.TraceAnnotation(f"{_MARK}{len(self._launches) - 1}"):
            result = Mode(profile=None)(run)()
            for array in jax.tree.leaves(result):
                with suppress(Exception):  # it is raised where the value is used, as without a profile
                    array.block_until_ready()
            return result

    def _read(self, folder: Path) -> None:
        marks, spans = [], []
        for path in folder.rglob("*.xplane.pb"):
            for event, is_op in _events(path):
                span = event.start_ns, event.start_ns + event.duration_ns, event.name
                if is_op:
                    spans.append(span)
                elif event.name.startswith(_MARK):
                    marks.append(span)
        marks.sort()
        totals: dict[_Label, float] = defaultdict(float)
        for (start, _, name), nanoseconds in _own_times(*_joined(spans)).items():
            place = bisect.bisect(marks, (start,)) - 1
            if place >= 0 and start <= marks[place][1]:
                label = self._launches[int(marks[place][2].removeprefix(_MARK))](name)
            else:
                label = "", "(other JAX code)", False
            totals[label] += nanoseconds / 1e9
        rows = (Row(module, op, seconds, plain) for (module, op, plain), seconds in totals.items() if seconds)
        self.rows = sorted(rows, key=lambda row: -row.seconds)


def _events(path: Path) -> list[tuple[Any, bool]]:
    """Each with whether it is one of XLA's instructions, or the end of one."""
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # from JAX's own bindings
        return [
            (event, event.name.startswith("end: ") or "hlo_op" in dict(event.stats))
            for plane in planes
            for line in plane.lines
            for event in line.events
        ]


def _joined(spans: list[_Span]) -> tuple[list[_Span], set[_Span]]:
    """The instructions, and those that handed their work to other threads.

    These last until an event named "end: " and their name, which may come only after what they set off.
    """
    joined: list[_Span] = []
    handed: set[_Span] = set()
    latest: dict[str, int] = {}
    for start, end, name in sorted(spans):
        if not name.startswith("end: "):
            latest[name] = len(joined)
            joined.append((start, end, name))
        elif (i := latest.get(name.removeprefix("end: "))) is not None and start > joined[i][1]:
            joined[i] = joined[i][0], end, joined[i][2]
            handed.add(joined[i])
    return joined, handed


def _own_times(spans: list[_Span], handed: set[_Span]) -> dict[_Span, float]:
    """Those that run at one moment share it, so the times add up.

    A loop, a branch or one that was handed on yields to whatever began after it.
    """
    times: dict[_Span, float] = defaultdict(float)
    running: set[_Span] = set()
    before = 0.0
    for now, ends, span in sorted((at, i, x) for x in spans for i, at in enumerate(x[:2])):
        busy = [x for x in running if x not in handed and not x[2].startswith(("while", "cond", "call"))]
        sharing = busy or sorted(running)[-1:]
        for each in sharing:
            times[each] += (now - before) / len(sharing)
        (running.discard if ends else running.add)(span)
        before = now
    return times


def _label(instruction: str, scope: str, modules: dict[str, str], outer: str) -> _Label:
    """From a scope such as "jit(step)/Net/Linear/transpose(jvp(jit(linear)))/dot_general".

    In plain code's programs, "#3" stands for the module of the op at that place.
    """
    parts = scope.split(";")[0].split("/")[1:]
    first = next((i for i, part in enumerate(parts) if "(" in part), max(len(parts) - 1, 0))
    path = [modules.get(part, "") if part.startswith("#") else part for part in parts[:first]]
    names = re.findall(r"jit\((\w+)\)", "/".join(parts)) or parts[-1:] or [f"({instruction.split('.')[0]})"]
    op = names[0] + "_backward" * any(part.startswith("transpose(") for part in parts)
    return "/".join(filter(None, [outer, *path])), op, PLAIN_FORM in scope
