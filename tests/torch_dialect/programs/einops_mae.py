import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange, reduce, repeat
from einops.layers.torch import Rearrange
from harness import report, same_weights
from torch import einsum, nn

torch.set_default_dtype(torch.float64)
rng = np.random.default_rng(10)


class Block(nn.Module):
    def __init__(self, dim, heads=2):
        super().__init__()
        self.heads, self.scale = heads, (dim // heads) ** -0.5
        self.to_qkv = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, dim * 3, bias=False))
        self.talk = nn.Conv2d(heads, heads, 1, bias=False)
        self.ff = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, dim * 2), nn.GELU(), nn.Dropout(0.0), nn.Linear(dim * 2, dim)
        )

    def forward(self, x):
        q, k, v = map(
            lambda t: rearrange(t, "b n (h d) -> b h n d", h=self.heads), self.to_qkv(x).chunk(3, dim=-1)
        )
        sim = self.talk(einsum("b h i d, b h j d -> b h i j", q, k) * self.scale)
        attn = (sim - sim.amax(dim=-1, keepdim=True).detach()).softmax(dim=-1)
        x = x + rearrange(attn @ v, "b h n d -> b n (h d)")
        return x + self.ff(x)


class MAE(nn.Module):
    def __init__(self, *, dim):
        super().__init__()
        self.to_patch = Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4)
        self.embed, self.to_pixels = nn.Linear(48, dim), nn.Linear(dim, 48)
        self.pos = nn.Parameter(torch.randn(1, 16, dim))
        self.mask_token = nn.Parameter(torch.randn(dim))
        self.encoder, self.decoder = nn.Sequential(Block(dim), Block(dim)), Block(dim)

    def forward(self, img, noise):
        patches = self.to_patch(img)
        b, n, *_ = patches.shape
        masked, kept = noise.argsort(dim=-1).split([10, 6], dim=-1)
        rows = torch.arange(b, device=img.device)[:, None]
        tokens = repeat(self.mask_token, "d -> b n d", b=b, n=n).clone()
        tokens[rows, kept] = self.encoder((self.embed(patches) + self.pos)[rows, kept])
        pred = self.to_pixels(self.decoder(tokens + self.pos))
        target = (patches - reduce(patches, "b n d -> b n 1", "mean")) / (
            patches.var(dim=-1, keepdim=True) + 1e-6
        ) ** 0.5
        return F.mse_loss(pred.gather(1, repeat(masked, "b n -> b n d", d=48)), target[rows, masked])


mae = same_weights(MAE(dim=16))
opt = torch.optim.AdamW(mae.parameters(), lr=1e-3, betas=(0.9, 0.95), weight_decay=0.05)
sched = torch.optim.lr_scheduler.CosineAnnealingLR(opt, T_max=5)
losses = []
for _ in range(3):
    loss = mae(torch.from_numpy(rng.normal(size=(3, 3, 16, 16))), torch.from_numpy(rng.random((3, 16))))
    loss.backward()
    opt.step()
    opt.zero_grad()
    sched.step()
    losses.append(loss.detach())
report(losses, mae=mae)
