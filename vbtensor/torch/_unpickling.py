"""Reading the pickle of a `.pt` file. By default it can name nothing but tensors and plain data."""

from __future__ import annotations

import _compat_pickle
import collections
import contextlib
import importlib
import io
import math
import pickle
import re
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np

import vbtensor as vb

from ._core import devices, dtypes, strides
from ._core.host import from_host
from ._core.memory import region
from ._core.missing import unsupported
from ._core.state import wrap
from ._pickling import STORAGES
from ._runner import home_of
from ._tensor import Parameter, Tensor

_MOST_REPEATS = 2**31  # elements of a tensor beyond those that the file holds, as after `expand`
_ELEMENTS = {f"{kind}Storage": dtype for kind, dtype in STORAGES.items()} | {"UntypedStorage": vb.uint8}


class _Elements(NamedTuple):
    """In place of the class of a storage."""

    dtype: np.dtype[Any]


class Storage:
    """The memory of one or more tensors in a file."""

    def __init__(
        self, _: str, kind: _Elements, key: str, location: str, count: int, view: Any = None
    ) -> None:
        if view is not None:
            raise unsupported("loading files from before PyTorch 0.4")
        self.dtype, self.key, self.location = kind.dtype, key, location
        self.nbytes = count * kind.dtype.itemsize
        self.root: Tensor | None = None


def _with_state(x: Tensor, state: Any) -> Tensor:
    vars(x).update((state[0] if isinstance(state, tuple) else state) or {})
    return x


def _parameter(data: Tensor, requires_grad: bool, _: Any, state: Any = None) -> Tensor:
    return _with_state(Parameter(data, requires_grad), state)


def _number_type(code: str, *_: Any) -> np.dtype[Any]:
    """An array of objects could be made to hold any address."""
    if not re.fullmatch("b1|[iu][1248]|f[248]|c8|c16", code):
        raise pickle.UnpicklingError(f"Weights only load failed: the file has a NumPy array of {code!r:.20}.")
    return np.dtype(code, copy=True)


def _scalar(dtype: np.dtype[Any], content: bytes) -> Any:
    return np.frombuffer(bytes(memoryview(content)), dtype)[0]


class Unpickler(pickle._Unpickler):
    """`safe` has the further names that are allowed, or is None to allow all."""

    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012

    def __init__(
        self,
        file: IO[bytes],
        read: Callable[[Storage], bytes],
        map_location: Any,
        safe: dict[str, Any] | None,
        **options: Any,
    ) -> None:
        super().__init__(file, **options)
        self._content, self._map_location, self._safe = read, map_location, safe
        self._storages: dict[str, Storage] = {}
        self._known: dict[str, Any] = {
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._tensor,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, args, state: _with_state(
                rebuild(*args), state
            ),
            "torch.Tensor": None,
            "torch.Size": strides.Size,
            "torch.device": devices.device,
            "collections.OrderedDict": collections.OrderedDict,
            "collections.Counter": collections.Counter,
            "builtins.set": set,
            "builtins.complex": complex,
            "builtins.bytes": lambda: b"",
            "builtins.bytearray": lambda content=b"": bytearray(memoryview(content)),
            "_codecs.encode": lambda text, _: text.encode("latin-1"),
            "numpy.ndarray": None,
            "numpy.dtype": _number_type,
            **{f"numpy.{core}.multiarray._reconstruct": lambda *_: np.zeros(0) for core in ("core", "_core")},
            **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
            **{repr(dtype): dtype for dtype in dtypes.SHOWN.values()},
        }

    def load(self) -> Any:
        try:
            return super().load()
        except (pickle.UnpicklingError, EOFError, RuntimeError):
            raise
        except Exception as error:  # damage can raise any kind
            if self._safe is None:
                raise
            raise EOFError(f"{type(error).__name__}: {error}") from None
        finally:
            vars(self).clear()  # it refers to itself, and would keep each storage shared with its tensors

    def find_class(self, module: str, name: str) -> Any:
        module = _compat_pickle.IMPORT_MAPPING.get(module, module)
        path, is_torch = f"{module}.{name}", home_of(module) is not None
        if is_torch and name in _ELEMENTS:
            return _Elements(_ELEMENTS[name])
        if path in self._known and (is_torch or (self._safe is not None and path not in self._safe)):
            return self._known[path]
        if self._safe is None:
            return _ours(module, name) if is_torch else super().find_class(module, name)
        if path in self._safe:
            return self._safe[path]
        if is_torch and name.startswith("_rebuild_"):
            raise unsupported(f"loading sparse, quantised or nested tensors ({path})")
        for allowed in self._safe.values() if is_torch else ():
            if getattr(allowed, "__name__", None) == name and allowed is _ours(module, name):
                return allowed
        raise pickle.UnpicklingError(
            f"Weights only load failed: the file names {path[:100]}, which is not plain data, "
            "and nothing in it was run. "
            "If you trust the file, pass weights_only=False or use torch.serialization.safe_globals."
        )

    def _build(self) -> None:
        """Setting the state of a class or a dtype would change it for the whole program."""
        stack: list[Any] = vars(self)["stack"]
        target, state = stack[-2:]
        kinds = (collections.OrderedDict, *(x for x in (self._safe or {}).values() if isinstance(x, type)))
        if self._safe is None or (isinstance(target, kinds) and not isinstance(target, type)):
            pass
        elif isinstance(target, np.dtype) and not target.isbuiltin and state[1] in ("<", ">", "|"):
            stack[-1] = 3, state[1], None, None, None, -1, -1, 0  # only the order of its bytes
        elif type(target) is not np.ndarray or target.size or not isinstance(state[-1], bytes):
            raise pickle.UnpicklingError(
                f"Weights only load failed: the file sets the state of a {type(target).__name__}."
            )
        self.load_build()  # type: ignore[attr-defined]

    dispatch[pickle.BUILD[0]] = _build  # type: ignore[assignment]

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # the older format notes the source of each class
            return pid[1]
        return self._storages.setdefault(pid[2], Storage(*pid))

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
        last = offset + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
        if (
            min(offset, *shape, *steps, 0) < 0
            or (0 not in shape and last >= count)
            or math.prod(shape) > count + _MOST_REPEATS
        ):
            raise EOFError(f"a tensor of shape {shape} does not fit its {count:,} elements")
        if (root := storage.root) is None:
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


class _Inert:
    """It stands for anything that a pickle names, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


def sizes_of_storages(data: bytes) -> dict[str, int]:
    """In bytes. The older format needs them to find the storages that follow its pickle."""
    sizes = {}

    class Skimmer(pickle._Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return _Elements(_ELEMENTS[name]) if name in _ELEMENTS else type("Inert", (_Inert,), {})

        def persistent_load(self, pid: Any) -> Any:
            if pid[0] == "module":
                return pid[1]
            sizes[pid[2]] = Storage(*pid).nbytes
            return None

    try:
        Skimmer(io.BytesIO(data), encoding="latin-1").load()
    except NotImplementedError:
        raise
    except Exception as error:  # damage can raise any kind
        raise EOFError(f"{type(error).__name__}: {error}") from None
    return sizes
