"""A small Llama on eight simulated devices, in one process and in two. This file is also each process."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

STEPS, SAVED_AFTER = 20, 10
IDS = np.random.default_rng(0).integers(256, size=(3, 8, 17))
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}


def run(processes, folder, *jobs):
    """For each process, the lines that it printed and how it ended."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, __file__, str(port), str(processes), str(folder)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    workers = [
        subprocess.Popen([*command, str(rank), *jobs], env=env, **options) for rank in range(processes)
    ]
    try:
        outputs = [worker.communicate(timeout=300) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    results = [[json.loads(line) for line in out.splitlines() if line.startswith("{")] for out, _ in outputs]
    return results[0], [worker.returncode for worker in workers], outputs[0][1]


@pytest.mark.sweep
@pytest.mark.parametrize("processes", [1, 2])
def test_any_mesh_gives_one_devices_losses_even_after_a_kill_during_a_save(processes, tmp_path):
    pytest.importorskip("orbax.checkpoint")
    (alone, *spread), ends, errors = run(processes, tmp_path / "run", "alone", "8", "4x2", "2x4", "8 killed")
    assert len(spread) == 3 and ends[0] == -signal.SIGKILL, errors
    for each in spread:
        np.testing.assert_allclose(each["losses"], alone["losses"], rtol=0, atol=1e-4)
    assert (
        len(spread[0]["bytes"]) == 8 // processes and max(spread[0]["bytes"]) <= 1.2 / 8 * alone["bytes"][0]
    )
    assert len(list((tmp_path / "run").iterdir())) == 2
    for count, job in (processes, "2x4 resumed"), (1, "alone resumed"):
        resumed, _, errors = run(count, tmp_path / "run", job)
        assert resumed, errors
        np.testing.assert_allclose(resumed[0]["losses"], alone["losses"][SAVED_AFTER:], rtol=0, atol=1e-4)


@pytest.mark.sweep
def test_a_lost_host_is_an_error(tmp_path):
    _, ends, errors = run(2, tmp_path, "8 deserted")
    assert ends[0] and "ConnectionError: Another process of this run has ended" in errors, errors


def train(folder, rank, processes, shape, event=""):
    import jax

    import vbtensor as vb
    from vbtensor import training
    from vbtensor.layers.models import Llama

    def make():
        return Llama(vocab_size=256, num_hidden_layers=2, **SIZES)

    vb.manual_seed(0)
    sizes, mesh, rows = [int(n) for n in shape.split("x") if n.isdigit()], None, slice(None)
    if sizes:
        mesh, rows = (
            jax.make_mesh(sizes, ("data", "model")[: len(sizes)]),
            slice(8 * rank // processes, 8 * (rank + 1) // processes),
        )
    model = vb.shard(make, mesh or jax.local_devices()[:1], Llama.sharding_rules if len(sizes) > 1 else None)
    optimizer = training.AdamW(model.parameters(), 3e-3)
    first = training.load(folder, model=model, optimizer=optimizer)["step"] if event == "resumed" else 0

    @vb.jit(devices=mesh)
    def step(ids):
        loss = model(ids[:, :-1], labels=ids[:, 1:])
        loss.backward()
        training.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def die(*_, **__):
        os.kill(os.getpid(), signal.SIGKILL)

    losses = []
    for i in range(first, STEPS):
        if event == "killed" and i >= SAVED_AFTER:
            if i > SAVED_AFTER:  # once all is written, and before it takes its name
                os.rename = os.replace = die
            training.save(folder, model=model, optimizer=optimizer, step=i)
        if event == "deserted" and rank and i == 3:
            die()
        losses.append(step(IDS[i % 3, rows]).item())
    print(
        json.dumps({"losses": losses, "bytes": [x.state_bytes for x in step.report().memory.values()]}),
        flush=True,
    )


def worker(port, processes, folder, rank, *jobs):
    import jax

    jax.config.update("jax_num_cpu_devices", 8 // int(processes))
    jax.config.update("jax_enable_compilation_cache", False)
    if processes != "1":
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=10,
        )  # fmt: skip
    for job in jobs:
        train(folder, int(rank), int(processes), *job.split())


if __name__ == "__main__":
    worker(*sys.argv[1:])
