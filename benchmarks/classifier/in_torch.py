"""The classifier in PyTorch."""

import numpy as np
import torch
from torch import nn

from benchmarks.case import Call
from benchmarks.classifier.network import LEARNING_RATE, WEIGHT_DECAY, Network


def default(network: Network) -> Call:
    """As the tutorials write it."""
    model = _model(network.convs, nn.Flatten(), network.channels_first_dense(), inplace=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    return _step(model, optimizer, _channels_first(network.x).contiguous(), network.labels)


def tuned(network: Network) -> Call:
    """Channels-last, in-place ReLU and fused AdamW."""
    return _step(*_tuned(network), _channels_first(network.x), network.labels)


def compiled(network: Network) -> Call:
    """The tuned form under `torch.compile`."""
    model, optimizer = _tuned(network)
    return _step(torch.compile(model), optimizer, _channels_first(network.x), network.labels)


class _FlattenChannelsLast(nn.Module):
    """Flattens in memory order, which spares channels-last features a copy."""

    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


def _tuned(network):
    model = _model(network.convs, _FlattenChannelsLast(), network.dense, inplace=True)
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    return model, optimizer


def _model(convs, flatten, dense, inplace):
    stack = []
    for filters, bias in convs:
        kernel, _, channels, out_channels = filters.shape
        conv = nn.Conv2d(channels, out_channels, kernel, padding=kernel // 2)
        stack += [_holding(conv, filters.transpose(3, 2, 0, 1), bias), nn.ReLU(inplace), nn.MaxPool2d(2)]
    if convs:
        stack.append(flatten)
    for weight, bias in dense:
        stack += [_holding(nn.Linear(*weight.shape), weight.T, bias), nn.ReLU(inplace)]
    return nn.Sequential(*stack[:-1])


def _holding(layer, weight, bias):
    layer.weight = nn.Parameter(torch.tensor(np.ascontiguousarray(weight)))
    layer.bias = nn.Parameter(torch.tensor(bias))
    return layer


def _channels_first(x):
    x = torch.tensor(x)
    return x.permute(0, 3, 1, 2) if x.ndim == 4 else x


def _step(model, optimizer, x, labels):
    labels = torch.tensor(labels, dtype=torch.int64)

    def step():
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step
