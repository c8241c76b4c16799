"""Surrogate-gradient training of a recurrent spiking network."""

import numpy as np
import torch
import torch.nn as nn
from harness import report, same_weights

torch.set_default_dtype(torch.float64)
dtype, device = torch.double, torch.device("cpu")
rng = np.random.default_rng(8)
alpha, beta = float(np.exp(-1 / 5)), float(np.exp(-1 / 10))


class Spike(torch.autograd.Function):
    scale = 10.0

    @staticmethod
    def forward(ctx, input):
        ctx.save_for_backward(input)
        out = torch.zeros_like(input)
        out[input > 0] = 1.0
        return out

    @staticmethod
    def backward(ctx, grad_output):
        (input,) = ctx.saved_tensors
        return grad_output.clone() / (Spike.scale * torch.abs(input) + 1.0) ** 2


class SNN(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = {"w1": (20, 16), "v1": (16, 16), "w2": (16, 3)}
        self.w = nn.ParameterDict({k: nn.Parameter(torch.empty(s)) for k, s in shapes.items()})

    def forward(self, inputs):
        drive = torch.einsum("abc,cd->abd", (inputs, self.w["w1"]))
        syn = mem = torch.zeros((len(inputs), 16), device=device, dtype=dtype)
        spikes = []
        for h in drive.unbind(1):
            out = Spike.apply(mem - 1.0)
            mem = (beta * mem + syn) * (1.0 - out.detach())
            syn = alpha * syn + h + out @ self.w["v1"]
            spikes.append(out)
        spikes = torch.stack(spikes, dim=1)
        return torch.cumsum(spikes @ self.w["w2"], 1), spikes


net = same_weights(SNN())
optimizer = torch.optim.Adamax(net.parameters(), lr=2e-3, betas=(0.9, 0.999))
log_softmax, nll = nn.LogSoftmax(dim=1), nn.NLLLoss()
hist = []
for e in range(3):
    x = (torch.tensor(rng.random((8, 20, 20))) < 0.15).to(dtype)
    out, spikes = net(x)
    m, _ = torch.max(out, 1)
    reg = 1e-4 * torch.sum(spikes) + 1e-4 * torch.mean(torch.sum(spikes, dim=(0, 1)) ** 2)
    loss = nll(log_softmax(m), torch.tensor(rng.integers(0, 3, 8))) + reg
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    hist.append(loss.item())
report(hist, net=net)
