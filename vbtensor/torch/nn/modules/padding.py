"""Padding."""

from __future__ import annotations

from typing import ClassVar

from ..._tensor import Tensor
from .. import functional as F
from ..functional._layout import Sizes, each
from .module import Module

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d",
    "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _Pad(Module):
    _pad_form: ClassVar[tuple[str, int]]  # the mode, and the number of padded dimensions

    def __init__(self, padding: Sizes, value: float = 0.0) -> None:
        super().__init__()
        self.padding, self.value = each(padding, 2 * self._pad_form[1]), value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._pad_form[0], getattr(self, "value", None))

    def extra_repr(self) -> str:
        return str(self.padding)


class ConstantPad1d(_Pad):
    _pad_form = "constant", 1


class ConstantPad2d(_Pad):
    _pad_form = "constant", 2


class ConstantPad3d(_Pad):
    _pad_form = "constant", 3


class ZeroPad1d(_Pad):
    _pad_form = "constant", 1


class ZeroPad2d(_Pad):
    _pad_form = "constant", 2


class ZeroPad3d(_Pad):
    _pad_form = "constant", 3


class ReflectionPad1d(_Pad):
    _pad_form = "reflect", 1


class ReflectionPad2d(_Pad):
    _pad_form = "reflect", 2


class ReflectionPad3d(_Pad):
    _pad_form = "reflect", 3


class ReplicationPad1d(_Pad):
    _pad_form = "replicate", 1


class ReplicationPad2d(_Pad):
    _pad_form = "replicate", 2


class ReplicationPad3d(_Pad):
    _pad_form = "replicate", 3


class CircularPad1d(_Pad):
    _pad_form = "circular", 1


class CircularPad2d(_Pad):
    _pad_form = "circular", 2


class CircularPad3d(_Pad):
    _pad_form = "circular", 3
