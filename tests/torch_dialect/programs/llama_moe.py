from __future__ import annotations

import inspect

import numpy as np
import torch
import torch.nn.functional as F
from harness import report, same_weights
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.set_default_dtype(torch.float64)
torch.set_float32_matmul_precision("high")
rng = np.random.default_rng(24)
DIM, HEAD, T, VOCAB = 16, 4, 10, 32


def rope(x: torch.Tensor, cis: torch.Tensor) -> torch.Tensor:
    return (
        torch.view_as_real(torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2)) * cis[:, None])
        .flatten(3)
        .type_as(x)
    )


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.n1, self.n2 = nn.RMSNorm(DIM, eps=1e-5), nn.RMSNorm(DIM, eps=1e-5)
        self.qkv, self.wo = nn.Linear(DIM, 2 * DIM, bias=False), nn.Linear(DIM, DIM, bias=False)
        self.router = nn.Linear(DIM, 4, bias=False)
        self.experts = nn.ModuleList(
            nn.ModuleDict(dict(up=nn.Linear(DIM, 24), down=nn.Linear(12, DIM))) for _ in range(4)
        )

    def forward(self, x, cis, mask):
        q, k, v = (
            t.unflatten(-1, (-1, HEAD)) for t in self.qkv(self.n1(x)).split([DIM, DIM // 2, DIM // 2], -1)
        )
        q, k, v = (t.transpose(1, 2) for t in (rope(q, cis), rope(k, cis), v))
        y = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=0.0, enable_gqa=True)
        x = x + self.wo(y.transpose(1, 2).flatten(2))
        h = self.n2(x).view(-1, DIM)
        weights, chosen = torch.topk(self.router(h).softmax(-1), 2, dim=-1)
        weights = weights / weights.sum(dim=-1, keepdim=True)
        out = torch.zeros_like(h)
        for i, expert in enumerate(self.experts):
            row, slot = torch.where(chosen == i)
            gate, up = expert["up"](h[row]).chunk(2, -1)
            out.index_add_(0, row, expert["down"](F.silu(gate) * up) * weights[row, slot, None])
        return x + out.view_as(x)


class LM(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok, self.head = nn.Embedding(VOCAB, DIM), nn.Linear(DIM, VOCAB, bias=False)
        self.head.weight = self.tok.weight
        self.layers = nn.ModuleList([Layer(), Layer()])
        freqs = torch.outer(torch.arange(T), 1.0 / 10000 ** (torch.arange(0, HEAD, 2) / HEAD))
        self.register_buffer("cis", torch.polar(torch.ones_like(freqs), freqs), persistent=False)

    def forward(self, ids):
        doc = (ids < 3).cumsum(-1)
        mask = torch.ones(T, T, dtype=torch.bool).tril().triu(-5) & (
            doc[:, None, :, None] == doc[:, None, None, :]
        )
        x = self.tok(ids)
        for layer in self.layers:
            x = checkpoint(layer, x, self.cis, mask, use_reentrant=False)
        return 15 * torch.tanh(self.head(F.rms_norm(x, (DIM,))) / 15)


model = same_weights(LM())
extra = (
    dict(fused=True)
    if "fused" in inspect.signature(torch.optim.AdamW).parameters and torch.cuda.is_available()
    else {}
)
opt = torch.optim.AdamW(model.parameters(), lr=3e-3, betas=(0.9, 0.95), **extra)
losses = []
for step in range(3):
    for group in opt.param_groups:
        group["lr"] = 1e-3 * (step + 1)
    for micro in range(2):
        ids = torch.from_numpy(rng.integers(0, VOCAB, (3, T + 1)))
        labels = ids[:, 1:].clone()
        labels[labels < 3] = -100
        loss = F.cross_entropy(model(ids[:, :-1]).view(-1, VOCAB), labels.view(-1)) / 2
        loss.backward()
        losses.append(loss.item())
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
    opt.zero_grad(set_to_none=True)
    print(f"step {step} | norm {norm:.4f}")
report(losses, model=model)
