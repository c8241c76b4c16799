import dataclasses
import json

import jax
import numpy as np
import pytest

from benchmarks import Case, Figure, jax_step, manual, measure, report, runner
from benchmarks.__main__ import main
from benchmarks.case import PLAIN
from benchmarks.results import Outcome, Race, Run, Timing


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(measure, "TURN_SECONDS", 1e-4)


def returning(*values):
    """A contender whose calls give these values, and then the last for ever."""

    def set_up():
        remaining = list(values)
        return lambda: np.array(remaining.pop(0) if len(remaining) > 1 else remaining[0])

    return set_up


def finished_race(ours, label="", **peers):
    timings = {name: Timing(1.0, turns) for name, turns in {"vbtensor": ours, **peers}.items()}
    return Race(label, {"Peer": 2.0}, 1e9, "float32", timings, {})


def finished_run(*races):
    outcome = Outcome("job", "A job", list(races), [Figure("Growth", 12.0, "times", 11)])
    return Run("A CPU", {"jax": "1"}, 3, {"float32": 4e9}, [outcome])


@pytest.mark.parametrize("values", [(1.01,), (1.0, 1.0, 1.01), (np.nan,), ([1.0, 1.0],)])
def test_a_peer_with_other_numbers_fails_the_race(values):
    with pytest.raises(ValueError, match="Peer, call"):
        measure.race(Case({"vbtensor": returning(1.0), "Peer": returning(*values)}), rounds=1)


def test_calls_that_return_nothing_cannot_pass_the_check():
    with pytest.raises(ValueError, match="cannot compare"):
        measure.race(Case({"vbtensor": lambda: lambda: None, "Peer": lambda: lambda: None}), rounds=1)


def test_missing_and_unwanted_peers_are_skipped_and_named():
    def missing():
        import no_such_peer  # noqa: F401

    contenders = {"vbtensor": returning(1.0), "A": missing, "B": returning(2.0), "C": returning(1.0)}
    race = measure.race(Case(contenders), rounds=2, leave_out=["B"])
    assert race.skipped == {"A": "no_such_peer is not installed", "B": "turned off"}
    assert {name: len(timing.turns) for name, timing in race.timings.items()} == {"vbtensor": 2, "C": 2}


def test_a_jax_step_threads_its_state_and_counts_a_donated_buffer_once():
    step = jax_step(jax.jit(lambda s: (s + 1, (s + 1).sum()), donate_argnums=0), jax.numpy.zeros(1000))
    assert [float(step()) for _ in range(3)] == [1000, 2000, 3000]
    assert 4000 <= step.peak_bytes() < 8000


def test_the_faster_form_of_a_peer_counts():
    race = finished_race([1, 2, 2], **{"Peer (slow)": [9, 9, 9], "Peer (fast)": [3, 3, 2]})
    (c,) = race.comparisons()
    assert (c.peer, c.ratio, c.low, c.high, c.missed) == ("Peer", 1.5, 1.0, 3.0, True)


def test_the_table_shows_the_worst_of_a_sweep_and_keeps_misses():
    races = [finished_race([1.0], f"case {ratio}", Peer=[ratio]) for ratio in (3, 4, 1.5, 5, 6)]
    table = report.table(finished_run(*races))
    assert "worst of 5 cases is shown: case 1.5. Median ratio 4.00; 1 below target" in table
    assert "| 1000 | **Peer 1.50 (1.50-1.50), target 2: missed** | 25% |" in table
    assert "Growth: 12 times (target: at most 11, missed)" in table


def test_the_manual_opens_with_the_training_steps_in_plain_words():
    run = finished_run(finished_race([0.002], PyTorch=[0.003]))
    assert "Training step" not in report.table(run)
    run.outcomes[0] = dataclasses.replace(run.outcomes[0], name="cnn")
    assert "| The README's CNN | 2 ms | 1.50 x as fast |  |\n" in report.table(run).partition("Workload")[0]


def test_a_saved_run_rewrites_only_its_section_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.__main__.DOCS", tmp_path)
    run, page, saved = (
        finished_run(finished_race([1.0], Peer=[3.0])),
        tmp_path / "performance.md",
        tmp_path / "r",
    )
    page.write_text("Before\n<!-- results -->\nstale\n<!-- /results -->\nAfter\n")
    saved.write_text(json.dumps(dataclasses.asdict(run)))
    assert main(["--load", str(saved), "--write-docs"]) == 0
    assert page.read_text() == f"Before\n<!-- results -->\n{report.table(run)}\n<!-- /results -->\nAfter\n"
    assert (tmp_path / "images" / "performance.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="no place for the table"):
        manual.write_table(run, page, "another")


@pytest.mark.parametrize("argv", [["no_such_workload"], ["--rounds", "0"], ["tiny", "--write-docs"]])
def test_a_bad_command_line_is_refused(argv):
    with pytest.raises(SystemExit, match="2"):
        main(argv)


def test_every_workload_file_imports_without_the_peers():
    found, broken = runner.discover()
    assert not broken
    assert {"cnn", "mlp", "tiny"} <= set(found)


def test_a_twin_is_compared_in_place_of_random_work():
    random = {"vbtensor": returning(1.0), "Peer": returning(2.0)}
    same = Case({"vbtensor": returning(3.0), "Peer": returning(3.0)})
    assert len(measure.race(Case(random, twin=same), rounds=1).timings["Peer"].turns) == 1
    with pytest.raises(ValueError, match="Peer, call"):
        measure.race(Case(same.contenders, twin=Case(random)), rounds=1)


def test_the_zoo_is_judged_as_a_whole_and_shown_by_model():
    run = finished_run()
    run.outcomes = [
        Outcome(
            f"zoo_{name}",
            "",
            [finished_race([1.0], **{PLAIN: [2.0], "PyTorch": [ratio]})],
            [Figure("linear", 70, "%"), Figure("Peak", peak, "MB", 100)],
        )
        for name, ratio, peak in (("a", 1.0, 90), ("b", 4.0, 120))
    ]
    table = report.table(run)
    assert "| The zoo, compiled | geometric mean 1.5 | 2.00 | met |" in table
    assert "| none under 1.0 | 1 of 2 are; the least is `a`, 0.50 | **missed** |" in table
    assert "1 of 2 are; ours is 0.90 to 1.20 times PyTorch's | **missed** |" in table
    assert "| `b` | 1000 | 4.00 | 2.00 |  | 25% | 120 (100) | linear 70 |" in table
