"""Reading the pickle of a `.pt` file, which can name nothing but tensors and plain data."""

from __future__ import annotations

import _compat_pickle
import collections
import io
import math
import pickle
import re
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

STORAGES = {
    "Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Long": "int64",
    "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip
_MOST_REPEATS = 2**31  # elements of a tensor beyond those that the file holds, as after `expand`
_ELEMENTS = {f"{kind}Storage": jnp.dtype(name) for kind, name in (STORAGES | {"Untyped": "uint8"}).items()}


class Unsupported(NotImplementedError):
    """Its message names what the file would need, such as "loading TorchScript"."""


class _Elements(NamedTuple):
    """In place of the class of a storage."""

    dtype: np.dtype[Any]


class Storage:
    """The memory of one or more tensors in a file."""

    def __init__(
        self, _: str, kind: _Elements, key: str, location: str, count: int, view: Any = None
    ) -> None:
        if view is not None:
            raise Unsupported("loading files from before PyTorch 0.4")
        self.dtype, self.key, self.location = kind.dtype, key, location
        self.nbytes = count * kind.dtype.itemsize
        self.root: Any = None


def _number_type(code: str, *_: Any) -> np.dtype[Any]:
    """An array of objects could be made to hold any address."""
    if not re.fullmatch("b1|[iu][1248]|f[248]|c8|c16", code):
        raise pickle.UnpicklingError(f"Weights only load failed: the file has a NumPy array of {code!r:.20}.")
    return np.dtype(code, copy=True)


def _scalar(dtype: np.dtype[Any], content: bytes) -> Any:
    return np.frombuffer(bytes(memoryview(content)), dtype)[0]


def require_within(storage: Storage, dtype: np.dtype[Any], offset: int, shape: Any, steps: Any) -> None:
    count = storage.nbytes // dtype.itemsize
    last = offset + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    if (
        min(offset, *shape, *steps, 0) < 0
        or (0 not in shape and last >= count)
        or math.prod(shape) > count + _MOST_REPEATS
    ):
        raise EOFError(f"a tensor of shape {shape} does not fit its {count:,} elements")


class Unpickler(pickle._Unpickler):
    """Tensors become NumPy arrays. A subclass may know other names, or with `_safe` None allow all."""

    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012
    _safe: dict[str, Any] | None = {}  # noqa: RUF012
    _advice = "In PyTorch, save the model's state_dict()."

    def __init__(self, file: IO[bytes], read: Callable[[Storage], bytes], **options: Any) -> None:
        super().__init__(file, **options)
        self._content = read
        self._storages: dict[str, Storage] = {}
        self._known: dict[str, Any] = {
            **{f"torch._utils._rebuild_tensor{version}": self._tensor for version in ("", "_v2", "_v3")},
            **{f"torch._utils._rebuild_parameter{how}": lambda x, *_: x for how in ("", "_with_state")},
            "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, args, state: rebuild(*args),
            "torch.Tensor": None,
            "torch.Size": tuple,
            "torch.device": lambda *_: None,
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
        path, is_torch = f"{module}.{name}", module.partition(".")[0] == "torch"
        if is_torch and name in _ELEMENTS:
            return _Elements(_ELEMENTS[name])
        if path in self._known and (is_torch or (self._safe is not None and path not in self._safe)):
            return self._known[path]
        return self._find_other(module, name)

    def _find_other(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path.startswith("torch.") and name.startswith("_rebuild_"):
            raise Unsupported(f"loading sparse, quantised or nested tensors ({path})")
        raise pickle.UnpicklingError(
            f"Weights only load failed: the file names {path[:100]}, which is not plain data, and nothing in "
            f"it was run. {self._advice}"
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

    def _tensor(self, storage: Storage, offset: int, shape: Any, steps: Any, *more: Any) -> Any:
        if any(more[2:]):
            raise Unsupported("loading conjugated or negated views")
        require_within(storage, dtype := storage.dtype, offset, shape, steps)
        if storage.root is None:
            storage.root = np.frombuffer(self._content(storage), dtype)
        strides = [step * dtype.itemsize for step in steps]
        return np.lib.stride_tricks.as_strided(
            storage.root.view(f"V{dtype.itemsize}")[offset:], shape, strides
        ).view(dtype)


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
