"""Results as text: for the terminal, and as the manual's table."""

import itertools
import math
import statistics
from collections.abc import Iterator

from benchmarks import zoo_report
from benchmarks.case import OURS, Figure
from benchmarks.results import Comparison, Outcome, Race, Run

HEADLINES = {
    "cnn": "The README's CNN",
    "resnet18": "ResNet-18 on 32 x 32 images",
    "gpt": "A small GPT",
    "lstm": "A 2-layer LSTM",
    "mlp": "An MLP for MNIST",
    "tiny": "A tiny MLP, all overhead",
    "mlp_eager": "The MLP for MNIST, without `vb.jit`",
}
_KEY = """## Every workload

A ratio is the peer's time over vbtensor's, so above 1 vbtensor is faster. The range after it runs from the
worst round to the best. Under "First call" and "Peak MB", the figure in brackets is plain JAX's."""


def machine(run: Run) -> str:
    """One sentence on where and how the run was made."""
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    speeds = "".join(f"; {dtype} matmul {s / 1e9:.0f} GFLOP/s" for dtype, s in run.matmul_speeds.items())
    speeds += f"; memory {run.memory_speed / 1e9:.0f} GB/s" * bool(run.memory_speed)
    return f"{run.cpu}; {versions}; {run.rounds} rounds{speeds}."


def terminal(run: Run, outcome: Outcome) -> str:
    """Every contender and case of one workload."""
    lines = [f"{outcome.name}: {outcome.description}"]
    for race in outcome.races:
        if race.label:
            lines.append(f" {race.label}")
        for name, timing in race.timings.items():
            spread = f"({_ms(min(timing.turns))}-{_ms(max(timing.turns))})"
            line = (
                f"  {name:<22}{_ms(timing.median):>7} ms {spread:<16} first call {timing.first_call:5.2f} s"
            )
            lines.append(line + (f"  peak {_megabytes(timing.peak_bytes)} MB" if timing.peak_bytes else ""))
        lines += [f"  {name:<22}skipped: {reason}" for name, reason in race.skipped.items()]
        for c in race.comparisons():
            verdict = "" if c.target is None else f", target {c.target:g}: {'MISSED' if c.missed else 'met'}"
            lines.append(f"  -> {c.peer} / {OURS} = {_ratio(c)}{verdict}")
        if (share := run.matmul_share(race)) is not None:
            lines.append(f"  -> {share:.0%} of {race.dtype} matmul speed")
    lines += [f"  {_figure(figure)}" for figure in outcome.figures]
    return "\n".join(lines)


def rows(run: Run) -> Iterator[tuple[Outcome, Race]]:
    """The races that the manual shows: all of a small workload, and the worst of a sweep."""
    for outcome in itertools.filterfalse(zoo_report.is_zoo, run.outcomes):
        shown = [min(outcome.races, key=_margin)] if _is_sweep(outcome) else outcome.races
        yield from ((outcome, race) for race in shown)


def _headlines(run: Run) -> str:
    races = {outcome.name: race for outcome, race in rows(run)}
    lines = []
    for name in filter(races.__contains__, HEADLINES):
        ratios = {c.peer: f"{c.ratio:.2f} x as fast" for c in races[name].comparisons()}
        cells = [ratios.get(peer, "") for peer in ("PyTorch", "plain JAX")]
        lines += [f"| {HEADLINES[name]} | {_ms(races[name].timings[OURS].median)} ms | {' | '.join(cells)} |"]
    head = ["| Training step | Takes | Against PyTorch | Against hand-written JAX |", "|---|--:|--:|--:|"]
    return "\n".join(head + lines) if lines else ""


def table(run: Run) -> str:
    """The run in Markdown: the headlines, every race, then its other figures."""
    lines = [
        "| Workload | Our ms | Peer's time over ours | Matmul share | First call, s | Peak MB |",
        "|---|--:|---|--:|--:|--:|",
    ]
    for outcome, race in rows(run):
        share, ours = run.matmul_share(race), race.timings[OURS]
        plain = next((c.timing for c in race.comparisons() if c.peer == "plain JAX"), None)
        first_call = f"{ours.first_call:.1f}" + (f" ({plain.first_call:.1f})" if plain else "")
        peak = _megabytes(ours.peak_bytes) if ours.peak_bytes else ""
        if peak and plain and plain.peak_bytes:
            peak += f" ({_megabytes(plain.peak_bytes)})"
        ratios = "<br>".join(_judged(c) for c in race.comparisons())
        cells = [_title(outcome, race), _ms(ours.median), ratios, f"{share:.0%}" if share else ""]
        lines.append("| " + " | ".join(c.replace("|", "\\|") for c in [*cells, first_call, peak]) + " |")
    figures = []
    for outcome in run.outcomes:
        if outcome.figures and not zoo_report.is_zoo(outcome):
            figures += [f"- `{outcome.name}`: {outcome.description}"]
            figures += [f"  - {_figure(figure)}" for figure in outcome.figures]
    skipped = {name.partition(" (")[0] for _, race in rows(run) for name in race.skipped}
    note = f" Not run: {', '.join(sorted(skipped))}." if skipped else ""
    opening = [_headlines(run), machine(run) + note, zoo_report.targets(run), zoo_report.table(run)]
    return "\n\n".join(filter(None, [*opening, _KEY, *map("\n".join, (lines, figures))]))


def short_name(outcome: Outcome, race: Race) -> str:
    """Names one of `rows` in the chart."""
    if _is_sweep(outcome):
        return f"{outcome.name} (worst)"
    return f"{outcome.name} ({race.label})" if race.label else outcome.name


def _is_sweep(outcome: Outcome) -> bool:
    return len(outcome.races) > 4


def _margin(race: Race) -> float:
    return min((c.ratio / c.target for c in race.comparisons() if c.target), default=math.inf)


def _title(outcome: Outcome, race: Race) -> str:
    title = f"`{outcome.name}`: {outcome.description}"
    if not _is_sweep(outcome):
        return f"{title}; {race.label}" if race.label else title
    judged = [c for each in outcome.races for c in each.comparisons() if c.target]
    title += f". The worst of {len(outcome.races)} cases is shown: {race.label}"
    if not judged:
        return title
    median = statistics.median(c.ratio for c in judged)
    return f"{title}. Median ratio {median:.2f}; {sum(c.missed for c in judged)} below target"


def _judged(c: Comparison) -> str:
    text = f"{c.peer} {_ratio(c)}" + ("" if c.target is None else f", target {c.target:g}")
    return f"**{text}: missed**" if c.missed else text


def _ms(seconds: float) -> str:
    return _three_digits(seconds * 1e3)


def _megabytes(count: int) -> str:
    return _three_digits(count / 1e6)


def _three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(c: Comparison) -> str:
    return f"{c.ratio:.2f} ({c.low:.2f}-{c.high:.2f})"


def _figure(figure: Figure) -> str:
    text = f"{figure.label}: {_three_digits(figure.value)} {figure.unit}".rstrip()
    if figure.at_most is None:
        return text
    return f"{text} (target: at most {figure.at_most:g}{', missed' if figure.value > figure.at_most else ''})"
