"""Plain code is deferred: it runs as one program where that pays, and behaves as if it ran op by op."""

import gc
import threading

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import extend, layers, training
from vbtensor.compiler import stretches
from vbtensor.core import deferred

X = np.random.default_rng(0).normal(size=(4, 6, 6, 2)).astype("float32")
Y = np.array([0, 1, 2, 1])


@pytest.fixture
def launches(monkeypatch):
    """The program of each stretch that runs as one."""
    found, launch = [], stretches._Program.launch
    monkeypatch.setattr(
        stretches._Program, "launch", lambda self, s: (found.append(self), launch(self, s))[1]
    )
    vb.manual_seed(0)
    return found


def classifier(p=0.1, **settings):
    model = layers.Sequential(
        layers.Conv2D(2, 3, 3), layers.ReLU(), layers.MaxPool2D(2), layers.BatchNorm(3), layers.Flatten(),
        layers.Dropout(p), layers.Linear(12, 3),
    )  # fmt: skip
    return model, training.AdamW(model.parameters(), **settings)


def train(model, optimizer, steps, x=X, y=Y, read="after"):
    losses = []
    for _ in range(steps):
        loss = layers.cross_entropy(model(x), y)
        losses += [loss.item()] if read == "before" else []
        loss.backward()
        losses += [loss.item()] if read == "between" else []
        training.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses += [loss.item()] if read == "after" else []
    return losses


def weights(model):
    return [x.tolist() for x in model.state_dict().values()]


@pytest.mark.parametrize(("read", "programs"), [("after", 1), ("between", 2), ("before", 2)])
def test_a_step_is_one_program_from_the_first_and_gives_what_op_by_op_does(launches, read, programs):
    found = train(*classifier(), 4, read=read)
    assert len(set(launches)) == programs and len(launches) == 4 * programs
    vb.manual_seed(0)
    with vb.op_by_op():
        np.testing.assert_allclose(found, train(*classifier(), 4), rtol=1e-5)
    assert len(launches) == 4 * programs


def test_a_step_has_the_fusions_of_jit_and_does_no_work_twice(launches):
    train(*classifier(), 1)
    (program,) = launches
    names = [op.name for op in program.ops]
    assert names.count("conv2d_relu_max_pool2d") == names.count("linear") == 1 and "conv2d" not in names


def test_other_weights_rates_and_settings_run_the_same_program(launches):
    for p, decay in (0.1, 0.01), (0.3, 0.2):
        model, optimizer = classifier(p, weight_decay=decay)
        for step in range(1, 4):
            optimizer.lr = 0.01 / step
            train(model, optimizer, 1)
    assert len(set(launches)) == 1


def test_what_a_loop_does_beside_the_step_compiles_no_second_step(launches):
    model, optimizer = classifier()
    total = 0
    for step in range(1, 5):
        loss = layers.cross_entropy(model(X * (1 / step)), Y) * (1 / step)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = total + loss.detach() * (2 if step % 2 else loss.detach())
    assert np.isfinite(total.item()) and len(set(launches)) == 1


def test_weights_are_updated_in_their_own_memory_unless_someone_holds_them(launches):
    model, optimizer = classifier()
    weight = model[-1].weight
    train(model, optimizer, 1)
    array = weight._value.array
    train(model, optimizer, 1)
    assert array.is_deleted()
    for keep in (lambda: weight.array), weight.numpy, weight.detach, weight.clone, lambda: weight[:]:
        before, kept = np.array(weight._value.array).tolist(), keep()
        train(model, optimizer, 2)
        assert kept.tolist() == before != weight.tolist()


def test_code_that_does_not_repeat_compiles_no_stretch(launches):
    model = classifier()[0]
    for _ in range(3):
        (vb.randn(3, 3).exp() @ vb.ones(3)).sum().item()
        with vb.no_grad():
            model(X).numpy()
    assert not launches


def test_a_loop_without_gradients_is_compiled_once_it_has_repeated_and_stays_small(launches):
    model, total = classifier()[0].eval(), 0
    with vb.no_grad():
        for _ in range(700):
            total += (model(X).argmax(1) == Y).sum()
            assert len(deferred.local.pending.values) < 40
        assert total.item() == 700 * (model(X).argmax(1) == Y).sum().item()
    assert len(set(launches)) == 1


def test_a_new_length_in_every_batch_stops_compiling_steps(launches, monkeypatch):
    monkeypatch.setattr(deferred, "_FIRST_SIGHTS", 2)
    model = layers.Linear(1, 1)
    optimizer = training.SGD(model.parameters())
    for length in 1, 2, 3, 4, 1:
        model(np.ones((length, 1), "f")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (len(launches), len(set(launches))) == (3, 2)


def test_a_weight_that_was_set_by_hand_does_not_split_the_first_step(launches):
    model = layers.Sequential(layers.Linear(2, 2), layers.Tanh(), layers.Linear(2, 1))
    with vb.no_grad():
        model[2].weight.mul_(0.5)
    optimizer = training.SGD(model.parameters())
    for _ in range(2):
        model(np.ones((3, 2), "f")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (len(launches), len(set(launches))) == (2, 1)


def test_each_new_model_is_compiled_at_first_sight(launches, monkeypatch):
    monkeypatch.setattr(deferred, "_FIRST_SIGHTS", 2)
    for width in 1, 2, 3, 4:
        model = layers.Linear(width, 1)
        optimizer = training.SGD(model.parameters())
        model(np.ones((3, width), "f")).sum().backward()
        optimizer.step()
    assert len(set(launches)) == 4


@pytest.mark.parametrize(("lengths", "programs"), [([8, 9, 8, 9, 8, 9], 0), ([8, 8, 8, 8], 2)])
def test_a_step_with_a_loop_is_compiled_only_if_it_comes_in_a_row(launches, lengths, programs):
    cell = layers.Linear(2, 2)
    optimizer = training.SGD(cell.parameters(), lr=0.1)
    for length in lengths:
        h = vb.tensor(X[0, 0])
        for _ in range(length):
            h = cell(h).tanh()
        h.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert len(launches) == programs


def test_a_loop_that_reads_nothing_holds_a_bounded_number_of_ops():
    x = vb.zeros(())

    def census(count):
        nonlocal x
        for _ in range(count):
            x = x + 1.0
        gc.collect()
        return len(gc.get_objects())

    assert census(deferred._MOST_VALUES * 4) > census(deferred._MOST_VALUES * 4) - 100
    assert x.item() == deferred._MOST_VALUES * 8


def test_a_seed_repeats_a_run_bit_for_bit_whatever_has_been_compiled(launches, monkeypatch):
    monkeypatch.setattr(deferred, "_DISPATCH", 0.01)  # so that the evaluation is compiled on the way

    def run():
        vb.manual_seed(1)
        model, optimizer = classifier()
        found, before = [], len(launches)
        for _ in range(5):
            found += train(model, optimizer, 1)
            with vb.no_grad():
                found.append((model(X).softmax() * 3.3 + 0.1).sum().item())
        return found, len(launches) - before

    first = run()
    assert 5 < first[1] < 10 and run() == first


@pytest.mark.parametrize("read", ["after", "before"])
def test_a_resumed_run_equals_an_unbroken_one(launches, tmp_path, read):
    model, optimizer = classifier()
    train(model, optimizer, 3, read=read)
    training.save(tmp_path / "run.safetensors", model=model, optimizer=optimizer)
    unbroken = train(model, optimizer, 3, read=read), weights(model)
    vb.manual_seed(5)
    stretches._program.cache_clear()
    model, optimizer = classifier()
    training.load(tmp_path / "run.safetensors", model=model, optimizer=optimizer)
    assert (train(model, optimizer, 3, read=read), weights(model)) == unbroken


def test_a_numpy_array_is_read_when_it_is_passed():
    data = np.ones(3, "f")
    results = [vb.ones(3) * data, vb.tensor(data) + 0, vb.square(data)]
    data[:] = 5
    assert [y.tolist() for y in results] == [[1, 1, 1]] * 3


def test_mistakes_are_raised_at_their_line_and_change_no_weight():
    model, optimizer = classifier()
    train(model, optimizer, 1)
    before = [p.tolist() for p in model.parameters()]
    with pytest.raises(ValueError, match="add: "):
        model(X) + vb.ones(5)
    with pytest.raises(ValueError, match="different devices"):
        (vb.ones(2, device="cpu:0") * 2) + (vb.ones(2, device="cpu:1") * 2)
    with pytest.raises(IndexError, match="label 3 is out of range") as caught:
        train(model, optimizer, 1, y=vb.tensor(Y) + 1)
    assert any("cross_entropy(model(x), y)" in str(entry.statement) for entry in caught.traceback)
    assert [p.tolist() for p in model.parameters()] == before


def test_a_step_that_fails_late_leaves_the_state_and_what_did_not_fail(launches):
    @jax.custom_jvp
    def spoilt(x):
        return x

    spoilt.defjvp(lambda *_: 1 / 0)
    model, optimizer = classifier()
    before, innocent = weights(model), vb.ones(()) * 3
    extend.apply(spoilt, model(X) * innocent).sum().backward()
    with pytest.raises(ZeroDivisionError):
        optimizer.step()
    assert weights(model) == before and all(p.grad is None for p in model.parameters())
    assert innocent.item() == 3 and np.isfinite(train(model, optimizer, 2)).all()


def test_an_op_keeps_the_settings_of_its_line_and_a_key_stays_free_to_move(launches):
    with jax.default_device(jax.devices()[2]):
        far = vb.exp(np.ones(2, "f"))
    assert far.device == far.array.device == jax.devices()[2]
    model, optimizer = classifier()
    model.to("cpu:1")
    train(model, optimizer, 2)
    assert launches and model[0].weight.device == jax.devices()[1]
    assert vb.dropout(vb.ones(2, device="cpu:3")).array.device == jax.devices()[3]


def test_a_pending_value_can_be_used_inside_jit_and_jax():
    def pending():
        return vb.ones(2) * 3

    a, b, c = pending(), pending(), pending()
    assert jax.jit(lambda x: (a * x).array)(2.0).tolist() == vb.jit(lambda x: b * x)(2.0).tolist() == [6, 6]
    assert repr(c) == "Tensor([3., 3.], shape=(2,), dtype=float32)"


def test_threads_train_side_by_side_and_hand_over_pending_values():
    def run(seed, found):
        with vb.rng(seed):
            model, optimizer = classifier()
            found[seed] = train(model, optimizer, 20), model(X) * 2

    alone, together = {}, {}
    for seed in 0, 1:
        thread = threading.Thread(target=run, args=(seed, alone))
        thread.start(), thread.join()
    threads = [threading.Thread(target=run, args=(seed, together)) for seed in (0, 1)]
    for action in "start", "join":
        for thread in threads:
            getattr(thread, action)()
    for seed in 0, 1:
        assert alone[seed][0] == together[seed][0] and (alone[seed][1] == together[seed][1]).all()


@pytest.mark.parametrize("optimized", [True, False])
def test_a_resumed_run_that_updates_weights_by_hand_equals_an_unbroken_one(optimized, tmp_path):
    x = np.linspace(-1, 1, 12, dtype="f").reshape(4, 3)

    def start():
        vb.manual_seed(0)
        model = layers.Sequential(layers.Linear(3, 4), layers.Tanh(), layers.Linear(4, 3))
        return model, training.SGD(model.parameters(), lr=0.05) if optimized else None

    def run(stop):
        model, optimizer = start()
        for i in range(500):
            if i == stop:
                training.save(tmp_path / "run", model=model)
                model, optimizer = start()
                training.load(tmp_path / "run", model=model, restore_random=True)
            vb.mse_loss(model(x), x[::-1]).backward()
            if optimized:
                optimizer.step()
            with vb.no_grad():
                for p in model.parameters():
                    p.copy_(p * 0.99 + 0.003 - 0.01 * p.grad)
            model.zero_grad()
        return [p.tolist() for p in model.parameters()]

    assert run(None) == run(490)


def test_a_long_loop_with_no_backward_pass_is_not_compiled_as_one_program(monkeypatch):
    model = layers.Linear(2, 2)
    training.SGD(model.parameters(), lr=0.1)
    monkeypatch.setattr(stretches, "_program", None)
    total = sum(model(np.ones(2, "f")).sum() for _ in range(200))
    np.testing.assert_allclose(
        total.item(), 200 * (model.weight.numpy().sum() + model.bias.numpy().sum()), 1e-4
    )
