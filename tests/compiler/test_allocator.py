"""When vbtensor tunes the C allocator, and when it leaves it alone."""

import platform
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import vbtensor as vb
from vbtensor.compiler import allocator

FAULTS = """
import resource, vbtensor as vb

def faults():
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        bytearray(48 * 2**20)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

faults()
vb.jit(lambda x: x + 1)(vb.ones(2))
faults()
vb.keep_freed_memory(False)
faults()
"""
LIBC, VERSION = platform.libc_ver()


@pytest.fixture
def settings(monkeypatch):
    """What the allocator is told, in a process that has not compiled yet."""
    told = []
    monkeypatch.setattr(allocator, "_keeping", None)
    monkeypatch.setattr(allocator, "_configure", lambda **values: told.append(values) or True)
    return told


@pytest.mark.skipif(LIBC != "glibc" or [*map(int, VERSION.split("."))] < [2, 35], reason="needs glibc 2.35")
def test_a_large_block_is_reused_after_the_first_compile_and_not_before():
    output = subprocess.check_output([sys.executable, "-c", FAULTS], cwd=Path(__file__).parents[2])
    imported, compiled, turned_off = map(int, output.split())
    assert compiled * 10 < min(imported, turned_off)


def test_it_is_tuned_once(settings):
    allocator.keep_by_default()
    allocator.keep_by_default()
    assert len(settings) == 1


def test_turning_it_off_beforehand_leaves_the_allocator_alone(settings):
    assert vb.keep_freed_memory(False) is False
    allocator.keep_by_default()
    assert settings == []


@pytest.mark.parametrize("name", ["MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES"])
def test_the_users_own_glibc_settings_are_respected(name, settings, monkeypatch):
    monkeypatch.setenv(name, "glibc.malloc.top_pad=1" if name == "GLIBC_TUNABLES" else "1")
    allocator.keep_by_default()
    assert settings == []


def test_anything_but_a_bool_is_refused():
    with pytest.raises(TypeError, match="True or False, got 'off'"):
        vb.keep_freed_memory("off")


def split_options(size, count):
    """The option that a program with `count` arrays of `size` floats in its scratch is given, if any."""

    def function(x):
        arrays = [x]
        for _ in range(count):
            arrays.append(jnp.sort(arrays[-1] + 1))
        return jnp.sort(sum(arrays[::-1]))[0]

    made = {}

    def jit(options):
        made[run := jax.jit(function, compiler_options=options)] = options
        return run

    return list(made[allocator.keeping_scratch(jit, [jax.ShapeDtypeStruct((size,), "float32")])].values())


def test_only_a_large_scratch_of_arrays_that_fit_is_split(monkeypatch, capfd):
    monkeypatch.setattr(allocator, "_keeping", True)
    assert split_options(2**10, 5) == split_options(2**24, 2) == []
    assert split_options(2**22, 5) == [31 * 2**20]
    assert split_options(10 * 2**20, 2) == [42.5 * 2**20]
    assert capfd.readouterr().err == ""
    monkeypatch.setattr(allocator, "_MOST_KEPT", 2**25)
    assert split_options(2**22, 5) == []


def test_nothing_is_split_if_freed_memory_is_not_kept(monkeypatch):
    monkeypatch.setattr(allocator, "_keeping", False)
    assert split_options(2**22, 5) == []


def test_nothing_is_split_while_programs_are_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(allocator, "_keeping", True)
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    try:
        assert split_options(2**22, 5) == []
    finally:
        jax.config.update("jax_compilation_cache_dir", before)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x.cumsum(1) * 2).max(0), (400_000, 17)),
        (lambda x: abs(jnp.fft.fft(x)).sum(), (1500, 4096)),
    ],
)
def test_arrays_that_xla_pads_or_that_are_complex_cause_no_warning(function, shape, monkeypatch, capfd):
    monkeypatch.setattr(allocator, "_keeping", True)
    x = jax.ShapeDtypeStruct(shape, "float32")
    allocator.keeping_scratch(lambda options: jax.jit(function, compiler_options=options), [x]).lower(
        x
    ).compile()
    assert capfd.readouterr().err == ""
