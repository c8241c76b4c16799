"""What is timed, for any model of the zoo. Each function sets up, and gives the call."""

import torch
from torch.nn import functional


def _prepared(model, arrays, device, channels_last):
    tensors = [torch.tensor(array).to(device) for array in arrays]
    if not channels_last:
        return model.to(device), tensors
    tensors = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in tensors]
    return model.to(device, memory_format=torch.channels_last), tensors


def training(model, arrays, wrap=None, compiled=False, channels_last=False, half=False, device="cpu"):
    """An AdamW step, which gives the loss. `wrap` compiles all of it, and `compiled` the model and loss."""
    model, batch = _prepared(model, arrays, device, channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)

    def measure(*batch):
        with torch.autocast(device, torch.bfloat16, enabled=half):
            output, target = model(*batch[:-1]), batch[-1]
            if target.is_floating_point():
                return functional.mse_loss(output, target)
            return functional.cross_entropy(output.flatten(0, -2), target.flatten())

    forward = torch.compile(measure) if compiled else measure

    def step(*batch):
        loss = forward(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    run = wrap(step) if wrap else step
    return lambda: run(*batch).item()


def inference(model, arrays, compiled=False, channels_last=False):
    model, batch = _prepared(model.eval(), arrays[:-1], "cpu", channels_last)
    forward = torch.compile(model) if compiled else model
    return torch.inference_mode()(lambda: forward(*batch).numpy())
