"""Transformers. `example` gives a batch as NumPy arrays: the inputs, then the target."""

import torch
from torch import nn
from torch.nn import functional


def by_head(x, heads):
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


class ViTBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class ViT(nn.Module):
    def __init__(self, side, patch, depth, width, heads):
        super().__init__()
        self.side, self.patches = side, nn.Conv2d(3, width, patch, patch)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, (side // patch) ** 2 + 1, width))
        self.blocks = nn.Sequential(*(ViTBlock(width, heads) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 100))

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.blocks(x)[:, 0])

    def example(self, rng, batch):
        return rng.standard_normal((batch, 3, self.side, self.side), "float32"), rng.integers(100, size=batch)


class BertBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(0.1)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x, mask):
        q, k, v = (by_head(part(x), self.heads) for part in (self.query, self.key, self.value))
        mixed = functional.scaled_dot_product_attention(q, k, v, mask, self.dropout.p * self.training)
        x = self.first_norm(x + self.dropout(self.out(mixed.transpose(1, 2).flatten(2))))
        return self.second_norm(x + self.dropout(self.mlp(x)))


class Bert(nn.Module):
    def __init__(self, length, depth, width, heads, vocabulary):
        super().__init__()
        self.words, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.first = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1))
        self.blocks = nn.ModuleList(BertBlock(width, heads) for _ in range(depth))
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Dropout(0.1), nn.Linear(width, 2))

    def forward(self, ids, mask):
        x = self.first(self.words(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device)))
        for block in self.blocks:
            x = block(x, mask[:, None, None])
        return self.head(x[:, 0])

    def example(self, rng, batch):
        length = self.positions.num_embeddings
        mask = rng.integers(length // 2, length, (batch, 1)) >= range(length)
        return rng.integers(self.words.num_embeddings, size=mask.shape), mask, rng.integers(2, size=batch)


class RMSNorm(nn.Module):
    """Spelt out, as most programs have it."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class LlamaBlock(nn.Module):
    def __init__(self, width, heads, key_heads):
        super().__init__()
        self.heads, self.key_heads, hidden = heads, key_heads, width * 8 // 3 // 16 * 16
        self.query, self.out = (nn.Linear(width, width, False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, width // heads * key_heads, False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, False) for _ in range(2))
        self.down = nn.Linear(hidden, width, False)
        self.first_norm, self.second_norm = RMSNorm(width), RMSNorm(width)

    def forward(self, x, cos, sin):
        h = self.first_norm(x)
        q, k = by_head(self.query(h), self.heads), by_head(self.key(h), self.key_heads)
        q, k, v = rotated(q, cos, sin), rotated(k, cos, sin), by_head(self.value(h), self.key_heads)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self, length, depth, width, heads, key_heads, vocabulary):
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(LlamaBlock(width, heads, key_heads) for _ in range(depth))
        self.head = nn.Sequential(RMSNorm(width), nn.Linear(width, vocabulary, False))
        speeds = 10000 ** -(torch.arange(0, width // heads, 2) / (width // heads))
        self.register_buffer("angles", torch.outer(torch.arange(float(length)), speeds).repeat(1, 2))

    def forward(self, ids):
        x, angles = self.words(ids), self.angles[: ids.shape[1]]
        cos, sin = angles.cos(), angles.sin()
        for block in self.blocks:
            x = block(x, cos, sin)
        return self.head(x)

    def example(self, rng, batch):
        return tuple(rng.integers(self.words.num_embeddings, size=(2, batch, len(self.angles))))
