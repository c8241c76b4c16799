"""The steps that `gpu_check` times, each here, in hand-written JAX and in PyTorch."""

from functools import partial

import jax
import numpy as np

import vbtensor as vb
from benchmarks.case import OURS, PLAIN, Case
from benchmarks.classifier import in_jax, in_vbtensor
from benchmarks.models import gpt_jax, llama_peers, resnet_jax
from benchmarks.workloads import classifiers, gpt, resnet
from vbtensor import training
from vbtensor.layers.models import Llama

# Each gives three functions that set up: ours from a decorator, JAX's from `half`, and PyTorch's.


def cnn(is_small):
    network = classifiers.fashion_cnn(2 if is_small else 128)

    def ours(wrap):
        return (in_vbtensor.compiled if wrap is vb.jit else in_vbtensor.eager)(network)

    return ours, partial(in_jax.plain, network), partial(classifiers.set_up, network, "in_torch", "tuned")


def resnet18(is_small):
    given = resnet.problem(2 if is_small else 32)
    plain = partial(resnet_jax.training_step, *given, *resnet.SETTINGS.values())
    return partial(resnet.ours, *given), plain, partial(resnet.pytorch, *given, tuned=True)


def small_gpt(is_small):
    return (
        partial(gpt.ours, gpt.BATCH),
        partial(gpt_jax.training_step, *gpt.peer_arguments()),
        partial(gpt.pytorch, tuned=True),
    )


def llama(is_small):
    depth, width, vocabulary, batch, length = (1, 128, 100, 2, 16) if is_small else (4, 1024, 32000, 8, 1024)
    heads, windows = (
        width // llama_peers.HEAD_WIDTH,
        np.random.default_rng(0).integers(vocabulary, size=(batch, length + 1), dtype="int32"),
    )

    def make():
        vb.manual_seed(0)
        sizes = {
            "vocab_size": vocabulary,
            "hidden_size": width,
            "intermediate_size": 3 * width,
            "num_hidden_layers": depth,
        }
        return Llama(num_attention_heads=heads, num_key_value_heads=heads // 2, **sizes)

    def ours(wrap):
        model = make()
        optimizer = training.AdamW(model.parameters(), llama_peers.RATE)

        @wrap
        def step(windows):
            loss = vb.cross_entropy(model(windows[:, :-1]), windows[:, 1:])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return partial(step, vb.tensor(windows))

    weights = {name: x.numpy() for name, x in make().state_dict().items()}
    return (
        ours,
        partial(llama_peers.in_jax, weights, windows),
        partial(llama_peers.in_torch, weights, windows),
    )


MODELS = {"cnn": cnn, "resnet18": resnet18, "gpt": small_gpt, "llama": llama}


def case(name, dtype, is_small):
    """Every contender reads its loss at each step, and on a GPU multiplies float32 as TF32."""
    (ours, plain, theirs), half = MODELS[name](is_small), dtype == "bfloat16"

    def in_vbtensor(wrap):
        step = vb.autocast(enabled=half)(ours(wrap))
        return lambda: step().item()

    def by_hand():
        step = plain(half)
        return lambda: step().item()

    def in_pytorch():
        import torch

        device = "cpu" if jax.default_backend() == "cpu" else "cuda"
        if device == "cuda" and not torch.cuda.is_available():
            raise ModuleNotFoundError(name="PyTorch for CUDA")
        torch.set_float32_matmul_precision("high")
        with torch.device(device):
            step = torch.autocast(device, torch.bfloat16, enabled=half, cache_enabled=False)(theirs())
        return lambda: step().item()

    contenders = {
        OURS: partial(in_vbtensor, vb.jit),
        PLAIN: partial(in_vbtensor, lambda f: f),
        "plain JAX": by_hand,
        "PyTorch": in_pytorch,
    }
    return Case(contenders, {"plain JAX": 0.97}, tolerance=5e-2 if half else 5e-3, checked_calls=2)
