"""Making the dialect's tensors from the pickle of a `.pt` file, and the further names that it may hold."""

from __future__ import annotations

import contextlib
import importlib
import math
import pickle
from collections.abc import Callable
from typing import IO, Any

import numpy as np

import vbtensor as vb

from ..runtime import torch_pickles
from ..runtime.torch_pickles import Storage
from ._core import devices, dtypes, strides
from ._core.host import from_host
from ._core.memory import region
from ._core.missing import unsupported
from ._core.state import wrap
from ._runner import home_of
from ._tensor import Parameter, Tensor


def _with_state(x: Tensor, state: Any) -> Tensor:
    vars(x).update((state[0] if isinstance(state, tuple) else state) or {})
    return x


def _parameter(data: Tensor, requires_grad: bool, _: Any, state: Any = None) -> Tensor:
    return _with_state(Parameter(data, requires_grad), state)


class Unpickler(torch_pickles.Unpickler):
    """`safe` has the further names that are allowed, or is None to allow all."""

    _advice = "If you trust the file, pass weights_only=False or use torch.serialization.safe_globals."

    def __init__(
        self,
        file: IO[bytes],
        read: Callable[[Storage], bytes],
        map_location: Any,
        safe: dict[str, Any] | None,
        **options: Any,
    ) -> None:
        super().__init__(file, read, **options)
        self._map_location, self._safe = map_location, safe
        self._known |= {
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, args, state: _with_state(
                rebuild(*args), state
            ),
            "torch.Size": strides.Size,
            "torch.device": devices.device,
            **{repr(dtype): dtype for dtype in dtypes.SHOWN.values()},
        }

    def _find_other(self, module: str, name: str) -> Any:
        is_torch = home_of(module) is not None
        if self._safe is None:
            return _ours(module, name) if is_torch else pickle._Unpickler.find_class(self, module, name)
        if (path := f"{module}.{name}") in self._safe:
            return self._safe[path]
        for allowed in self._safe.values() if is_torch else ():
            if getattr(allowed, "__name__", None) == name and allowed is _ours(module, name):
                return allowed
        return super()._find_other(module, name)

    def _tensor(
        self,
        storage: Storage,
        offset: int,
        shape: Any,
        steps: Any,
        requires_grad: bool = False,
        _: Any = None,
        *more: Any,
    ) -> Tensor:
        dtype = more[0]._held if more and isinstance(more[0], dtypes.dtype) else storage.dtype
        marks = more[-1] if more and isinstance(more[-1], dict) else {}
        shape, steps, count = tuple(shape), tuple(steps), storage.nbytes // dtype.itemsize
        torch_pickles.require_within(storage, dtype, offset, shape, steps)
        root: Tensor = storage.root
        if root is None:
            flat = np.frombuffer(self._content(storage), dtype)
            inner_first = sorted(range(len(shape)), key=steps.__getitem__)
            is_whole = math.prod(shape) == count and strides.agree(
                shape, steps, strides.packed(shape, inner_first)
            )
            held = from_host(np.array(region(flat, shape, steps), order="C") if is_whole else flat)
            layout = steps if is_whole and not strides.agree(shape, steps, None) else None
            root = storage.root = wrap(held, None, layout).to(self._device(storage.location))
        is_root = root.shape == shape and strides.agree(shape, steps, root._strides) and not offset
        x = (root if is_root else root.as_strided(shape, steps, offset)).detach()
        x = x.conj() if marks.get("conj") else x
        return (-x if marks.get("neg") else x).requires_grad_(requires_grad)

    def _device(self, location: str) -> Any:
        wanted = self._map_location
        if callable(wanted):
            return getattr(wanted(wrap(vb.zeros(0)), location), "device", location)
        return (
            wanted.get(location, location)
            if isinstance(wanted, dict)
            else location
            if wanted is None
            else wanted
        )


def _ours(module: str, name: str) -> Any:
    """PyTorch may keep it in a file that has no counterpart here, or in C++."""
    home = str(home_of(module)).replace("._C._nn", ".nn.functional")
    while home != "vbtensor":
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(home), name)
        home = home.rpartition(".")[0]
    raise unsupported(f"{module}.{name}")
