"""ConvNeXt V2 with activation checkpointing, layer-wise learning rates and warm-up."""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from harness import report, same_weights
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts, LinearLR, SequentialLR
from torch.utils.checkpoint import checkpoint

torch.set_default_dtype(torch.float64)


class LayerNorm2d(nn.LayerNorm):
    def forward(self, x):
        return F.layer_norm(
            x.movedim(1, -1), self.normalized_shape, self.weight, self.bias, self.eps
        ).movedim(-1, 1)


class GRN(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(1, 1, 1, dim))
        self.beta = nn.Parameter(torch.zeros(1, 1, 1, dim))

    def forward(self, x):
        g = torch.norm(x, p=2, dim=(1, 2), keepdim=True)
        return x + torch.addcmul(self.beta, self.gamma, x * g / (g.mean(dim=-1, keepdim=True) + 1e-6))


class Block(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dwconv = nn.Conv2d(dim, dim, kernel_size=7, padding=3, groups=dim)
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim, eps=1e-6),
            nn.Linear(dim, 3 * dim),
            nn.GELU(),
            GRN(3 * dim),
            nn.Linear(3 * dim, dim),
        )
        self.layer_scale = nn.Parameter(1e-6 * torch.ones((dim)), requires_grad=True)

    def forward(self, x):
        y = self.mlp(self.dwconv(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return x + y.mul(self.layer_scale.reshape(1, -1, 1, 1))


class ConvNeXt(nn.Module):
    def __init__(self, dims=(3, 6, 10)):
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 2, 2), LayerNorm2d(b), Block(b)) for a, b in zip(dims, dims[1:])
        )
        self.head = nn.LazyLinear(7)

    def forward(self, x):
        for stage in self.stages:
            x = checkpoint(stage, x, use_reentrant=False) if self.training else stage(x)
        return self.head(x.mean([-2, -1]))


rng = np.random.default_rng(21)
model = ConvNeXt()
model(torch.zeros(1, 3, 16, 16))
same_weights(model)
groups = [
    dict(params=part.parameters(), lr=5e-3 * 0.7**depth)
    for depth, part in enumerate([model.head, *model.stages[::-1]])
]
opt = torch.optim.AdamW(groups, weight_decay=0.05)
sched = SequentialLR(
    opt, [LinearLR(opt, 0.2, total_iters=2), CosineAnnealingWarmRestarts(opt, T_0=4)], milestones=[2]
)
criterion = nn.BCEWithLogitsLoss(pos_weight=torch.full([7], 2.0))
losses, rates = [], []
for _ in range(3):
    x = torch.tensor(rng.normal(size=(4, 3, 16, 16)))
    x[:, :, 4:9, 2:7] = x.flip(0)[:, :, 4:9, 2:7]
    loss = criterion(model(torch.rot90(x, 1, (2, 3))), torch.tensor(rng.random((4, 7)) > 0.6).to(x))
    model.zero_grad()
    loss.backward()
    nn.utils.clip_grad_value_(model.parameters(), 0.1)
    opt.step()
    sched.step()
    losses.append(loss.item())
    rates.append(sched.get_last_lr())
report(losses, model=model, rates=rates)
