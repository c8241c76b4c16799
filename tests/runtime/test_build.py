"""When the kernels are built and used, and what happens when they cannot be."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor.kernels.native import SOURCES
from vbtensor.runtime import build


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    if build.compiler() is None:
        pytest.skip("needs Linux and a C++ compiler")


POOL = """
import vbtensor as vb

pool = vb.jit(lambda x: vb.max_pool2d(x, 2, return_indices=True)[1])
print(pool(vb.arange(64.0).reshape(1, 2, 2, 16)).sum().item(), "@vbtensor_" in pool.as_text())
"""


def run(program, *arguments, **variables):
    command, root = [sys.executable, "-c", program, *arguments], Path(__file__).parents[2]
    return subprocess.run(
        command, env=os.environ | variables, cwd=root, capture_output=True, text=True, check=True
    )


def test_without_a_compiler_xla_does_the_work_and_nothing_is_said_or_built(tmp_path):
    done = run(POOL, PATH=str(tmp_path), CXX="", XDG_CACHE_HOME=str(tmp_path))
    assert (done.stdout.split(), done.stderr, list(tmp_path.rglob("native"))) == (["888", "False"], "", [])


@pytest.mark.parametrize(("argument", "cause"), [("--no-such-flag", "no-such-flag"), ("'", "quotation")])
def test_a_compiler_that_fails_is_reported_and_xla_does_the_work(argument, cause):
    done = run(POOL, CXX=f"{build.compiler()[0]} {argument}")
    assert done.stdout.split() == ["888", "False"]
    assert "could not build its native pool kernels" in done.stderr and cause in done.stderr


def test_a_library_is_built_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(build.ctypes, "CDLL", Path)  # a loaded file must not be cut short
    path = build.library(SOURCES / "pool.cc", "float32")
    built, size = path.stat().st_mtime_ns, path.stat().st_size
    assert build.library(SOURCES / "pool.cc", "float32").stat().st_mtime_ns == built
    path.write_bytes(path.read_bytes()[:5000])
    assert build.library(SOURCES / "pool.cc", "float32").stat().st_size == size
    assert list(path.parent.iterdir()) == [path]


def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert build.library(SOURCES / "pool.cc", "float32").max_pool2d


def test_the_switch_holds_for_functions_that_were_already_compiled():
    pool, x = vb.jit(lambda x: vb.max_pool2d(x, 2, return_indices=True)[1]), vb.randn(1, 4, 4, 16)
    results = []
    try:
        for enable in True, False, True:
            assert vb.use_native_kernels(enable) is enable
            results.append(pool(x).tolist())
            assert ("@vbtensor_" in pool.as_text()) is enable
    finally:
        vb.use_native_kernels(True)
    assert results[0] == results[1] == results[2]


def test_the_switch_refuses_anything_but_a_bool():
    with pytest.raises(TypeError, match="True or False, got 'off'"):
        vb.use_native_kernels("off")


def test_an_export_needs_no_kernel_of_ours():
    def model(x):
        y = vb.max_pool2d(vb.conv2d(x, np.ones((1, 1, 2, 16), "float32") / 4), 2)
        return vb.scaled_dot_product_attention(y, y, y).array

    x = np.random.default_rng(0).normal(size=(2, 4, 96, 2)).astype("float32")
    run = jax.jit(model)
    assert run.lower(x).as_text().count("@vbtensor_") == 2
    exported = jax.export.export(run)(x)
    assert "custom_call" not in exported.mlir_module()
    np.testing.assert_allclose(exported.call(x), run(x), rtol=1e-5)


def test_a_report_counts_the_work_of_native_kernels():
    convolve = vb.jit(lambda x, filters: vb.conv2d(x, filters))
    convolve(vb.ones(2, 10, 10, 3), vb.ones(3, 3, 3, 5))
    assert "@vbtensor_conv2d" in convolve.as_text()
    assert convolve.report().flops == 2 * (2 * 8 * 8 * 5) * (3 * 3 * 3)
