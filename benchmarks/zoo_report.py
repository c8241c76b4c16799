"""The zoo's part of a run as text: how it stands against its targets, and a row for each model."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.case import OURS, PLAIN
from benchmarks.results import Outcome, Run

_KEY = """## The zoo

An AdamW step of each model in `benchmarks/zoo`, written once for PyTorch and run on `vbtensor.torch` too.
"Compiled" and "Plain" are PyTorch's time over ours, under `vb.jit` and as a plain loop. "Matmul share" is
how much of our step the model's products would take at the speed of a large matrix product. Peak memory
is that of a whole process, with PyTorch's in brackets."""


class _Model(NamedTuple):
    name: str
    ratios: dict[str, float]  # by column
    memory: float  # ours over PyTorch's


def is_zoo(outcome: Outcome) -> bool:
    return outcome.name.startswith("zoo_")


def _model(outcome: Outcome) -> _Model:
    peers, peak = {c.peer: c.ratio for c in outcome.races[0].comparisons()}, outcome.figures[-1]
    ratios = {"Compiled": peers["PyTorch"], "Plain": peers["PyTorch"] / peers[PLAIN]}
    ratios |= {"torch.compile": peers["torch.compile"]} if "torch.compile" in peers else {}
    return _Model(outcome.name.removeprefix("zoo_"), ratios, peak.value / peak.at_most)


def _row(work: str, target: str, found: str, met: bool) -> str:
    return f"| {work} | {target} | {found} | {'met' if met else '**missed**'} |"


def _zoo_rows(models: list[_Model]) -> Iterator[str]:
    for column, work, mean_target, least in (
        ("Compiled", "The zoo, compiled", 1.5, 1.1),
        ("torch.compile", "The same, against `torch.compile`", None, 1.0),
        ("Plain", "The zoo as plain loops", 1.35, 1.0),
    ):
        if ratios := {model.name: model.ratios[column] for model in models if column in model.ratios}:
            mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
            if mean_target:
                yield _row(work, f"geometric mean {mean_target}", f"{mean:.2f}", mean >= mean_target)
            under = sum(ratio < least for ratio in ratios.values())
            found = f"{under} of {len(ratios)} are; the least is `{worst}`, {ratios[worst]:.2f}"
            yield _row(
                work,
                f"none under {least}",
                found + ("" if mean_target else f"; the mean {mean:.2f}"),
                not under,
            )
    if memory := [model.memory for model in models]:
        over = sum(each > 1 for each in memory)
        found = f"{over} of {len(memory)} are; ours is {min(memory):.2f} to {max(memory):.2f} times PyTorch's"
        yield _row("Peak memory of the process", "none above PyTorch's", found, not over)


def targets(run: Run) -> str:
    """One row for each of the targets that the project is steered by."""
    lines = list(_zoo_rows([_model(outcome) for outcome in run.outcomes if is_zoo(outcome)]))
    for outcome in run.outcomes:
        if outcome.name.startswith("serve_") or outcome.name in (
            "bfloat16",
            "cnn",
            "cnn_odd",
            "gpt",
            "lstm",
            "jacobi",
        ):
            judged = [
                (race, next((c for c in race.comparisons() if c.target), None)) for race in outcome.races
            ]
            if judged and all(c for _, c in judged):
                found = "; ".join(
                    f"{race.label}: " * bool(race.label) + f"{c.ratio:.2f}" for race, c in judged
                )
                target = f"{judged[0][1].target:g} against {judged[0][1].peer}"
                lines.append(_row(f"`{outcome.name}`", target, found, not any(c.missed for _, c in judged)))
    head = ["| Work | Target, as the peer's time over ours | Measured | |", "|---|---|---|---|"]
    return "\n".join(head + lines) if lines else ""


def table(run: Run) -> str:
    """A row for each model."""
    lines = []
    for outcome in filter(is_zoo, run.outcomes):
        (race,), (*ops, peak), model = outcome.races, outcome.figures, _model(outcome)
        ratios = [
            f"{model.ratios[c]:.2f}" if c in model.ratios else ""
            for c in ("Compiled", "Plain", "torch.compile")
        ]
        cells = [
            f"`{model.name}`",
            f"{race.timings[OURS].median * 1e3:.0f}",
            *ratios,
            f"{run.matmul_share(race):.0%}",
        ]
        cells += [f"{peak.value:.0f} ({peak.at_most})", ", ".join(f"{op.label} {op.value:.0f}" for op in ops)]
        lines.append(f"| {' | '.join(cells)} |")
    head = "| Model | Our ms | Compiled | Plain | `torch.compile` | Matmul share | Peak MB | Time by op, % |"
    return "\n".join([_KEY, "", head, "|---|--:|--:|--:|--:|--:|--:|---|", *lines]) if lines else ""
