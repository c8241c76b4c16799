"""Networks for images. `example` gives a batch as NumPy arrays: the inputs, then the target."""

import torch
from torch import nn
from torch.nn import functional


def conv_norm(inputs, outputs, size=1, stride=1, groups=1, activation=None):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([activation()] if activation else []))


class Classifier(nn.Module):
    def __init__(self, side, features, width):
        super().__init__()
        self.side, self.features, self.head = side, nn.Sequential(*features), nn.Linear(width, 100)

    def forward(self, x):
        return self.head(functional.adaptive_avg_pool2d(self.features(x), 1).flatten(1))

    def example(self, rng, batch):
        return rng.standard_normal((batch, 3, self.side, self.side), "float32"), rng.integers(100, size=batch)


class Excite(nn.Module):
    def __init__(self, width, narrow):
        super().__init__()
        self.down, self.up = nn.Conv2d(width, narrow, 1), nn.Conv2d(narrow, width, 1)

    def forward(self, x):
        return x * torch.sigmoid(self.up(functional.relu(self.down(x.mean((2, 3), keepdim=True)))))


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, expansion, size, stride, activation, excite):
        super().__init__()
        wide, self.skips = inputs * expansion, stride == 1 and inputs == outputs
        self.body = nn.Sequential(
            *([conv_norm(inputs, wide, activation=activation)] if expansion > 1 else []),
            conv_norm(wide, wide, size, stride, wide, activation),
            *([Excite(wide, inputs // 4)] if excite else []),
            conv_norm(wide, outputs),
        )

    def forward(self, x):
        return x + self.body(x) if self.skips else self.body(x)


def _inverted(side, stages, activation, excite):
    features, width = [conv_norm(3, 32, 3, 2, activation=activation)], 32
    for expansion, outputs, count, size, stride in stages:
        for i in range(count):
            step = 1 if i else stride
            features.append(InvertedResidual(width, outputs, expansion, size, step, activation, excite))
            width = outputs
    return Classifier(side, [*features, conv_norm(width, 1280, activation=activation)], 1280)


def mobilenet(side):
    stages = [(1, 16, 1, 3, 1), (6, 24, 2, 3, 2), (6, 32, 3, 3, 2), (6, 64, 4, 3, 2), (6, 96, 3, 3, 1)]
    return _inverted(side, [*stages, (6, 160, 3, 3, 2), (6, 320, 1, 3, 1)], nn.ReLU6, False)


def efficientnet(side):
    stages = [(1, 16, 1, 3, 1), (6, 24, 2, 3, 2), (6, 40, 2, 5, 2), (6, 80, 2, 3, 2), (6, 112, 2, 5, 1)]
    return _inverted(side, stages, nn.SiLU, True)


class Bottleneck(nn.Module):
    def __init__(self, inputs, outputs, stride, groups, excite):
        super().__init__()
        narrow = outputs // (4 if groups == 1 else 2)
        self.reduce = conv_norm(inputs, narrow)
        self.mix = conv_norm(narrow, narrow, 3, stride, groups)
        self.expand = conv_norm(narrow, outputs)
        # At 1, float32 leaves a deep network's first gradients 2 to 3 % from float64's, in PyTorch too.
        nn.init.constant_(self.expand[1].weight, 0.1)
        self.excite = Excite(outputs, outputs // 16) if excite else nn.Identity()
        self.skip = nn.Identity() if inputs == outputs else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x):
        out = functional.relu(self.reduce(x))
        out = functional.relu(self.mix(out))
        out = self.excite(self.expand(out))
        return functional.relu(out + self.skip(x))


def resnet(side, depths, width=64, groups=1, excite=False):
    features, inputs = [conv_norm(3, width, 7, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1)], width
    for stage, depth in enumerate(depths):
        for i in range(depth):
            outputs = 4 * width << stage
            features.append(Bottleneck(inputs, outputs, 2 if stage and not i else 1, groups, excite))
            inputs = outputs
    return Classifier(side, features, inputs)


def _norm_conv(inputs, outputs, size):
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv)


class DenseLayer(nn.Sequential):
    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)


def densenet(side, depths, growth):
    width = 2 * growth
    features = [nn.Conv2d(3, width, 3, side // 32, 1, bias=False)]
    for stage, depth in enumerate(depths):
        if stage:
            features += [_norm_conv(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
        for _ in range(depth):
            features.append(DenseLayer(_norm_conv(width, 4 * growth, 1), _norm_conv(4 * growth, growth, 3)))
            width += growth
    return Classifier(side, [*features, nn.BatchNorm2d(width), nn.ReLU()], width)


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.gain = nn.Parameter(torch.full((width,), 0.1))

    def forward(self, x):
        return x + (self.gain * self.mlp(self.mix(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


def convnext(side, depths, width):
    features = [nn.Conv2d(3, width, 4, 4), ChannelNorm(width)]
    for stage, depth in enumerate(depths):
        if stage:
            features += [ChannelNorm(width), nn.Conv2d(width, 2 * width, 2, 2)]
            width *= 2
        features += [ConvNeXtBlock(width) for _ in range(depth)]
    return Classifier(side, features, width)


def _twice(inputs, outputs):
    parts = [
        (nn.Conv2d(n, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()) for n in (inputs, outputs)
    ]
    return nn.Sequential(*parts[0], *parts[1])


class UNet(nn.Module):
    def __init__(self, side, widths):
        super().__init__()
        self.side = side
        self.downs = nn.ModuleList(map(_twice, (3, *widths[:-1]), widths))
        self.ups = nn.ModuleList(
            _twice(widths[i] + widths[i - 1], widths[i - 1]) for i in range(len(widths) - 1, 0, -1)
        )
        self.head = nn.Conv2d(widths[0], 3, 1)

    def forward(self, x):
        skips = []
        for down in self.downs:
            x = down(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, skip in zip(self.ups, skips[-2::-1], strict=True):
            x = up(torch.cat([functional.interpolate(x, scale_factor=2), skip], 1))
        return self.head(x)

    def example(self, rng, batch):
        return tuple(rng.standard_normal((2, batch, 3, self.side, self.side), "float32"))


class DCGAN(nn.Module):
    """The critic's scores of made and of real images, so that one step trains both networks."""

    def __init__(self, side, width):
        super().__init__()
        self.side, widths = side, [width << i for i in range(side.bit_length() - 3)]
        maker, critic = [nn.ConvTranspose2d(100, widths[-1], 4, bias=False)], []
        for narrow, wide in zip((3, *widths), widths, strict=False):
            maker[1:1] = (
                nn.BatchNorm2d(wide),
                nn.ReLU(),
                nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=False),
            )
            norm = nn.BatchNorm2d(wide) if critic else nn.Identity()
            critic += nn.Conv2d(narrow, wide, 4, 2, 1, bias=False), norm, nn.LeakyReLU(0.2)
        self.maker = nn.Sequential(*maker, nn.Tanh())
        self.critic = nn.Sequential(*critic, nn.Conv2d(widths[-1], 1, 4, bias=False), nn.Flatten())

    def forward(self, noise, images):
        return torch.cat([self.critic(self.maker(noise)), self.critic(images)], 1).sigmoid()

    def example(self, rng, batch):
        shapes = (batch, 100, 1, 1), (batch, 3, self.side, self.side), (batch, 2)
        return tuple(rng.random(shape, "float32") for shape in shapes)
