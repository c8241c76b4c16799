"""SmolLM2-135M in float32, here and in `transformers`. Neither side imports the other's library.

`python -m zoo.smol JOB SIDE LAYERS CALLS CACHE` prints the seconds to the first result, and the peak memory.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, BATCH, LENGTH, RATE = 8, 4, 128, 1e-4
PROMPT, NEW_TOKENS = [[504, 1463, 282, 260, 2756, 2585, 351, 260]], 64
IDS = np.random.default_rng(0).integers(49152, size=(BATCH, LENGTH + 1))


def _down(inputs):
    return np.random.default_rng(0).uniform(-1, 1, (inputs, RANK)).astype("float32") / inputs**0.5


def _ours(depth=None):
    """With another `depth`, its weights are random."""
    from vbtensor.layers.models import Llama

    model = Llama.from_pretrained(NAME)
    if depth not in (None, len(model.blocks)):
        model.blocks = [type(model.blocks[0])(model.config) for _ in range(depth)]
    return model


def _theirs():
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def lora_in_vbtensor(depth=None):
    import vbtensor as vb
    from vbtensor import layers, training

    model = layers.add_lora(_ours(depth), RANK).train()
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    model.load_state_dict(
        {name: _down(len(p)) for name, p in trained.items() if name.endswith("down")}, False
    )
    optimizer = training.AdamW(trained.values(), RATE)

    @vb.jit
    def step(ids):
        loss = model(ids[:, :-1], labels=ids[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return lambda: step(IDS).item()


def lora_in_peft(depth=None):
    import peft
    import torch

    settings = peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear")
    model, ids = peft.get_peft_model(_theirs(), settings).train(), torch.tensor(IDS)
    for name, p in model.named_parameters():
        if "lora_A" in name:
            p.data.copy_(torch.tensor(_down(p.shape[1]).T))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE, fused=True)

    def step():
        logits = model(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def decoding_in_vbtensor(depth=None, count=NEW_TOKENS):
    model = _ours(depth)
    return lambda: model.generate(PROMPT, count, temperature=0)


def decoding_in_transformers():
    import torch

    model, tokens = _theirs(), torch.tensor(PROMPT)
    options = {"attention_mask": torch.ones_like(tokens), "do_sample": False, "eos_token_id": None}
    return torch.inference_mode()(lambda: model.generate(tokens, max_new_tokens=NEW_TOKENS, **options))


def token_in_vbtensor(depth):
    return decoding_in_vbtensor(depth, 1)


if __name__ == "__main__":
    job, side, depth, calls, programs = sys.argv[1:]
    if side == "vbtensor":
        from vbtensor.runtime import cache

        cache._chosen = Path(programs)
    call, start = globals()[f"{job}_in_{side}"](int(depth)), time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    for _ in range(int(calls) - 1):
        call()
    print(seconds, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024)
