import copy

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from harness import report, same_weights

torch.set_default_dtype(torch.float64)
rng = np.random.default_rng(6)


def load_image():
    pixels = rng.integers(0, 256, (16, 16, 3), dtype=np.uint8)
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous().double().div(255).unsqueeze(0)


def gram(x):
    b, c, h, w = x.size()
    f = x.view(b * c, h * w)
    return torch.mm(f, f.t()).div(x.numel())


class Probe(nn.Module):
    def __init__(self, target, fn):
        super().__init__()
        self.fn, self.target = fn, fn(target).detach()

    def forward(self, x):
        self.loss = F.mse_loss(self.fn(x), self.target)
        return x


cnn = same_weights(
    nn.Sequential(
        nn.Conv2d(3, 6, 3, padding=1),
        nn.ReLU(True),
        nn.Conv2d(6, 6, 3, padding=1),
        nn.ReLU(True),
        nn.MaxPool2d(2, 2),
        nn.Conv2d(6, 10, 3, padding=1),
        nn.ReLU(True),
        nn.MaxPool2d(2, 2),
    )
).eval()
content, style = load_image(), load_image()
model, style_probes, content_probes, i = nn.Sequential(), [], [], 0
for layer in copy.deepcopy(cnn).children():
    if isinstance(layer, nn.ReLU):
        layer = nn.ReLU(inplace=False)
    elif isinstance(layer, nn.MaxPool2d):
        layer = nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding)
    model.add_module(f"{type(layer).__name__.lower()}_{len(model)}", layer)
    if isinstance(layer, nn.Conv2d):
        i += 1
        style_probes.append(Probe(model(style), gram))
        model.add_module(f"style_{i}", style_probes[-1])
        if i == 2:
            content_probes.append(Probe(model(content), lambda x: x))
            model.add_module(f"content_{i}", content_probes[-1])
model = model[: max(k for k in range(len(model)) if isinstance(model[k], Probe)) + 1]
model.requires_grad_(False)
img = content.clone()
optimizer = torch.optim.LBFGS([img.requires_grad_()], max_iter=4)


def closure():
    with torch.no_grad():
        img.clamp_(0, 1)
    optimizer.zero_grad()
    model(img)
    loss = 1e5 * sum(p.loss for p in style_probes) + sum(p.loss for p in content_probes)
    loss.backward()
    return loss


losses = [optimizer.step(closure).item() for _ in range(3)]
report(losses, model=model, image=img.data.clamp_(0, 1))
