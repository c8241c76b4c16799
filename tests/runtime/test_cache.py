"""Programs are compiled once for an architecture: in a process, and through the disk for later ones."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.compiler import executable, stretches
from vbtensor.runtime import allocator, cache

X, Y = np.linspace(-1, 1, 8, dtype="f").reshape(4, 2), np.array([0, 1, 2, 0])


@pytest.fixture
def built(monkeypatch, tmp_path):
    """An entry for each program that is compiled, starting from empty caches."""
    found, build = [], executable._build
    monkeypatch.setattr(executable, "_build", lambda *args, **more: found.append(1) or build(*args, **more))
    monkeypatch.setattr(cache, "_chosen", tmp_path)
    as_in_a_new_process()
    return found


def as_in_a_new_process():
    executable._shared.clear()
    stretches._program.cache_clear()


def train(wrap, dropout=0.1, decay=0.01, lr=0.1):
    vb.manual_seed(0)
    model = layers.Sequential(layers.Linear(2, 3), layers.Dropout(dropout), layers.LeakyReLU(dropout))
    optimizer = training.AdamW(model.parameters(), lr, weight_decay=decay)

    @wrap
    def step(x, y):
        vb.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(3):
        step(X, Y)
    return model[0].weight.tolist()


def test_another_model_with_other_float_settings_shares_the_program(built, mode):
    train(mode)
    count = len(built)
    other = train(mode, dropout=0.4, decay=0.3, lr=0.05)
    assert len(built) == count > 0
    np.testing.assert_allclose(other, train(vb.op_by_op(), dropout=0.4, decay=0.3, lr=0.05), 1e-5)


def test_a_program_from_the_disk_gives_the_same_bits_and_a_damaged_one_is_replaced(built, mode, tmp_path):
    first, count = train(mode), len(built)
    as_in_a_new_process()
    assert (train(mode), len(built)) == (first, count)
    for file in (tmp_path / "programs").iterdir():
        file.write_bytes(file.read_bytes()[:100] + bytes(50) + file.read_bytes()[150:])
    for _ in range(2):
        as_in_a_new_process()
        assert (train(mode), len(built)) == (first, 2 * count)


def test_a_schedule_of_the_same_name_is_not_taken_for_an_earlier_one(built):
    found = []
    for rate in 0.1, 0.2:
        as_in_a_new_process()
        found.append(train(lambda f: f, lr=lambda _, rate=rate: rate))
    np.testing.assert_allclose(found, [train(vb.op_by_op(), lr=rate) for rate in (0.1, 0.2)], 1e-5)


def test_functions_that_differ_only_in_the_argument_they_use_are_kept_apart(built):
    assert [vb.jit(lambda *x, i=i: -x[i])(X[0], X[1]).tolist() for i in (0, 1)] == (-X[:2]).tolist()


def test_the_folder_is_private_and_one_that_is_not_is_left_alone(built, tmp_path):
    vb.jit(vb.sin)(X)
    assert (tmp_path / "programs").stat().st_mode & 0o777 == 0o700
    (tmp_path / "programs").chmod(0o777)
    as_in_a_new_process()
    vb.jit(vb.sin)(X), vb.jit(vb.cos)(X)
    assert (len(built), len(os.listdir(tmp_path / "programs"))) == (3, 1)


def test_nothing_is_kept_if_jax_is_told_so_or_the_folder_cannot_be_made(built, tmp_path, monkeypatch):
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        vb.jit(vb.sin)(X)
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    assert os.listdir(tmp_path) == []
    (tmp_path / "programs").touch()
    np.testing.assert_allclose(vb.jit(vb.cos)(X), np.cos(X), 1e-6)


def test_the_programs_used_longest_ago_make_room(built, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_FILES", 2)
    for function in vb.sin, vb.cos, vb.sin, vb.exp, vb.sin:
        as_in_a_new_process()
        vb.jit(function)(X)
    assert (len(built), len(os.listdir(tmp_path / "programs"))) == (3, 2)


def test_a_large_program_from_the_disk_is_split_once_that_repays(built, monkeypatch):
    def deep(x):
        kept = [x]
        for _ in range(5):
            kept.append(vb.roll(kept[-1] * kept[-1] + 0.1, int(x.shape[0] // 3)))
        return sum(kept[::-1]).max()

    monkeypatch.setattr(allocator, "_keeping", True)
    monkeypatch.setattr(executable, "_PAGED_IN", 2**29)
    x = vb.tensor(np.linspace(0, 0.5, 2**22, dtype="f"))
    expected = vb.jit(deep)(x).item()
    as_in_a_new_process()
    loaded = vb.jit(deep)
    assert (loaded(x).item(), len(built)) == (expected, 1)
    first = loaded._latest().executable._run
    assert [loaded(x).item() for _ in range(8)] == [expected] * 8
    assert loaded._latest().executable._run is not first


def test_a_second_process_compiles_no_step_and_finds_its_native_kernels(tmp_path):
    script = """
import sys, vbtensor as vb
from vbtensor import layers, training
from vbtensor.compiler import executable
if len(sys.argv) > 2:
    executable._build = None
vb.runtime.cache._chosen = vb.runtime.cache.Path(sys.argv[1])
vb.manual_seed(0)
model = layers.Linear(2, 3)
optimizer = training.AdamW(model.parameters())
model(vb.ones(2)).sum().backward()
optimizer.step()
print(model.bias.tolist())
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, tmp_path, *more]) for more in ([], ["again"])
    )
    assert first == second
