"""The GPT in PyTorch, with its fused attention."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = (nn.LayerNorm(width, bias=False) for _ in range(2))
        projections = {
            "in_proj": nn.Linear(width, 3 * width, False),
            "out_proj": nn.Linear(width, width, False),
        }
        self.attention = nn.ModuleDict(projections)
        self.expand, self.project = nn.Linear(width, 4 * width, False), nn.Linear(4 * width, width, False)

    def forward(self, x):
        parts = self.attention.in_proj(self.attention_norm(x)).chunk(3, -1)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attention.out_proj(mixed.transpose(1, 2).flatten(2))
        return x + self.project(functional.gelu(self.expand(self.mlp_norm(x))))


class GPT(nn.Module):
    """With vbtensor's `weights`, which have no biases."""

    def __init__(self, weights, heads):
        super().__init__()
        self.token_embedding = nn.Embedding(*weights["token_embedding.weight"].shape)
        self.position_embedding = nn.Embedding(*weights["position_embedding.weight"].shape)
        width = len(weights["norm.weight"])
        self.blocks = nn.Sequential(*(Block(width, heads) for name in weights if "expand" in name))
        self.norm = nn.LayerNorm(width, bias=False)
        self.load_state_dict({n: torch.tensor(w if "embedding" in n else w.T) for n, w in weights.items()})

    def forward(self, tokens):
        x = self.token_embedding(tokens) + self.position_embedding(torch.arange(tokens.shape[1]))
        return functional.linear(self.norm(self.blocks(x)), self.token_embedding.weight)


def training_step(weights, heads, windows, settings, tuned=False, compiled=False):
    """Tuned is with fused AdamW and one pass over all gradients for the clipping."""
    model, windows = GPT(weights, heads), torch.tensor(windows, dtype=torch.int64)
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim == 2]},
        {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, **settings, fused=tuned or None)
    inputs, targets = windows[:, :-1].contiguous(), windows[:, 1:].flatten()
    forward = torch.compile(model) if compiled else model

    def step():
        loss = functional.cross_entropy(forward(inputs).flatten(0, 1), targets)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=tuned or None)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step
