"""Fine-tuning and sampling a pretrained Llama."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import Case, Figure, workload
from benchmarks.runner import ROOT
from benchmarks.zoo import smol


def _apart(job, side, depth=30, calls=1):
    """Seconds to the first result and peak megabytes, in a new process that finds no compiled program."""
    with tempfile.TemporaryDirectory() as programs:
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "zoo.smol", job, side, str(depth), str(calls), programs]
        seconds, peak = subprocess.check_output(command, cwd=Path(smol.__file__).parents[1], env=env).split()
    return float(seconds), int(peak) / 1e6


@workload
def lora():
    """A LoRA step of SmolLM2-135M: rank 8 on every layer of its blocks, 4 texts of 128 tokens."""
    yield Case({"vbtensor": smol.lora_in_vbtensor, "peft": smol.lora_in_peft}, {"peft": 1.4})
    (seconds, peak), (_, peer) = (_apart("lora", side, calls=6) for side in ("vbtensor", "peft"))
    yield Figure("Peak memory of the process, with peft's as the target", peak, "MB", round(peer))
    yield Figure("The first step, with its 30 layers", seconds, "s", 15)
    yield Figure("The same with 60", _apart("lora", "vbtensor", 60)[0], "s", 15)


@workload
def decoding():
    """SmolLM2-135M continues 8 tokens with 64, greedily and in float32."""
    contenders = {"vbtensor": smol.decoding_in_vbtensor, "transformers": smol.decoding_in_transformers}
    yield Case(contenders, {"transformers": 2.5}, tolerance=0, checked_calls=1)
    yield Figure("The first token, with its 30 layers", _apart("token", "vbtensor")[0], "s", 15)
    yield Figure("The same with 60", _apart("token", "vbtensor", 60)[0], "s", 15)
