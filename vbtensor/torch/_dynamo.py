"""What `einops` and some scripts import from PyTorch's compiler."""

from types import SimpleNamespace

from .compiler import allow_in_graph as allow_in_graph, disable as disable

config = SimpleNamespace()
