"""Find the workloads, and run each in a process of its own."""

import importlib
import importlib.metadata
import multiprocessing
import os
import pkgutil
import platform
import re
import sys
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax

import vbtensor as vb
from benchmarks import workloads
from benchmarks.case import Figure, Workload
from benchmarks.measure import race
from benchmarks.results import Outcome

ROOT = Path(__file__).parent.parent


def discover() -> tuple[dict[str, Workload], dict[str, Exception]]:
    """The workloads by name, and the error of each file that does not import."""
    found: dict[str, Workload] = {}
    broken = {}
    for info in pkgutil.iter_modules(workloads.__path__, f"{workloads.__name__}."):
        try:
            module = importlib.import_module(info.name)
        except Exception as error:  # reported by the caller, so that the other files can still run
            broken[info.name] = error
            continue
        for value in vars(module).values():
            if isinstance(value, Workload) and found.setdefault(value.name, value) is not value:
                raise ValueError(f"Two workloads are named {value.name}; rename the one in {info.name}.")
    return found, broken


def run_here(workload: Workload, rounds: int, leave_out: Collection[str] = ()) -> Outcome:
    """Run a workload in this process."""
    jax.jit(lambda x: x + 1)(0.0)  # starting XLA is not part of the first contender's compile time
    outcome = Outcome(workload.name, workload.description)
    for item in workload.items():
        if isinstance(item, Figure):
            outcome.figures.append(item)
        else:
            outcome.races.append(race(item, rounds, leave_out))
    return outcome


def run_apart(
    workload: Workload, rounds: int, leave_out: Collection[str] = (), native: bool = True
) -> Outcome:
    """Run a workload in a new process, and raise what it raises."""
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    # Each process is forked from one that has only imported these, which saves seconds a workload.
    # One that is not installed is passed over.
    context.set_forkserver_preload(["jax", "optax", "torch", "torch._dynamo"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_run_named, workload.module, workload.name, rounds, leave_out, native).result()


def _run_named(module: str, name: str, rounds: int, leave_out: Collection[str], native: bool) -> Outcome:
    jax.config.update("jax_enable_compilation_cache", False)  # so that a first call compiles
    if not native:
        vb.use_native_kernels(False)
    return run_here(getattr(importlib.import_module(module), name), rounds, leave_out)


def _cpu_info() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def cpu_has(instructions: str) -> bool:
    return instructions in _cpu_info().split()


def cpu_name() -> str:
    """The processor, its widest x86 vector instructions and the cores in use."""
    model = re.search(r"^model name\s*: (.+)$", _cpu_info(), re.MULTILINE)
    name = model[1] if model else platform.processor() or platform.machine()
    vectors = " (AVX-512)" if cpu_has("avx512f") else " (AVX2)" if cpu_has("avx2") else ""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}{vectors}, {cores} cores"


def versions(native: bool) -> dict[str, str]:
    """Of Python, of each library in the races that is installed, and whether our C++ kernels run."""
    found = {"Python": platform.python_version()}
    for package in ("jax", "optax", "torch", "onnxruntime", "flax", "equinox", "numba", "scipy"):
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return found | {"native kernels": "on" if native and vb.use_native_kernels() else "off"}
