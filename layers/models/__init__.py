"""Whole models, short enough to read as lessons, that also load published weights."""

from .resnet import ResNet

__all__ = ["ResNet"]
