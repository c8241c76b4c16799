"""Put a run's table and chart into the manual, leaving its prose as it is."""

from pathlib import Path

from benchmarks import report
from benchmarks.results import Run


def write_table(run: Run, page: Path, section: str) -> None:
    """Replace what lies between `<!-- section -->` and `<!-- /section -->`."""
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} has no place for the table. Add the lines {start} and {end}.")
    page.write_text(f"{before}{start}\n{report.table(run)}\n{end}{after}", encoding="utf-8")


def draw_chart(run: Run, path: Path) -> None:
    """One bar for each target: the ratio, its range over the rounds, and a mark at the target."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    met, missed = "#3b7dd8", "#e08a2e"
    labels, bars = [], []
    for outcome, race in report.rows(run):
        for comparison in race.comparisons():
            if comparison.target is not None:
                labels.append(f"{report.short_name(outcome, race)} vs {comparison.peer}")
                bars.append(comparison)

    figure = Figure(figsize=(8, 1.3 + 0.26 * len(bars)), dpi=100, layout="constrained")
    axes = figure.subplots()
    for y, bar in enumerate(bars):
        axes.barh(y, bar.ratio - 1, left=1, height=0.7, color=missed if bar.missed else met)
        axes.plot([bar.low, bar.high], [y, y], color="0.25", linewidth=0.8)
        axes.plot(bar.target, y, "k|", markersize=12, markeredgewidth=2)
    axes.axvline(1, color="0.25", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Peer's time over vbtensor's (right of 1, vbtensor is faster)")
    axes.set_yticks(range(len(bars)), labels, parse_math=False, fontsize=9)
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.secondary_yaxis("right").set_yticks(
        range(len(bars)), [f"{bar.ratio:.2f}" for bar in bars], fontsize=9
    )
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    target = Line2D([], [], color="k", marker="|", markersize=12, markeredgewidth=2, linestyle="")
    keys = {"target met": Patch(color=met), "target missed": Patch(color=missed), "target": target}
    figure.legend(keys.values(), keys.keys(), loc="outside upper right", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
