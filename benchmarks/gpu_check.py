"""Test vbtensor on the default accelerator, time it beside its peers, and write one report."""

import argparse
import dataclasses
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several processes share the device

import jax

from benchmarks import accelerator, runner
from benchmarks.case import OURS, PLAIN
from benchmarks.measure import race
from benchmarks.results import Race, Timing

TESTS = [
    "tests/ops/test_table.py",
    "tests/ops/test_attention.py",
    "tests/compiler",
    "tests/layers",
    "tests/examples",
]
TEST_SECONDS, ALL_SECONDS = 270, 570


def _run(arguments, seconds, **env):
    """Python's exit status, or None if it was stopped at the limit, and its output."""
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    env = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"} | env
    with subprocess.Popen([sys.executable, *arguments], cwd=runner.ROOT, env=env, **options) as child:
        try:
            output = child.communicate(timeout=max(seconds, 0))[0]
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(child.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            return None, child.communicate()[0]
    return child.returncode, output


def tested(is_small, seconds):
    """Whether all passed, and the lines of the report. The tests' bounds assume full float32 products."""
    workers = ["-n", str(min(len(os.sched_getaffinity(0)), 12))] if importlib.util.find_spec("xdist") else []
    chosen = [*TESTS, "-k", "test_table and swish"] if is_small else [*TESTS, *workers]
    status, output = _run(
        ["-m", "pytest", "-v", "--tb=short", *chosen], seconds, JAX_DEFAULT_MATMUL_PRECISION="highest"
    )
    results = [line for line in output.splitlines() if re.search(r"\[ *\d+%\]", line)]
    failed = [line for line in results if re.search(r"\b(FAILED|ERROR)\b", line)]
    lines = [f"{sum('PASSED' in line for line in results)} passed and {len(failed)} failed."]
    if status is None:
        lines.append(
            f"They were stopped after {seconds:.0f} s. For all of them: python -m pytest {' '.join(TESTS)}"
        )
    if failed or status:
        lines += [
            "",
            "```",
            *failed[:50],
            output.rpartition("= FAILURES =")[2][-20000:] if status else "",
            "```",
        ]
    return status == 0, lines


def timed(jobs, is_small, deadline):
    """Whether all ran and agreed, and the lines of the report."""
    lines = [
        "Milliseconds for a training step. A ratio is the peer's time over ours compiled; the target for "
        "JAX is 0.97.",
        "", "| Model | dtype | Compiled | Plain loop | Hand-written JAX | PyTorch |",
        "|---|---|--:|--:|--:|--:|",
    ]  # fmt: skip
    errors = []
    for name, dtype in jobs:
        status, output = _run(
            ["-m", __spec__.name, "--time", name, dtype, *["--miniature"] * is_small],
            deadline - time.monotonic(),
        )
        if status != 0:
            errors += [
                "",
                f"`{name}` in {dtype} "
                + ("ran out of time." if status is None else f"failed:\n```\n{output[-3000:]}\n```"),
            ]
            continue
        found = json.loads(next(line for line in output.splitlines() if line.startswith('{"label"')))
        result = Race(**found | {"timings": {who: Timing(**each) for who, each in found["timings"].items()}})
        peers = {
            c.peer: f"{c.timing.median * 1e3:.3g} ({c.ratio:.2f}{', **missed**' * c.missed})"
            for c in result.comparisons()
        }
        cells = [f"{result.timings[who].median * 1e3:.3g}" for who in (OURS, PLAIN)]
        cells += [peers["plain JAX"], peers.get("PyTorch", "not installed")]
        lines.append(f"| {name} | {dtype} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    return not errors, lines + errors


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/gpu-check.md"), help="default out/gpu-check.md")
    parser.add_argument("--miniature", action="store_true", help="a little of each part, on any device")
    parser.add_argument(
        "--time", nargs=2, metavar=("MODEL", "DTYPE"), help="time only this, and print it as JSON"
    )
    args = parser.parse_args(argv)
    start, device = time.monotonic(), jax.devices()[0]
    if args.time:
        print(
            json.dumps(
                dataclasses.asdict(
                    race(accelerator.case(*args.time, args.miniature), 1 if args.miniature else 5)
                )
            )
        )
        return 0
    if device.platform == "cpu" and not args.miniature:
        print(
            'JAX sees no accelerator, so nothing was checked. For an NVIDIA GPU: pip install ".[cuda,test]"',
            file=sys.stderr,
        )
        return 2
    jobs = [(name, dtype) for name in accelerator.MODELS for dtype in ("float32", "bfloat16")]
    passed, tests = tested(args.miniature, TEST_SECONDS)
    print(tests[0], flush=True)
    agreed, times = timed(
        jobs[:1] + jobs[3::2] if args.miniature else jobs, args.miniature, start + ALL_SECONDS
    )
    versions = ", ".join(f"{name} {version}" for name, version in runner.versions(True).items())
    title = [
        f"# vbtensor on {device.device_kind}{', in miniature' * args.miniature}",
        "",
        f"{versions}. It took {time.monotonic() - start:.0f} s.",
    ]
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(
        "\n".join([*title, "", "## Tests", "", *tests, "", "## Times", "", *times, ""]), encoding="utf-8"
    )
    print(f"wrote {args.out}{'' if passed and agreed else ', which says what went wrong'}")
    return 0 if passed and agreed else 1


if __name__ == "__main__":
    sys.exit(main())
