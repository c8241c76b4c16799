"""`Tensor`: its attributes, and its ways out to Python and NumPy. Its ops are in `_methods.py`."""

from __future__ import annotations

import builtins
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

import vbtensor as vb

from ..core.context import context
from ..core.dtypes import COMPLEX, FLOATS, INEXACT
from ..core.hooks import Handle
from ..core.tape import Node
from ..ops.placement import snapshot
from ._core import devices, dtypes, gradients, printing, strides
from ._core.calls import Operand, axis_of
from ._core.host import Array, from_host, kept_on_device
from ._core.memory import Link, Order
from ._core.missing import MissingName, unsupported
from ._core.state import State, detached, register, run_python_each_time, wrap
from ._methods import Methods
from ._ops import compare, creation, views
from .utils.hooks import RemovableHandle


class Origin(NamedTuple):
    """What `grad_fn` tells of the op that made a tensor."""

    op: str

    def name(self) -> str:
        return f"{self.op.title().replace('_', '')}Backward0"


class Tensor(Methods):
    """A tensor with PyTorch's methods, layout and sharing of memory."""

    __slots__ = ()
    __array_priority__ = 1000
    layout = strides.strided
    is_sparse = is_quantized = is_meta = is_mps = is_nested = is_xpu = is_mkldnn = False

    def __new__(cls, *data: Any, device: devices.DeviceLike = None) -> Self:
        return _constructed(dtypes.get_default_dtype(), data, device)  # type: ignore[return-value]

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__ and not issubclass(cls, Parameter):
            raise unsupported("subclasses of Tensor, other than those of nn.Parameter")
        if hasattr(cls, "__torch_function__") or hasattr(cls, "__torch_dispatch__"):
            raise unsupported("__torch_function__ and __torch_dispatch__")
        register(cls)

    @property
    def dtype(self) -> dtypes.dtype:
        return dtypes.SHOWN[self._t._value.dtype]

    @property
    def device(self) -> devices.device:
        return devices.device_of(self._t)

    @property
    def ndim(self) -> builtins.int:
        return len(self.shape)

    @property
    def is_cuda(self) -> builtins.bool:
        return self.device.type == "cuda"

    @property
    def is_cpu(self) -> builtins.bool:
        return self.device.type == "cpu"

    @property
    def itemsize(self) -> builtins.int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> builtins.int:
        return self.numel() * self.itemsize

    @property
    def T(self) -> Tensor:
        return views.permute(self, range(self.ndim)[::-1])

    @property
    def H(self) -> Tensor:
        return views.t(self).conj()

    @property
    def mT(self) -> Tensor:
        return views.transpose(self, -2, -1) if self.ndim else self

    @property
    def mH(self) -> Tensor:
        return views.adjoint(self)

    @property
    def real(self) -> Tensor:
        return views.real(self)

    @property
    def imag(self) -> Tensor:
        return views.imag(self)

    def size(self, dim: builtins.int | None = None) -> Any:
        if dim is None:
            return self.shape
        if not self.shape:
            raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
        return self.shape[axis_of(dim, len(self.shape))]

    def dim(self) -> builtins.int:
        return len(self.shape)

    def numel(self) -> builtins.int:
        return math.prod(self.shape)

    ndimension, nelement = dim, numel

    def element_size(self) -> builtins.int:
        return self.itemsize

    def stride(self, dim: builtins.int | None = None) -> Any:
        return self._steps() if dim is None else self._steps()[dim]

    def storage_offset(self) -> builtins.int:
        return self._offset

    def data_ptr(self) -> builtins.int:
        """Not an address, but equal just where PyTorch's would be."""
        return (id(self._place().memory) << 40) + self._offset * self.itemsize

    def get_device(self) -> builtins.int:
        return self.device.index or 0 if self.is_cuda else -1

    def is_floating_point(self) -> builtins.bool:
        return self._t.dtype in FLOATS

    def is_complex(self) -> builtins.bool:
        return self._t.dtype in COMPLEX

    def is_signed(self) -> builtins.bool:
        return self.dtype.is_signed

    # Gradients

    def _tracked(self) -> vb.Tensor:
        """`_held()` for its history alone, which only a view takes from elsewhere."""
        return self._t if self._link is None or self._link.base is None else self._held()

    @property
    def requires_grad(self) -> builtins.bool:
        return self._tracked().requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: builtins.bool) -> None:
        held, link = self._tracked(), self._link
        if flag and held.dtype not in INEXACT:
            raise RuntimeError("only Tensors of floating point and complex dtype can require gradients")
        if link is not None and link.base is not None and flag and not held.requires_grad:
            held = gradients.on_tape(self)
            self._link = Link(link.memory, link.path, None, link.seen, link.unchecked)
        held.requires_grad = builtins.bool(flag)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> builtins.bool:
        return self._tracked().is_leaf

    @property
    def grad_fn(self) -> Origin | None:
        edge = self._tracked()._live()._edge
        return edge and Origin(edge[0].op.name if isinstance(edge[0], Node) else "compiled")

    @property
    def grad(self) -> Tensor | None:
        return gradients.grad_of(self)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        gradients.set_grad(self, gradient)

    @grad.deleter
    def grad(self) -> None:
        gradients.set_grad(self, None)

    _grad = grad

    @property
    def data(self) -> Tensor:
        return detached(self, unchecked=True)  # type: ignore[no-any-return]

    @data.setter
    def data(self, other: Tensor) -> None:
        if not isinstance(other, State):
            raise TypeError(f"Variable data has to be a tensor, but got {type(other).__name__}")
        self._point_at(other)

    def set_(self, source: Tensor) -> Self:
        self.data = source
        return self

    def detach_(self) -> Self:
        if self._link is not None and self._link.base is not None:
            raise RuntimeError("Can't detach views in-place. Use detach() instead.")
        self._t._set_history(False, None)
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        gradients.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def retain_grad(self) -> None:
        gradients.on_tape(self).retain_grad()

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Handle:
        order = self._order

        def on_gradient(gradient: vb.Tensor) -> vb.Tensor:
            given = wrap(gradient, order)
            new = hook(given)
            return (given if new is None else new)._in(order)

        return gradients.on_tape(self).register_hook(on_gradient)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], object]) -> RemovableHandle:
        if not (self.is_leaf and self.requires_grad):
            raise RuntimeError("A post-accumulate hook needs a leaf that requires grad.")
        gradients.watched[id(self._t)] = self
        return RemovableHandle.of(hook, vars(self).setdefault("_post_accumulate_grad_hooks", {}))

    # Ops whose arguments differ from those of a function

    def view_as(self, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    def resize_as_(self, other: Tensor) -> Tensor:
        return self.resize_(other.shape)

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        return compare.where(condition, self, other)  # type: ignore[no-any-return]

    def new(self, *data: Any, device: devices.DeviceLike = None) -> Tensor:
        return _constructed(self.dtype, data, device or self.device)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        if dtype is None:
            return next(str(kind) for kind in TensorType.all.values() if isinstance(self, kind))
        kind = TensorType.all.get(dtype, dtype)
        return self.to(kind.where, kind.dtype) if isinstance(kind, TensorType) else self.to(dtype=dtype)

    def cpu(self) -> Tensor:
        return self.to(devices.CPU)

    def cuda(self, device: devices.DeviceLike = None, non_blocking: builtins.bool = False) -> Tensor:
        return self.to("cuda" if device is None else device)

    def pin_memory(self) -> Tensor:
        return self.clone()

    def apply_(self, callable: Callable[[Any], Any]) -> Self:
        return self.copy_(self.new_tensor(list(map(callable, self.flatten().tolist()))).view(self.shape))  # type: ignore[return-value]

    def to_dense(self) -> Tensor:
        return self

    # Ways out

    def item(self) -> Any:
        if self.numel() != 1:
            raise RuntimeError(f"a Tensor with {self.numel()} elements cannot be converted to Scalar")
        return self._held()._host("item()").item()

    def tolist(self) -> Any:
        values = self._held()._host("tolist()")
        return (values.transpose(np.argsort(self._order)) if self._order else values).tolist()

    def numpy(self, *, force: builtins.bool = False) -> Array:
        """It shares this tensor's memory, as PyTorch's does."""
        if self.requires_grad and context.grad and not force:
            raise RuntimeError(
                "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
            )
        if self._t.dtype == vb.bfloat16:
            raise TypeError("NumPy has no bfloat16. Call .float() first.")
        run_python_each_time("it asks for a tensor as a NumPy array")
        return self._shared_array()

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_wrap__(
        self, array: Array, context: Any = None, return_scalar: builtins.bool = False
    ) -> Tensor:
        return creation.tensor(array.astype(np.uint8) if array.dtype == np.bool_ else array)

    def __bool__(self) -> builtins.bool:
        if self.numel() != 1:
            raise RuntimeError(f"Boolean value of Tensor with {self.numel()} values is ambiguous")
        return builtins.bool(self.item())

    is_nonzero = __bool__

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> builtins.int:
        if self._t.dtype in INEXACT or self.numel() != 1:
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return builtins.int(self.item())

    def __len__(self) -> builtins.int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("iteration over a 0-d tensor")
        return iter(self.unbind()) if self.requires_grad else map(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Tensor:
        return self.flip(0) if self.shape else self

    def __contains__(self, value: Operand) -> builtins.bool:
        return builtins.bool((self == value).any())

    def __repr__(self) -> str:
        if context.capture is not None or self._t._capture is not None:
            run_python_each_time("it turns a tensor into text")
            return f"tensor(<traced>, size={tuple(self.shape)}, dtype={self.dtype})"
        return printing.text(self)

    def __format__(self, specification: str) -> str:
        return object.__format__(self, specification) if self.shape else format(self.item(), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._held().numpy(), self._order, self.requires_grad
        return _restored, (builtins.type(self), *state), vars(self) or None

    def __copy__(self) -> Self:
        return _of_kind(builtins.type(self), detached(self), self.requires_grad)  # type: ignore[return-value]

    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Self:
        """Tensors that share memory go on sharing it, unless one is a parameter."""
        if not self.is_leaf:
            raise RuntimeError(
                "Only Tensors created explicitly by the user (graph leaves) can be deep-copied."
            )
        twin = wrap(snapshot(self._held()), self._order, self._strides)
        if isinstance(self, Parameter):
            twin._strides = self._strides and strides.of_result(self.shape, [(self.shape, self._strides)])
        elif self._link or self._claim:
            place = self._place()
            if id(memory := place.memory) not in memo:
                memo[id(memory)] = wrap(snapshot(memory.held), memory.order, memory.strides), memory
            copied = memo[id(memory)][0]._place()
            twin._link, twin._offset = Link(copied.memory, place.path, None, copied.seen, False), self._offset
        twin = memo[id(self)] = _of_kind(builtins.type(self), twin, self.requires_grad)
        if not isinstance(self, Parameter):
            twin.grad = copy.deepcopy(self.grad, memo)
            vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin  # type: ignore[return-value]

    if not TYPE_CHECKING:  # to a type checker this would make every attribute name valid

        def __getattr__(self, name):
            raise MissingName(*unsupported(f"Tensor.{name}").args)


register(Tensor)
State._plain = Tensor


class Parameter(Tensor):
    """A tensor that a module counts among its `parameters()`. It shares the memory of `data`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: builtins.bool = True) -> Self:
        return _of_kind(cls, detached(creation.empty(0) if data is None else data), requires_grad)  # type: ignore[return-value]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def _of_kind(kind: type[Tensor], plain: Tensor, requires_grad: bool) -> Tensor:
    """A new tensor with no history, as one of another class."""
    made = plain
    if issubclass(kind, Parameter):
        made = object.__new__(kind)
        made._start(vb.Parameter._new(kept_on_device(plain._t)._share()), plain._order, plain._strides)
        made._link, made._offset = plain._link, plain._offset
    return made.requires_grad_(requires_grad)


def _restored(kind: type[Tensor], values: Array, order: Order, requires_grad: bool) -> Tensor:
    return _of_kind(kind, wrap(from_host(np.array(values)), order), requires_grad)


def _constructed(dtype: dtypes.dtype, data: tuple[Any, ...], device: devices.DeviceLike) -> Tensor:
    """`Tensor(2, 3)`, `Tensor(x.shape)` or `Tensor([1.0, 2.0])`."""
    if len(data) != 1 or isinstance(data[0], int | np.integer | strides.Size):
        return creation.empty(*data or [0], dtype=dtype, device=device)
    if isinstance(data[0], Tensor):
        return data[0].view(data[0].shape).to(device)
    return creation.as_tensor(data[0], dtype, device)


class TensorType(type):
    """The type of `FloatTensor` and its kin, which make tensors and serve in `isinstance`."""

    all: dict[Any, TensorType] = {}  # noqa: RUF012
    dtype: dtypes.dtype
    where: str

    def __call__(cls, *data: Any, device: devices.DeviceLike = None) -> Tensor:
        return _constructed(cls.dtype, data, device or cls.where)

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tensor) and (x.dtype, x.device.type) == (cls.dtype, cls.where)

    def __str__(cls) -> str:
        return f"torch.{'cuda.' * (cls.where == 'cuda')}{cls.__name__}"


def tensor_type(name: str, dtype: dtypes.dtype, where: str = "cpu") -> Any:
    kind = TensorType(f"{name}Tensor", (), {"dtype": dtype, "where": where, "is_cuda": where == "cuda"})
    return TensorType.all.setdefault(str(kind), kind)
