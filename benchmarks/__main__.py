"""Time vbtensor beside its peers. A ratio is the peer's time over ours, so above 1 we are faster."""

import argparse
import dataclasses
import fnmatch
import json
import sys
import time
import traceback
from pathlib import Path

from benchmarks import manual, report, runner, zoo_report
from benchmarks.case import Workload
from benchmarks.measure import matmul_speed, memory_speed
from benchmarks.results import Run

DOCS = runner.ROOT / "docs"


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    found, broken = runner.discover()
    for module, error in broken.items():
        print(f"{module} does not import: {error!r}", file=sys.stderr)
    if args.list:
        print("\n".join(f"{name:<20}{workload.description}" for name, workload in found.items()))
        return 0
    if unknown := [name for name in args.names if not fnmatch.filter(found, name)]:
        parser.error(f"no workload named {', '.join(unknown)}; choose from {', '.join(found)}")
    args.names = [name for pattern in args.names for name in fnmatch.filter(found, pattern)]
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {args.rounds}")
    if args.write_docs and args.names and not args.load:
        parser.error("--write-docs with names would drop the other rows; add --load with a saved full run")
    if args.write_docs and args.xla_only:
        parser.error("the manual shows the default, with the native kernels; leave out --xla-only")

    run = Run(runner.cpu_name(), runner.versions(not args.xla_only), args.rounds)
    names, failed = (args.names, []) if args.names or args.load else (list(found), list(broken))
    if args.load:
        here, run = run, Run.from_json(json.loads(args.load.read_text()))
        if names and (run.cpu, run.versions, run.rounds) != (here.cpu, here.versions, here.rounds):
            parser.error(f"cannot add to {args.load}, which was made on {report.machine(run)}")
    leave_out = ["torch.compile"] if args.no_torch_compile else []
    if names:
        run.memory_speed = max(run.memory_speed, memory_speed())
    for name in names:
        failed += [] if _measure(run, found[name], leave_out, not args.xla_only) else [name]
        if args.save:  # each time, so that a long run can be stopped and taken up with --load
            args.save.parent.mkdir(parents=True, exist_ok=True)
            args.save.write_text(json.dumps(dataclasses.asdict(run), indent=1, default=float))
    print(report.machine(run), zoo_report.targets(run), sep="\n\n")

    if failed:
        print(f"Failed: {', '.join(failed)}. The manual is unchanged.", file=sys.stderr)
        return 1
    if args.write_docs:
        manual.write_table(run, DOCS / "performance.md", "results")
        manual.draw_chart(run, DOCS / "images" / "performance.png")
    return 0


def _measure(run: Run, workload: Workload, leave_out: list[str], native: bool) -> bool:
    """Put the workload's outcome into `run`, in place of any older one. False if it failed."""
    start = time.perf_counter()
    try:
        outcome = runner.run_apart(workload, run.rounds, leave_out, native)
    except Exception:  # the other workloads still run, and the exit status tells of this one
        traceback.print_exc()
        return False
    for dtype in {race.dtype for race in outcome.races if race.flops}:
        # The best of the run, or one busy moment would flatter every share.
        run.matmul_speeds[dtype] = max(run.matmul_speeds.get(dtype, 0), matmul_speed(dtype))
    run.outcomes = list({each.name: each for each in [*run.outcomes, outcome]}.values())
    print(f"{report.terminal(run, outcome)}\n  [{time.perf_counter() - start:.0f} s]\n", flush=True)
    return True


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="the workloads to run, or patterns such as zoo_* (default: all)")
    add("--list", action="store_true", help="list the workloads and stop")
    add("--rounds", type=int, default=7, help="turns for each contender (default: 7)")
    add("--no-torch-compile", action="store_true", help="leave out torch.compile, which compiles slowly")
    add("--xla-only", action="store_true", help="turn off the native kernels")
    add("--save", type=Path, metavar="JSON", help="keep the measurements in a file")
    add("--load", type=Path, metavar="JSON", help="start from a saved run, and repeat only the named ones")
    add("--write-docs", action="store_true", help="write the table and chart of docs/performance.md")
    return parser


if __name__ == "__main__":
    sys.exit(main())
