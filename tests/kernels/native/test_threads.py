"""No kernel's result depends on the number of threads."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import hashlib, jax, numpy as np, vbtensor as vb
from vbtensor import layers

vb.manual_seed(0)
model = vb.Module()
model.images = layers.Sequential(
    layers.Conv2D(3, 24, 3), layers.BatchNorm(24), layers.ReLU(), layers.Conv2D(24, 24, 3, groups=24),
    layers.Conv2D(24, 96, 1), layers.GroupNorm(4, 96), layers.Conv2D(96, 96, 3, stride=2),
    layers.Conv2D(96, 256, 3, padding=1), layers.Conv2D(256, 32, 3),
)
model.rows = layers.Sequential(
    layers.LayerNorm(32), layers.Linear(32, 200), layers.GELU(), layers.Linear(200, 32)
)
model.gru = layers.GRU(32, 32)

@vb.jit
def gradients(x, grad):
    y = model.gru(model.rows(model.images(x)).reshape(9, -1, 32))[0].reshape(3, 3, -1, 32)
    vb.scaled_dot_product_attention(y, y, y, dropout_p=0.1).backward(grad)
    with vb.autocast():
        model.rows(model.images(x).float()).float().square().mean().backward()

gradients(vb.randn(9, 29, 29, 3), vb.randn(3, 3, 100, 32))
results = [p.grad for p in model.parameters()]
with vb.no_grad():
    results += [vb.jit(model.images.eval())(vb.randn(9, 29, 29, 3))]
results += [vb.randn(n, 70, 900) @ vb.randn(n, 900, 50) for n in (2, 9)]
results += [layers.LSTM(8, 520)(vb.randn(9, 8, 8))[0].detach()]
results += [vb.jacobi_stencil7(vb.randn(70, 45, 50), None, None, 1, 0, 19)]
print(hashlib.sha256(b"".join(x.numpy().tobytes() for x in results)).hexdigest())
"""


@pytest.mark.sweep
def test_one_two_and_seven_threads_give_the_same_bits():
    def digest(threads):
        more = {"PYTHONPATH": str(Path(__file__).parents[3]), "PJRT_NPROC": str(threads)}
        return subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | more)

    assert len({digest(threads) for threads in (1, 2, 7)}) == 1
