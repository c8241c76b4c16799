"""Results as text: for the terminal, and as the manual's table."""

from benchmarks.case import OURS, Figure
from benchmarks.results import Comparison, Outcome, Race, Run


def machine(run: Run) -> str:
    """One sentence on where and how the run was made."""
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    speeds = "".join(f"; {dtype} matmul {s / 1e9:.0f} GFLOP/s" for dtype, s in run.matmul_speeds.items())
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


def worst_cases(outcome: Outcome) -> list[tuple[Race, Comparison]]:
    """For each peer, the case in which vbtensor does worst against it."""
    worst: dict[str, tuple[Race, Comparison]] = {}
    for race in outcome.races:
        for c in race.comparisons():
            if c.peer not in worst or c.ratio < worst[c.peer][1].ratio:
                worst[c.peer] = race, c
    return list(worst.values())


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
