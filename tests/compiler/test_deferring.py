"""What a replay would drop or freeze makes `vb.jit` run the Python on every call."""

import functools
import inspect
import io
import itertools
import logging
import math
import os
import random
import signal
import time
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.extend import dry_run

X = np.array([[1.0, 2.0], [3.0, -1.0]], np.float32)
CALLS = 0


class Holder(vb.Module):
    def __init__(self, held, read):
        super().__init__()
        self.held, self.read = held, read

    def forward(self, x):
        return x * self.read(self.held)


def count_in_a_global(x):
    global CALLS
    CALLS += 1
    return x * CALLS


def counting(kind):
    """A function that multiplies by 1, 2, 3 and so on, keeping its count in this kind of place."""
    n, box, table, array = 0, types.SimpleNamespace(n=0), {}, np.zeros(1)
    stream, text, log, home = itertools.count(1), io.StringIO("123456"), [], type("Home", (), {"n": 0})
    module = Holder(0, None)

    def cell(x):
        nonlocal n
        n += 1
        return x * n

    def attribute(x, owner=box):
        owner.n = owner.n + 1
        return x * owner.n

    def on_a_module(x):
        module.held += 1
        return x * module.held

    def alias(x):
        for same in [log]:
            same += [x]
        return x * len(log)

    def key(x):
        table["n"] = table.get("n", 0) + 1
        return x * table["n"]

    return {
        "cell": cell,
        "attribute": attribute,
        "class": functools.partial(attribute, owner=home),
        "module": on_a_module,
        "alias": alias,
        "key": key,
        "append": lambda x: (log.append(x), x * len(log))[1],
        "array": lambda x: x * np.add(array, 1, out=array)[0],
        "iterator": lambda x: x * next(stream),
        "held iterator": Holder(stream, next),
        "held list": Holder(log, lambda held: (held.append(0), len(held))[1]),
        "file": lambda x: x * int(text.read(1)),
    }[kind]


KINDS = "cell,attribute,class,module,alias,key,append,array,iterator,held iterator,held list,file"


@pytest.mark.parametrize("kind", KINDS.split(","))
def test_a_count_goes_up_once_a_call(kind):
    f = vb.jit(counting(kind))
    assert [f(vb.ones(())).item() for _ in range(4)] == [1, 2, 3, 4]
    assert (f.trace_count, f.report().way) == (1, "deferred")


def test_a_global_does_too(monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    f = vb.jit(count_in_a_global)
    assert [f(vb.ones(())).item() for _ in range(3)] == [1, 2, 3] and CALLS == 3


def test_an_assignment_that_changed_nothing_at_first_is_made_when_it_would():
    state = types.SimpleNamespace(dirty=True)

    @vb.jit
    def touch():
        state.dirty = True

    touch()
    state.dirty = False
    touch()
    assert state.dirty


def test_output_appears_once_a_call_with_real_values_and_the_report_names_its_line(capsys, caplog):
    class Loud(vb.Module):
        def forward(self, x):
            print(x.sum().item())
            logging.getLogger("train").warning("step")
            return x

    line, model = inspect.currentframe().f_lineno - 4, layers.Sequential(layers.ReLU(), Loud())
    f = vb.jit(model)
    f(X), f(2 * X)
    assert capsys.readouterr().out == "6.0\n12.0\n" and caplog.messages == ["step"] * 2
    assert f.report().reason == f"it uses `print`, at {__file__}:{line}"


def test_the_environment_the_clock_and_files_are_read_on_every_call(monkeypatch, tmp_path):
    path = tmp_path / "k"
    readers = [
        lambda: int(os.environ["K"]),
        lambda: int(os.getenv("K")),
        lambda: int(path.read_text()),
        lambda: int(Path(str(path)).read_bytes()),
        lambda: int(np.loadtxt(path)),
    ]
    functions = list(map(vb.jit, readers))
    for k in 2, 5:
        monkeypatch.setenv("K", str(k))
        path.write_text(str(k))
        assert [f() for f in functions] == [k] * 5
    clock = vb.jit(lambda: time.perf_counter_ns())
    assert clock() < clock()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: np.random.rand(),
        lambda: np.random.default_rng().random(),
        lambda xp=np: xp.random.rand(),
        np.random.default_rng(0).random,
        random.random,
    ],
)
def test_a_draw_on_the_host_is_made_anew(draw):
    f = vb.jit(lambda x: x * draw())
    assert len({f(vb.ones(())).item() for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.sum().item(),
        lambda x: 1 if x.sum() > 0 else 0,
        lambda x: x.numpy().max(),
        lambda x: x[x > 0].shape,
        lambda x: float(x[0, 0]),
    ],
)
def test_values_can_be_read_and_branched_on(use):
    f = vb.jit(use)
    assert [f(X), f(-X)] == [use(vb.tensor(X)), use(vb.tensor(-X))]
    assert f"{__file__}:{use.__code__.co_firstlineno}" in f.report().reason


def test_tensors_may_be_kept_anywhere():
    model, kept, state = layers.Identity(), [], {"h": vb.ones(1)}
    cached = functools.lru_cache(lambda n: vb.ones(n) * 2)
    for _ in range(2):
        vb.jit(lambda x: setattr(model, "last", x * 2))(X)
        vb.jit(lambda x: kept.append(x * 2))(X)
        vb.jit(lambda state: state.update(h=state["h"] + 1))(state)
        assert vb.jit(lambda: cached(1) + 1)().item() == 3
    boxed = vb.jit(lambda x: types.SimpleNamespace(y=x * 2))(X)
    assert [y.tolist() for y in (model.last, *kept, boxed.y)] == [(2 * X).tolist()] * 4
    assert state["h"].item() == 3 and cached(1).item() == 2


def test_backward_crosses_a_compiled_function_from_either_side():
    first, second = layers.Linear(2, 2), layers.Linear(2, 1)
    parameters = [*first.parameters(), *second.parameters()]
    wanted = vb.grad(second(first(X)).sum(), parameters)
    inner = vb.jit(first)
    for run in (
        lambda: second(inner(X)).sum().backward(),
        lambda: vb.jit(lambda h: second(h).sum().backward())(first(X)),
    ):
        run()
        for p, gradient in zip(parameters, wanted, strict=True):
            np.testing.assert_allclose(p.grad.numpy(), gradient.numpy(), rtol=1e-6)
            p.grad = None
    assert (
        "backward() may go through its result" in inner.report().reason and "dot_general" in inner.as_text()
    )
    with vb.no_grad():
        inner(X)
    assert inner.report().way == "compiled"


def test_an_exception_leaves_what_the_plain_call_would_and_decides_nothing():
    total = vb.zeros(())

    @vb.jit
    def add(x):
        total.add_(1)
        return x + vb.ones(2)

    with pytest.raises(ValueError, match="add: "):
        add(vb.ones(3))
    add(vb.ones(2))
    assert (total.item(), add.report().way) == (2, "compiled")


def test_a_function_that_catches_everything_still_runs_whole(capsys):
    class Loud(vb.Module):
        def forward(self):
            print("ran")

    loud = Loud()

    @vb.jit
    def careful():
        try:
            loud()
        except BaseException:
            return "caught"

    assert (careful(), careful(), capsys.readouterr().out) == (None, None, "ran\nran\n")


def test_a_value_that_changes_on_every_call_stops_being_traced():
    cfg = types.SimpleNamespace()
    f = vb.jit(lambda x: x * cfg.k)
    assert [f(vb.ones(())).item() for cfg.k in range(20)] == list(range(20))
    assert f.trace_count < 10 and "`cfg.k` keeps changing" in f.report().reason
    f.reset()
    assert (f(vb.ones(())).item(), f.report().way) == (19, "compiled")


def test_what_a_signal_handler_changes_during_a_trace_stays():
    flags = {"stop": False}
    before = signal.signal(signal.SIGTERM, lambda *_: flags.update(stop=True))
    # To the guards this is a function of NumPy's, so the trace goes on.
    trigger = eval("lambda: go(15)", {"__name__": "numpy", "go": signal.raise_signal})
    try:
        dry_run(lambda: (flags.copy(), trigger()))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert flags == {"stop": True}


def test_local_lists_dicts_and_pure_libraries_leave_a_step_compiled():
    @vb.jit
    def f(x):
        parts, named = [], {}
        for i, k in enumerate(itertools.accumulate([1, 2])):
            parts.append(x * math.sqrt(k) * np.float32(np.log(2)) + jax.numpy.ones(()))
            named[f"{i}"] = parts[-1]
        return named

    f(X)
    assert f.report()[3:5] == ("compiled", None)


def test_several_devices_give_the_plain_result_and_say_so():
    log = []
    f = vb.jit(lambda x: log.append(x.sum()), devices=jax.devices()[:2])
    with pytest.warns(RuntimeWarning, match="on one device, as it changes `log`"):
        f(X)
    f(X)
    assert [x.item() for x in log] == [5, 5]


def test_fit_runs_a_model_that_reads_values_and_still_calls_off_a_step_that_diverges(tmp_path):
    class Reading(layers.BatchNorm):
        def forward(self, x):
            seen.append(x.max().item())
            return super().forward(x)

    seen, model = [], layers.Sequential(Reading(2), layers.Linear(2, 2))
    optimizer, data = training.AdamW(model.parameters()), [(np.vstack([X, X]),) * 2] * 3
    options = {"metrics": {"own": lambda p, t: (p - t).abs().mean()}, "checkpoint": tmp_path / "run"}
    for epochs in 1, 2:
        history = training.fit(model, optimizer, layers.mse_loss, data, epochs, **options)
    assert len(history["own"]) == 2 and len(seen) >= 6
    before = [x.tolist() for x in model.state_dict().values()]
    with pytest.raises(FloatingPointError, match="the loss became nan"):
        training.fit(model, optimizer, layers.mse_loss, [(X * np.nan, X)])
    assert [x.tolist() for x in model.state_dict().values()] == before
