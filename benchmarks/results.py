"""What a run measured, and the ratios that follow from it."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from benchmarks.case import OURS, Figure


@dataclass
class Timing:
    """One contender's seconds: its first call, which compiles, and per call in each round."""

    first_call: float
    turns: list[float]
    peak_bytes: int | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.turns)


@dataclass(frozen=True)
class Comparison:
    """A peer's median time over ours, and the least and greatest ratio within a round."""

    peer: str
    timing: Timing
    ratio: float
    low: float
    high: float
    target: float | None

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target


@dataclass
class Race:
    """The outcome of a `Case`. `skipped` gives the reason for each contender that did not run."""

    label: str
    targets: dict[str, float]
    flops: float | None
    dtype: str
    timings: dict[str, Timing]
    skipped: dict[str, str]

    def comparisons(self) -> list[Comparison]:
        """One for each peer, in its fastest form."""
        forms: dict[str, list[Timing]] = {}
        for name, timing in self.timings.items():
            forms.setdefault(name.partition(" (")[0], []).append(timing)
        (ours,) = forms.pop(OURS)
        found = []
        for peer, timings in forms.items():
            best = min(timings, key=lambda timing: timing.median)
            ratios = [theirs / mine for theirs, mine in zip(best.turns, ours.turns, strict=True)]
            ratio = best.median / ours.median
            found.append(Comparison(peer, best, ratio, min(ratios), max(ratios), self.targets.get(peer)))
        return found


@dataclass
class Outcome:
    """All that one workload yielded."""

    name: str
    description: str
    races: list[Race] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Outcome":
        races = [
            Race(**race | {"timings": {name: Timing(**t) for name, t in race["timings"].items()}})
            for race in data["races"]
        ]
        return cls(data["name"], data["description"], races, [Figure(**f) for f in data["figures"]])


@dataclass
class Run:
    """The outcomes of one run, and the machine they came from."""

    cpu: str
    versions: dict[str, str]
    rounds: int
    matmul_speeds: dict[str, float] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    memory_speed: float = 0

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Run":
        return cls(**data | {"outcomes": [Outcome.from_json(outcome) for outcome in data["outcomes"]]})

    def matmul_share(self, race: Race) -> float | None:
        """Our FLOP/s in `race` over those of a large matrix product."""
        if race.flops is None:
            return None
        return race.flops / race.timings[OURS].median / self.matmul_speeds[race.dtype]
