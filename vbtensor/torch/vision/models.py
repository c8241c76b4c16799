"""`torchvision.models`: the residual networks (He et al. 2015), under torchvision's names."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .. import nn
from .._core.missing import missing_in
from .._ops import creation
from .._tensor import Tensor
from . import transforms

if TYPE_CHECKING:  # in the source tree it lies beside the package
    from layers.models.pretrained import pretrained_file
    from layers.weight_files import read_safetensors
else:
    from ...layers.models.pretrained import pretrained_file
    from ...layers.weight_files import read_safetensors

    __getattr__ = missing_in(__name__)


class _Block(nn.Module):
    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        width = int(planes * base_width / 64) * groups
        wide = {
            "kernel_size": 3,
            "stride": stride,
            "padding": dilation,
            "dilation": dilation,
            "groups": groups,
        }
        if self.expansion == 1:
            convs = [(inplanes, planes, wide), (planes, planes, wide | {"stride": 1})]
        else:
            convs = [
                (inplanes, width, {"kernel_size": 1}),
                (width, width, wide),
                (width, planes * self.expansion, {"kernel_size": 1}),
            ]
        for i, (inputs, outputs, settings) in enumerate(convs, 1):
            self.add_module(f"conv{i}", nn.Conv2d(inputs, outputs, bias=False, **settings))  # type: ignore[arg-type]
            self.add_module(f"bn{i}", (norm_layer or nn.BatchNorm2d)(outputs))
            if i == (1 if self.expansion == 1 else 3):
                self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Any:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.expansion > 1:
            y = self.bn3(self.conv3(self.relu(y)))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    pass


class Bottleneck(_Block):
    expansion = 4


class ResNet(nn.Module):
    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        norm, self.inplanes, dilation = norm_layer or nn.BatchNorm2d, 64, 1
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), norm(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        for stage, (depth, dilates) in enumerate(
            zip(layers, [False, *(replace_stride_with_dilation or [False] * 3)], strict=True)
        ):
            planes, stride, inputs = 64 << stage, 1 + (stage > 0 and not dilates), self.inplanes
            self.inplanes, shortcut = planes * block.expansion, None
            if stride > 1 or inputs != self.inplanes:
                shortcut = nn.Sequential(
                    nn.Conv2d(inputs, self.inplanes, 1, stride, bias=False), norm(self.inplanes)
                )
            blocks = [block(inputs, planes, stride, shortcut, groups, width_per_group, dilation, norm)]
            dilation <<= dilates
            blocks += [
                block(self.inplanes, planes, 1, None, groups, width_per_group, dilation, norm)
                for _ in range(1, depth)
            ]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, _Block):
                nn.init.zeros_(getattr(module, "bn3", module.bn2).weight)

    def _forward_impl(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.fc(self.avgpool(self.layer4(self.layer3(self.layer2(self.layer1(x))))).flatten(1))

    def forward(self, x: Tensor) -> Any:
        return self._forward_impl(x)


def _as_float(image: Any) -> Tensor:
    functions = transforms.functional
    return functions.convert_image_dtype(image) if isinstance(image, Tensor) else functions.to_tensor(image)


class _Weights(enum.Enum):
    """Each value names timm's copy of torchvision's weights on Hugging Face."""

    def transforms(self) -> transforms.Compose:
        return transforms.Compose([
            transforms.Resize(232 if "tv2" in self.value else 256),
            transforms.CenterCrop(224),
            _as_float,
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ])  # fmt: skip


def _family(depth: int, block: type[_Block], layers: Sequence[int]) -> tuple[Callable[..., ResNet], Any]:
    versions = {
        f"IMAGENET1K_V{i}": f"timm/resnet{depth}.{tag}_in1k"
        for i, tag in enumerate(["tv", "tv2"][: 1 + (depth >= 50)], 1)
    }
    known: Any = _Weights(f"ResNet{depth}_Weights", versions | {"DEFAULT": [*versions.values()][-1]})  # type: ignore[call-arg]

    def resnet(
        pretrained: bool = False, *, weights: Any = None, progress: bool = True, **kwargs: Any
    ) -> ResNet:
        model, weights = (
            ResNet(block, layers, **kwargs),
            "IMAGENET1K_V1" if pretrained or weights is True else weights,
        )
        if weights:
            source = (known[weights.rpartition(".")[2]] if isinstance(weights, str) else weights).value
            state = read_safetensors(pretrained_file(source, "model.safetensors"))
            model.load_state_dict({name: creation.tensor(values) for name, values in state.items()})
        return model

    resnet.__name__ = resnet.__qualname__ = f"resnet{depth}"
    return resnet, known


# torchvision keeps them in a submodule, which programs import from.
__path__: list[str] = []
resnet = sys.modules[f"{__name__}.resnet"] = sys.modules[__name__]
resnet18, ResNet18_Weights = _family(18, BasicBlock, (2, 2, 2, 2))
resnet34, ResNet34_Weights = _family(34, BasicBlock, (3, 4, 6, 3))
resnet50, ResNet50_Weights = _family(50, Bottleneck, (3, 4, 6, 3))
resnet101, ResNet101_Weights = _family(101, Bottleneck, (3, 4, 23, 3))
resnet152, ResNet152_Weights = _family(152, Bottleneck, (3, 8, 36, 3))
