import gc
import os
from collections import Counter

import jax
import jaxlib.version
import pytest

import vbtensor as vb
from vbtensor.runtime import build, cache

# Simulated devices, so that placement and data parallelism are tested on any machine.
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session", autouse=True)
def _own_programs(tmp_path_factory):
    """Tests neither meet the programs that the user has on disk nor push them out."""
    cache._chosen = tmp_path_factory.mktemp("programs")


def pytest_addoption(parser):
    parser.addoption("--check-leaks", action="store_true", help="run tests/compiler under jax.checking_leaks")
    parser.addoption("--xla-only", action="store_true", help="run as on a machine without a C++ compiler")
    parser.addoption("--optimized", action="store_true", help="have XLA make the code it makes for users")
    parser.addoption(
        "--quarter", type=int, metavar="N", help="of a test with over 30 cases, run the N-th quarter"
    )


def pytest_collection_modifyitems(config, items):
    if (turn := config.getoption("--quarter")) is not None:
        cases = Counter(item.function for item in items)
        items[:] = [x for i, x in enumerate(items) if cases[x.function] <= 30 or i % 4 == turn % 4]


def pytest_configure(config):
    # For the workers, which start after this: an idle BLAS thread spins on the core that another one needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if config.getoption("--xla-only"):
        build.compiler = lambda: None
    if not config.getoption("--optimized"):
        _compile_quickly()


def _compile_quickly():
    """Here and in child processes. XLA still rewrites and fuses a program, but LLVM does not optimize it."""
    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    if jaxlib.version.__version__.startswith("0.10."):  # a flag that XLA no longer knows ends the process
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])


@pytest.fixture
def fast_code():
    """For a test that spends its time running programs, not compiling them."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """JAX's caches keep millions of objects, which each later collection would go through again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def xla_only():
    """For tests of the XLA forms, in whose place the native kernels would run."""
    vb.use_native_kernels(False)
    yield
    vb.use_native_kernels(True)


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    """A decorator: `vb.jit`, or one that does nothing."""
    return vb.jit if request.param == "compiled" else lambda function: function
