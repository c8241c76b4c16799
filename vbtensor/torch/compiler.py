"""`torch.compiler`. Code means the same compiled or not, so it needs no hints."""

from typing import TYPE_CHECKING

from ._compile import compile as compile
from ._core.missing import missing_in
from .jit import ignore, is_scripting

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

allow_in_graph = disable = ignore
is_compiling = is_dynamo_compiling = is_scripting
