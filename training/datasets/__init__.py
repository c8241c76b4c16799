"""Readers for data sets and the files they come in. Nothing touches the network unless asked."""

from vbtensor.extend import publish as _publish

from .cifar import CIFAR10_CLASSES, cifar10, cifar100
from .downloads import download_file
from .idx import read_idx
from .images import ImageFolder, image_folder
from .mnist_like import FASHION_MNIST_CLASSES, fashion_mnist, mnist
from .pictures import read_image
from .planetoid import Graph, cora
from .tables import read_table
from .text import read_text

__all__ = [
    "fashion_mnist",
    "FASHION_MNIST_CLASSES",
    "mnist",
    "cifar10",
    "CIFAR10_CLASSES",
    "cifar100",
    "cora",
    "Graph",
    "image_folder",
    "ImageFolder",
    "read_idx",
    "read_image",
    "read_table",
    "read_text",
    "download_file",
]

_publish(__name__)
