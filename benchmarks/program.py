"""Time a PyTorch program as a whole process, on PyTorch and on vbtensor.torch. Run this in its folder."""

import argparse
import os
import statistics
import subprocess
import sys
import time


def seconds(command: list[str]) -> float:
    started, settings = time.perf_counter(), {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    subprocess.run([sys.executable, *command], env=os.environ | settings, check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side (default: 3)")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script and its arguments")
    args = parser.parse_args(argv)
    if not args.command or args.rounds < 1:
        parser.error("give a script, and at least one round")
    sides = {
        "PyTorch": args.command,
        "vbtensor.torch, compiling afresh": ["-m", "vbtensor.torch", *args.command],
    }
    turns = [[seconds(command) for command in sides.values()] for _ in range(args.rounds)]
    for name, times in zip(sides, zip(*turns, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.1f} s ({min(times):.1f}-{max(times):.1f})")


if __name__ == "__main__":
    main()
