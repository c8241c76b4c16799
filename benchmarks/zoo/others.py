"""Networks for sequences, tables and graphs. `example` gives a batch: the inputs, then the target."""

import torch
from torch import nn
from torch.nn import functional


class GRU(nn.Module):
    def __init__(self, length, depth, width):
        super().__init__()
        self.length, self.letters, self.head = length, nn.Embedding(96, width // 2), nn.Linear(width, 96)
        self.gru = nn.GRU(width // 2, width, depth, batch_first=True)

    def forward(self, ids):
        return self.head(self.gru(self.letters(ids))[0])

    def example(self, rng, batch):
        return tuple(rng.integers(96, size=(2, batch, self.length)))


class Seq2Seq(nn.Module):
    """A two-way LSTM reads, and a one-way LSTM writes with attention over what was read."""

    def __init__(self, length, depth, width, vocabulary):
        super().__init__()
        self.length, self.words = length, nn.Embedding(vocabulary, width)
        self.reader = nn.LSTM(width, width // 2, depth, batch_first=True, bidirectional=True)
        self.writer = nn.LSTM(width, width, depth, batch_first=True)
        self.join, self.head = nn.Linear(2 * width, width), nn.Linear(width, vocabulary)

    def forward(self, source, written):
        memory, state = self.reader(self.words(source))
        state = tuple(torch.cat([part[::2], part[1::2]], 2) for part in state)
        out = self.writer(self.words(written), state)[0]
        context = torch.bmm(torch.bmm(out, memory.transpose(1, 2)).softmax(2), memory)
        return self.head(torch.tanh(self.join(torch.cat([out, context], 2))))

    def example(self, rng, batch):
        return tuple(rng.integers(self.words.num_embeddings, size=(3, batch, self.length)))


class WaveNet(nn.Module):
    def __init__(self, length, depth, width):
        super().__init__()
        self.length, self.levels = length, nn.Embedding(256, width)
        self.gates = nn.ModuleList(
            nn.Conv1d(width, 2 * width, 2, dilation=2 ** (i % 8)) for i in range(depth)
        )
        self.outs = nn.ModuleList(nn.Conv1d(width, 2 * width, 1) for _ in range(depth))
        self.head = nn.Sequential(nn.ReLU(), nn.Conv1d(width, width, 1), nn.ReLU(), nn.Conv1d(width, 256, 1))

    def forward(self, ids):
        x, skips = self.levels(ids).transpose(1, 2), 0
        for gate, out in zip(self.gates, self.outs, strict=True):
            value, opening = gate(functional.pad(x, (gate.dilation[0], 0))).chunk(2, 1)
            change, skip = out(torch.tanh(value) * torch.sigmoid(opening)).chunk(2, 1)
            x, skips = x + change, skips + skip
        return self.head(skips).transpose(1, 2)

    def example(self, rng, batch):
        return tuple(rng.integers(256, size=(2, batch, self.length)))


def _stack(*widths):
    parts = [part for i in range(1, len(widths)) for part in (nn.Linear(*widths[i - 1 : i + 1]), nn.ReLU())]
    return nn.Sequential(*parts[:-1])


class MLP(nn.Module):
    def __init__(self, depth, width):
        super().__init__()
        self.layers = _stack(784, *[width] * depth, 10)

    def forward(self, x):
        return self.layers(x)

    def example(self, rng, batch):
        return rng.standard_normal((batch, 784), "float32"), rng.integers(10, size=batch)


class Recommender(nn.Module):
    """One table for all fields, with their products in pairs beside an MLP."""

    def __init__(self, rows, fields, width):
        super().__init__()
        self.fields, self.table, self.mlp = (
            fields,
            nn.Embedding(rows, width),
            _stack(fields * width, 256, 128, 1),
        )

    def forward(self, ids):
        x = self.table(ids) / self.fields
        pairs = (x.sum(1).square() - x.square().sum(1)).sum(1) / 2
        return torch.sigmoid(pairs + self.mlp(x.flatten(1)).squeeze(1))

    def example(self, rng, batch):
        return rng.integers(self.table.num_embeddings, size=(batch, self.fields)), rng.random(
            batch, "float32"
        )


class GraphAttention(nn.Module):
    def __init__(self, inputs, heads, width):
        super().__init__()
        self.project = nn.Linear(inputs, heads * width, False)
        self.sending, self.receiving = (nn.Parameter(0.1 * torch.randn(heads, width)) for _ in range(2))

    def forward(self, x, senders, receivers):
        x = self.project(x).unflatten(1, self.sending.shape)
        scores = (x * self.sending).sum(2)[senders] + (x * self.receiving).sum(2)[receivers]
        weights = (functional.leaky_relu(scores, 0.2) - scores.detach().max()).exp()
        totals = x.new_zeros(x.shape[:2]).index_add(0, receivers, weights)
        messages = x[senders] * (weights / totals[receivers]).unsqueeze(2)
        return torch.zeros_like(x).index_add(0, receivers, messages).flatten(1)


class GAT(nn.Module):
    """Its batch is the nodes of one graph."""

    def __init__(self, degree, heads, width):
        super().__init__()
        self.degree, self.head = degree, nn.Linear(heads * width, 16)
        self.layers = nn.ModuleList(GraphAttention(n, heads, width) for n in (128, heads * width))

    def forward(self, x, edges):
        for layer in self.layers:
            x = functional.elu(layer(x, edges[0], edges[1]))
        return self.head(x)

    def example(self, rng, batch):
        edges = rng.integers(batch, size=(2, batch * self.degree))
        return rng.standard_normal((batch, 128), "float32"), edges, rng.integers(16, size=batch)
