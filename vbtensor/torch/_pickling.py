"""Writing the pickle of a `.pt` file, under the names that PyTorch will look for."""

from __future__ import annotations

import pickle
import sys
from collections import OrderedDict
from collections.abc import Iterator
from types import FunctionType
from typing import IO, Any, NamedTuple

import numpy as np

import vbtensor as vb

from ..runtime.torch_pickles import STORAGES
from ._core import devices, dtypes
from ._core.calls import operand
from ._core.host import Array
from ._core.memory import Memory, region
from ._core.missing import public_name
from ._core.strides import Size, Tag
from ._tensor import Parameter, Tensor

_KINDS = {np.dtype(dtype): kind for kind, dtype in STORAGES.items()}


class _Name(NamedTuple):
    """Something of PyTorch's, which need not exist here."""

    module: str
    name: str

    def __call__(self) -> None:
        """Pickle takes only what is callable for the function that rebuilds an object."""


class Pickler(pickle._Pickler):
    """It extends the pickler written in Python, since the other imports each name that it writes."""

    def __init__(self, file: IO[bytes], protocol: int, is_zip: bool) -> None:
        super().__init__(file, protocol)
        self._memories: dict[Memory, str] = {}
        self._is_zip = is_zip

    def keys(self) -> list[str]:
        return list(self._memories.values())

    def contents(self) -> Iterator[tuple[str, Array]]:
        for memory, key in self._memories.items():
            values, flat = memory.held.numpy(), np.zeros(memory.span(), memory.held.dtype)
            region(flat, memory.shape, memory.strides)[...] = (
                values.transpose(np.argsort(memory.order)) if memory.order else values
            )
            yield key, flat

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, Memory):
            return None
        key, held = self._memories.setdefault(obj, str(len(self._memories))), obj.held
        kind = (
            _Name("torch", f"{_KINDS[held.dtype]}Storage")
            if held.dtype in _KINDS
            else _Name("torch.storage", "UntypedStorage")
        )
        count = obj.span() * (1 if held.dtype in _KINDS else held.dtype.itemsize)
        return "storage", kind, key, str(devices.device_of(held)), count, *[None] * (not self._is_zip)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(name := _name_of(obj), _Name):
            self.write(pickle.GLOBAL + f"{name.module}\n{name.name}\n".encode())  # type: ignore[attr-defined]
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Size):
            return _Name("torch", "Size"), (tuple(obj),)
        if isinstance(obj, devices.device):
            return _Name("torch", "device"), (str(obj),)
        if not isinstance(obj, Tensor | vb.Tensor):
            return NotImplemented
        x = operand(obj)
        if isinstance(x, Parameter):
            rebuild = _Name("torch._utils", "_rebuild_parameter" + "_with_state" * bool(vars(x)))
            return rebuild, (x.detach(), x.requires_grad, OrderedDict(), *filter(None, [vars(x)]))
        x._held()
        stored = x if x._place().memory.held.dtype == x._t.dtype else x.detach().clone()
        parts = (  # type: ignore[var-annotated]
            stored._place().memory,
            stored._offset,
            tuple(x.shape),
            stored.stride(),
            x.requires_grad,
            OrderedDict(),
        )
        is_usual = x._t.dtype in _KINDS
        plain = (
            _Name("torch._utils", f"_rebuild_tensor_v{2 if is_usual else 3}"),
            (*parts, *[x.dtype] * (not is_usual)),
        )
        if not vars(x):
            return plain
        return _Name("torch._tensor", "_rebuild_from_type_v2"), (
            plain[0],
            _Name("torch", "Tensor"),
            plain[1],
            vars(x),
        )


def _name_of(obj: Any) -> Any:
    if isinstance(obj, dtypes.dtype | Tag):
        return _Name(*repr(obj).split("."))
    if isinstance(obj, type | FunctionType) and obj.__module__.startswith("vbtensor.torch."):
        home = ".".join(part for part in obj.__module__.split(".") if not part.startswith("_"))
        if getattr(sys.modules.get(home), obj.__name__, None) is obj:
            return _Name(public_name(home), obj.__name__)  # type: ignore[union-attr]
    return obj
