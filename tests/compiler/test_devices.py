"""Placement and data parallelism, on simulated CPU devices."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training

MODES = pytest.mark.parametrize("wrap", [lambda f: f, vb.jit], ids=["eager", "compiled"])


def setup(wrap, seed=0):
    vb.manual_seed(seed)
    model = layers.Sequential(
        layers.Conv2D(1, 4, 3, bias=False), layers.BatchNorm(4), layers.ReLU(), layers.MaxPool2D(2),
        layers.Flatten(), layers.Dropout(0.2), layers.Linear(16, 3),
    )  # fmt: skip
    optimizer = training.AdamW(model.parameters(), lr=1e-2)

    @wrap
    def step(x, y):
        loss = layers.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return model, step


def batch(number, size=8):
    random = np.random.default_rng(number)
    return random.normal(size=(size, 6, 6, 1)).astype(np.float32), random.integers(0, 3, size)


@pytest.fixture(scope="module")
def reference():
    _, step = setup(vb.jit)
    return [step(*batch(i)).item() for i in range(6)]


@MODES
def test_a_model_moves_in_mid_training_and_its_optimizer_follows(wrap, reference):
    model, step = setup(wrap)
    losses = []
    for i, device in enumerate(["cpu:1", "cpu:1", "cpu:1", jax.devices()[2], "cpu:2", "cpu:2"]):
        model.to(device)
        losses.append(step(*batch(i)))
    assert [loss.device.id for loss in losses] == [1, 1, 1, 2, 2, 2]
    np.testing.assert_allclose([loss.item() for loss in losses], reference, rtol=1e-5)
    assert vb.dropout(vb.ones(2, device="cpu:3")).device.id == 3  # the random key is tied to no device


@MODES
def test_tensors_on_different_devices_raise_and_change_nothing(wrap):
    model, step = setup(wrap)
    before = model.to("cpu:1")[0].weight.tolist()
    x, y = batch(0)
    with pytest.raises(ValueError, match=r"different devices \(cpu:1, cpu:2\).*to\(device\)"):
        step(vb.tensor(x, device="cpu:2"), y)
    assert model[0].weight.tolist() == before


@MODES
def test_moving_an_argument_inside_the_step(wrap):
    w = vb.ones(2, device="cpu:1")
    result = wrap(lambda x: x.to("cpu:1") + w + vb.ones(2, device=x.to("cpu:1").device))(
        vb.ones(2, device="cpu:2")
    )
    assert (result.tolist(), result.device.id) == ([3, 3], 1)


def test_the_default_device_and_gradients_across_devices():
    with jax.default_device(jax.devices()[3]):
        assert layers.Linear(2, 2).weight.device.id == vb.zeros(2).device.id == vb.randn(2).device.id == 3
    x = vb.ones(2, device="cpu:1", requires_grad=True)
    (x.to("cpu:2") * 3).sum().backward()
    assert (x.grad.tolist(), x.grad.device.id) == ([3, 3], 1)


@pytest.mark.parametrize("name", ["cpu:9", "cpu:x", "abacus", "tpu"])
def test_a_device_that_is_not_there(name):
    model = layers.Linear(2, 2)
    before = model.weight.device
    with pytest.raises(ValueError, match=f"no device '{name}'. JAX sees .*cpu:0"):
        model.to(name)
    assert model.weight.device == before


def test_four_devices_give_the_losses_of_one(reference):
    model, step = setup(lambda f: vb.jit(f, devices=jax.devices("cpu")))
    losses = [step(*batch(i)).item() for i in range(3)]
    assert model.eval()(batch(0)[0]).device == jax.devices("cpu")[0]  # eager code goes on working
    model.train()
    losses += [step(*batch(i)).item() for i in range(3, 6)]
    np.testing.assert_allclose(losses, reference, rtol=1e-5)
    assert step.trace_count == 1 and "all-reduce" in step._latest().lower().compile().as_text()

    before = model[0].weight.tolist()
    with pytest.raises(IndexError, match="label 5"):
        step(batch(0)[0], np.full(8, 5)).item()
    assert model[0].weight.tolist() == before


def test_a_batch_that_does_not_divide_runs_replicated():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")).reshape(2, 2), ("a", "b"))
    f = vb.jit(lambda x, k: (x * k, x.sum()), devices=mesh)
    for size in 3, 4:
        scaled, total = f(np.arange(size), 0.5)
        assert (scaled.tolist(), total.item()) == ([i / 2 for i in range(size)], sum(range(size)))


@pytest.mark.parametrize("devices", [[], "cpu", ["cpu:0", "cpu:0"]])
def test_bad_device_lists(devices):
    with pytest.raises((TypeError, ValueError), match="devices must"):
        vb.jit(vb.exp, devices=devices)


def test_two_processes_give_the_losses_of_one(reference):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "JAX_PLATFORMS": "cpu"}
    environment = {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, str(port), str(rank)],
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for rank in range(2)
    ]
    try:
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    for output in outputs:
        losses, refusal = json.loads(output.splitlines()[-1])
        np.testing.assert_allclose(losses, reference, rtol=1e-5)
        assert "different weights" in refusal


def worker(port, rank):
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    model, step = setup(lambda f: vb.jit(f, devices=jax.devices()))
    losses = []
    for i in range(6):
        shard = [array[rank * 4 : rank * 4 + 4] for array in batch(i)]
        if i % 2:
            losses.append(step(*shard).item())
        else:  # a shard that is on a device stays off the host
            shard = list(map(vb.tensor, shard))
            with mock.patch("numpy.asarray", wraps=np.asarray) as to_host:
                loss = step(*shard)
            assert not any(call.args[0] is shard[0]._value for call in to_host.call_args_list)
            losses.append(loss.item())
        if rank == 0:
            model.state_dict()  # one process alone may look at the weights
    _, step = setup(lambda f: vb.jit(f, devices=jax.devices()), seed=rank)
    with pytest.raises(RuntimeError) as refusal:
        step(*batch(0, 4))
    print(json.dumps([losses, str(refusal.value)]))


if __name__ == "__main__":
    worker(*map(int, sys.argv[1:]))
