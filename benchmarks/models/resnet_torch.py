"""ResNet in PyTorch, with torchvision's parameter names."""

import torch
from torch import nn


def _conv(in_channels, out_channels, size, stride=1):
    return nn.Conv2d(in_channels, out_channels, size, stride, size // 2, bias=False)


class Block(nn.Module):
    """One convolution and batch norm for each (out_channels, size, stride), beside a shortcut."""

    def __init__(self, in_channels, plan):
        super().__init__()
        channels, self.pairs = in_channels, []
        for number, (out_channels, size, stride) in enumerate(plan, 1):
            self.pairs.append((_conv(channels, out_channels, size, stride), nn.BatchNorm2d(out_channels)))
            self.add_module(f"conv{number}", self.pairs[-1][0])
            self.add_module(f"bn{number}", self.pairs[-1][1])
            channels = out_channels
        stride = max(stride for _, _, stride in plan)
        self.downsample = nn.Identity()
        if stride > 1 or channels != in_channels:
            self.downsample = nn.Sequential(_conv(in_channels, channels, 1, stride), nn.BatchNorm2d(channels))

    def forward(self, x):
        y = x
        for number, (conv, norm) in enumerate(self.pairs):
            y = norm(conv(y.relu_() if number else y))
        return y.add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    """Depth 18 or 50, on NCHW images."""

    def __init__(self, depth=18, num_classes=1000, width=64, small_images=False):
        super().__init__()
        self.conv1 = _conv(3, width, 3) if small_images else _conv(3, width, 7, 2)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.Identity() if small_images else nn.MaxPool2d(3, 2, 1)
        channels = width
        for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
            blocks, n = [], width << stage
            for stride in [2 if stage else 1] + [1] * (count - 1):
                basic, bottleneck = [(n, 3, stride), (n, 3, 1)], [(n, 1, 1), (n, 3, stride), (4 * n, 1, 1)]
                plan = basic if depth == 18 else bottleneck
                blocks.append(Block(channels, plan))
                channels = plan[-1][0]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(channels, num_classes)

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu_())
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def training_step(weights, images, labels, lr, momentum, tuned=False, compiled=False):
    """An SGD step from vbtensor's `weights`. Tuned is channels-last with the fused optimizer."""
    model = ResNet(18, len(weights["fc.bias"]), small_images=len(weights["conv1.weight"]) == 3)
    layout = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}
    model.load_state_dict({name: torch.tensor(w).permute(layout[w.ndim]) for name, w in weights.items()})
    x, labels = torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(labels, dtype=torch.int64)
    if tuned:
        model = model.to(memory_format=torch.channels_last)
    else:
        x = x.contiguous()
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum, fused=tuned or None)
    forward = torch.compile(model) if compiled else model

    def step():
        loss = nn.functional.cross_entropy(forward(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step
