"""Whole models, short enough to read as lessons, that also load published weights."""

from vbtensor.extend import publish as _publish

from .bert import Bert
from .chat import ChatTemplate
from .gpt import GPT
from .llama import Llama
from .pretrained import copy_pretrained_files, load_tokenizer, pretrained_file
from .resnet import ResNet
from .vit import ViT

__all__ = [
    "GPT",
    "Llama",
    "Bert",
    "ViT",
    "ResNet",
    "ChatTemplate",
    "pretrained_file",
    "load_tokenizer",
    "copy_pretrained_files",
]

_publish(__name__)
