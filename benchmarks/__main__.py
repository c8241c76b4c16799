"""Time vbtensor beside its peers. A ratio is the peer's time over ours, so above 1 we are faster."""

import argparse
import dataclasses
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import report, runner
from benchmarks.measure import matmul_speed
from benchmarks.results import Run


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads to run (default: all)")
    parser.add_argument("--list", action="store_true", help="list the workloads and stop")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender (default: 7)")
    parser.add_argument("--no-torch-compile", action="store_true", help="leave it out: it compiles slowly")
    parser.add_argument("--save", type=Path, metavar="JSON", help="keep the measurements in a file")
    args = parser.parse_args(argv)

    found, broken = runner.discover()
    for module, error in broken.items():
        print(f"{module} does not import: {error!r}", file=sys.stderr)
    if args.list:
        print("\n".join(f"{name:<18}{workload.description}" for name, workload in found.items()))
        return 0
    if unknown := [name for name in args.names if name not in found]:
        parser.error(f"no workload named {', '.join(unknown)}; choose from {', '.join(found)}")
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {args.rounds}")

    run = Run(runner.cpu_name(), runner.versions(), args.rounds)
    failed = [] if args.names else list(broken)
    for name in args.names or found:
        start = time.perf_counter()
        try:
            outcome = runner.run_apart(found[name], args.rounds, ["torch.compile"] * args.no_torch_compile)
        except subprocess.CalledProcessError:
            failed.append(name)
            continue
        for dtype in {race.dtype for race in outcome.races if race.flops} - set(run.matmul_speeds):
            run.matmul_speeds[dtype] = matmul_speed(dtype)
        run.outcomes.append(outcome)
        print(f"{report.terminal(run, outcome)}\n  [{time.perf_counter() - start:.0f} s]\n", flush=True)
    print(report.machine(run))
    if args.save:
        args.save.parent.mkdir(parents=True, exist_ok=True)
        args.save.write_text(json.dumps(dataclasses.asdict(run), indent=1))
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
