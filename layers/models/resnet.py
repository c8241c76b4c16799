"""Residual networks (He et al., 2015), with the parameter names of torchvision and timm."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

import vbtensor as vb

from .. import init
from ..basic import Identity, Linear, Sequential
from ..batch_norm import BatchNorm
from ..conv import Conv2D
from ..pool import GlobalAvgPool2D, MaxPool2D
from ..torch_state import load_torch_state, torch_state
from ..weight_files import read_safetensors, write_with_settings
from .blocks import without_labels
from .pretrained import Source, pretrained_file, read_config, require_sizes, unsupported


def _conv(in_channels: int, out_channels: int, size: int, stride: int = 1) -> Conv2D:
    conv = Conv2D(in_channels, out_channels, size, stride, size // 2, bias=False)  # BatchNorm has the bias
    init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


def _shortcut(in_channels: int, out_channels: int, stride: int) -> vb.Module:
    if stride == 1 and in_channels == out_channels:
        return Identity()
    return Sequential(_conv(in_channels, out_channels, 1, stride), BatchNorm(out_channels))


class BasicBlock(vb.Module):
    """Two 3 x 3 convolutions, added to the input."""

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.out_channels = width
        self.conv1, self.bn1 = _conv(in_channels, width, 3, stride), BatchNorm(width)
        self.conv2, self.bn2 = _conv(width, width, 3), BatchNorm(width)
        self.downsample = _shortcut(in_channels, width, stride)

    def forward(self, x: vb.Tensor) -> vb.Tensor:
        y = vb.relu(self.bn1(self.conv1(x)))
        return vb.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(vb.Module):
    """Narrow by 1 x 1, convolve by 3 x 3, widen fourfold by 1 x 1, and add to the input."""

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.out_channels = 4 * width
        self.conv1, self.bn1 = _conv(in_channels, width, 1), BatchNorm(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), BatchNorm(width)
        self.conv3, self.bn3 = _conv(width, 4 * width, 1), BatchNorm(4 * width)
        self.downsample = _shortcut(in_channels, 4 * width, stride)

    def forward(self, x: vb.Tensor) -> vb.Tensor:
        y = vb.relu(self.bn1(self.conv1(x)))
        y = vb.relu(self.bn2(self.conv2(y)))
        return vb.relu(self.bn3(self.conv3(y)) + self.downsample(x))


_LAYOUTS: dict[int, tuple[type[BasicBlock | Bottleneck], tuple[int, ...]]] = {
    10: (BasicBlock, (1, 1, 1, 1)),
    18: (BasicBlock, (2, 2, 2, 2)),
    34: (BasicBlock, (3, 4, 6, 3)),
    50: (Bottleneck, (3, 4, 6, 3)),
    101: (Bottleneck, (3, 4, 23, 3)),
    152: (Bottleneck, (3, 8, 36, 3)),
}


class ResNet(vb.Module):
    """From images (N, H, W, in_channels) to logits (N, num_classes).

    `depth` is 10, 18, 34, 50, 101 or 152, and `width` the channels of the first stage. The stem shrinks each
    side fourfold. With `small_images` it is one 3 x 3 convolution, as is usual for 32 x 32 images.
    """

    config: dict[str, Any] = {}  # noqa: RUF012  # that of `from_pretrained`, which `save_pretrained` writes again

    def __init__(
        self,
        depth: int = 18,
        num_classes: int = 1000,
        in_channels: int = 3,
        width: int = 64,
        small_images: bool = False,
    ) -> None:
        super().__init__()
        if depth not in _LAYOUTS:
            raise ValueError(f"ResNet: depth must be one of {list(_LAYOUTS)}, got {depth!r}.")
        self.conv1 = _conv(in_channels, width, 3) if small_images else _conv(in_channels, width, 7, stride=2)
        self.bn1 = BatchNorm(width)
        self.maxpool = Identity() if small_images else MaxPool2D(3, stride=2, padding=1)

        kind, counts = _LAYOUTS[depth]
        stages, channels = [Sequential() for _ in counts], width
        for number, count in enumerate(counts):
            for position in range(count):
                block = kind(channels, width * 2**number, stride=2 if number and not position else 1)
                stages[number].append(block)
                channels = block.out_channels
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.avgpool = GlobalAvgPool2D()
        self.fc = Linear(channels, num_classes)

    def features(self, x: vb.TensorLike) -> vb.Tensor:
        """What the last layer, `fc`, is given: one vector for each image."""
        x = self.maxpool(vb.relu(self.bn1(self.conv1(x))))
        pooled: vb.Tensor = self.avgpool(self.layer4(self.layer3(self.layer2(self.layer1(x)))))
        return pooled

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        logits: vb.Tensor = self.fc(self.features(x))
        return logits

    @classmethod
    def from_pretrained(cls, source: Source, num_classes: int | None = None) -> Self:
        """A ResNet in evaluation mode, from a Hugging Face name or a folder in timm's format.

        With `num_classes` it gets a new, untrained `fc`. The images must be normalised as in training: by the
        "mean" and "std" of "pretrained_cfg" in the model's config.json.
        """
        config = read_config(source)
        depths = {f"resnet{depth}": depth for depth in _LAYOUTS}
        if (architecture := str(config.get("architecture"))) not in depths:
            raise unsupported("ResNet", source, config, f"timm's {', '.join(depths)}")
        for key, value in {"global_pool": "avg", "model_args": {}}.items():
            if config.get(key, value) != value:
                raise ValueError(
                    f"ResNet.from_pretrained: {str(source)!r} has {key} = {config[key]!r}, which is not "
                    "supported. It loads the plain architecture only."
                )
        state = read_safetensors(pretrained_file(source, "model.safetensors"))
        stem: tuple[int, ...] = state["conv1.weight"].shape if "conv1.weight" in state else ()
        width, in_channels = (stem[0], stem[1]) if len(stem) == 4 else (64, 3)
        classes, depth = config.get("num_classes", 1000), depths[architecture]
        features = width * (32 if _LAYOUTS[depth][0] is Bottleneck else 8)
        shapes = {"conv1.weight": (width, in_channels, 7, 7), "fc.weight": (classes, features)}
        require_sizes("ResNet", source, state, shapes)
        model = cls(depth, len(state["fc.weight"]), in_channels, width)
        load_torch_state(model, state, flattened={})
        if num_classes is not None:
            model.fc = Linear(model.fc.in_features, num_classes)
        model.config = config if num_classes is None else without_labels(config)
        return model.eval()

    def save_pretrained(self, folder: Source) -> None:
        """Write config.json and model.safetensors, in timm's format."""
        layout = type(self.layer1[0]), tuple(map(len, (self.layer1, self.layer2, self.layer3, self.layer4)))
        depth = next((depth for depth, each in _LAYOUTS.items() if each == layout), None)
        if (
            depth is None
            or isinstance(self.maxpool, Identity)
            or type(self.fc) is not Linear
            or self.fc.adapter
        ):
            raise ValueError("save_pretrained: timm's format holds only a plain ResNet. Use training.save.")
        config = self.config | {"architecture": f"resnet{depth}", "num_classes": self.fc.out_features}
        state = torch_state(self, flattened={})
        write_with_settings(Path(folder, "model.safetensors"), state, Path(folder, "config.json"), config)
