"""Transformers: a training step of nanoGPT's CPU recipe, and sampling from distilgpt2."""

from functools import partial

import numpy as np

import vbtensor as vb
from benchmarks import Case, Figure, median_seconds, vbtensor_step, workload
from benchmarks.models import gpt_jax
from vbtensor import layers, training
from vbtensor.layers.models import GPT

VOCABULARY, CONTEXT, LAYERS, HEADS, WIDTH, BATCH = 65, 64, 4, 4, 128, 12
SETTINGS = {"lr": 1e-3, "betas": (0.9, 0.99), "weight_decay": 0.1}


def first_model():
    vb.manual_seed(0)
    return GPT(VOCABULARY, CONTEXT, LAYERS, HEADS, WIDTH, bias=False)


def windows(batch=BATCH):
    return np.random.default_rng(0).integers(VOCABULARY, size=(batch, CONTEXT + 1), dtype=np.int32)


def peer_arguments():
    weights = {name: value.numpy() for name, value in first_model().state_dict().items()}
    return weights, HEADS, windows(), SETTINGS


def ours(batch=BATCH, wrap=vb.jit):
    model = first_model()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == 2]},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0},
    ]
    optimizer = training.AdamW(groups, **SETTINGS)

    @wrap
    def step(windows):
        loss = layers.cross_entropy(model(windows[:, :-1]), windows[:, 1:])
        loss.backward()
        training.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return vbtensor_step(step, vb.tensor(windows(batch)))


def pytorch(**form):
    from benchmarks.models import gpt_torch

    return gpt_torch.training_step(*peer_arguments(), **form)


@workload
def gpt():
    """nanoGPT's CPU recipe: 4 layers of width 128, context 64, batch 12."""
    step, plain = ours(), gpt_jax.training_step(*peer_arguments())
    contenders = {
        "vbtensor": lambda: step,
        "PyTorch (default)": pytorch,
        "PyTorch (tuned)": partial(pytorch, tuned=True),
        "torch.compile": partial(pytorch, tuned=True, compiled=True),
        "plain JAX": lambda: plain,
    }
    products = LAYERS * (12 * WIDTH + 2 * CONTEXT) * WIDTH + VOCABULARY * WIDTH  # for each token, forward
    yield Case(contenders, {"PyTorch": 1.4, "plain JAX": 1.5}, 6 * BATCH * CONTEXT * products)

    large = ours(10 * BATCH)
    seconds = median_seconds(step, large, rounds=3)
    yield Figure("Peak memory over plain JAX's", step.peak_bytes() / plain.peak_bytes(), "times", 1)
    yield Figure("Peak memory at ten times the batch", large.peak_bytes() / step.peak_bytes(), "times", 11)
    yield Figure("Time at ten times the batch", seconds[1] / seconds[0], "times", 11)


@workload
def generation():
    """distilgpt2 continues 8 tokens with 32, greedily and with its cache."""
    name, count = "distilbert/distilgpt2", 32
    prompt = [[464, 2106, 286, 262, 3644, 2540, 351, 262]]

    def in_vbtensor():
        return partial(GPT.from_pretrained(name).generate, prompt, count, temperature=0)

    def in_transformers():
        import torch
        import transformers

        model, tokens = transformers.GPT2LMHeadModel.from_pretrained(name), torch.tensor(prompt)
        options = {"attention_mask": torch.ones_like(tokens), "do_sample": False, "pad_token_id": 50256}
        return torch.inference_mode()(partial(model.generate, tokens, max_new_tokens=count, **options))

    contenders = {"vbtensor": in_vbtensor, "transformers": in_transformers}
    yield Case(contenders, {"transformers": 1.0}, tolerance=0, checked_calls=1)
