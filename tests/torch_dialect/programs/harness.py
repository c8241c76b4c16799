"""Seed-independent weights and result files for the programs in this folder."""

import sys

import numpy as np
import torch

# Buffers that PyTorch fills at random: spectral norm's power-iteration vectors.
RANDOM_BUFFERS = ("weight_u", "weight_v", "_u", "_v")


def same_weights(module, seed=0):
    """Fill all parameters and random buffers from NumPy, and return the module."""
    rng = np.random.default_rng(seed)
    with torch.no_grad():
        for name, p in module.named_parameters():
            shape = tuple(p.shape)
            values = rng.standard_normal(shape)
            if len(shape) >= 2:
                values = values / np.sqrt(np.prod(shape[1:]))
            elif name.endswith(("weight", "gamma", "scale")):
                values = 1.0 + 0.1 * values
            else:
                values = 0.1 * values
            p.copy_(torch.tensor(values, dtype=p.dtype))
        for name, b in module.named_buffers():
            if name.split(".")[-1] in RANDOM_BUFFERS:
                values = rng.standard_normal(tuple(b.shape))
                b.copy_(torch.tensor(values / np.linalg.norm(values), dtype=b.dtype))
    return module


def _array(value):
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().numpy()
    return np.asarray(value)


def report(losses, **modules_or_tensors):
    """Write the losses, state_dicts and tensors to the npz named by sys.argv[1]."""
    out = {"losses": np.array([_array(x) for x in losses], dtype=np.float64)}
    for name, item in modules_or_tensors.items():
        if isinstance(item, torch.nn.Module):
            for key, value in item.state_dict().items():
                out[f"{name}/{key}"] = _array(value)
        else:
            out[name] = _array(item)
    np.savez(sys.argv[1], **out)
