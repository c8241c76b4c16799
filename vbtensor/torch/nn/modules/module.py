"""`Module`, with PyTorch's attributes, so that its pickles and the programs that reach into them work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

import vbtensor as vb

from ....core.stateful import Stateful
from ..._core import devices, dtypes
from ..._core.host import kept_on_device
from ..._core.missing import unsupported
from ..._ops.casting import _destination
from ..._tensor import Parameter, Tensor
from ..parameter import Buffer
from ._hooks import Hooked
from ._served import Served
from ._state import Saved


class _Free:
    """It hides a name of `vb.Module` that PyTorch leaves to the user."""

    def __get__(self, instance: object, owner: type) -> Any:
        raise AttributeError


class Module(Hooked, Saved):
    """The base of every layer and model. It is a `vb.Module` too."""

    forward: Callable[..., Any]

    if not TYPE_CHECKING:
        summary = partition = _assign = _hook = _hooks = _members = _state = _Free()

    def __init__(self) -> None:
        held = {"_parameters": {}, "_buffers": {}, "_modules": {}, "_non_persistent_buffers_set": set()}  # type: ignore[var-annotated]
        vars(self).update(held, training=True, **{name: {} for name in self._HOOKS})

    def __setstate__(self, state: dict[str, Any]) -> None:
        Module.__init__(self)
        vars(self).update(state)

    def _member_dicts(self) -> tuple[dict[str, Any], ...]:
        return self._parameters, self._buffers, self._modules

    if not TYPE_CHECKING:  # to a type checker this would make every attribute name valid

        def __getattr__(self, name):
            if name not in ("_parameters", "_buffers", "_modules") and "_modules" in self.__dict__:
                for home in (self._modules, self._parameters, self._buffers):
                    if name in home:
                        return home[name]
            if name in ("summary", "partition"):
                return vars(vb.Module)[name].__get__(self)
            if isinstance(getattr(type(self), name, None), property):
                return object.__getattribute__(self, name)  # again, for the property's own error
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self
            )

    else:

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        if "_modules" not in self.__dict__:
            if isinstance(value, Parameter | vb.Module):
                raise AttributeError(f"cannot assign {name!r} before Module.__init__() call")
        elif isinstance(value, Parameter):
            self._drop_member(name, self._parameters)
            return self.register_parameter(name, value)
        elif name in self._parameters:
            return self.register_parameter(name, value)
        elif isinstance(value, vb.Module):
            self._drop_member(name, self._modules)
            return self._put_in(self._modules, name, value)
        elif name in self._modules:
            return self.add_module(name, value)
        elif isinstance(value, Buffer):
            self._drop_member(name, self._buffers)
            return self.register_buffer(name, value, value.persistent)  # type: ignore[arg-type]
        elif name in self._buffers:
            return self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        return Stateful._assign(self, name, value)

    def _drop_member(self, name: str, but: dict[str, Any] | None = None) -> None:
        for home in self._member_dicts():
            if home is not but:
                home.pop(name, None)
        self._non_persistent_buffers_set.discard(name)
        if name in self.__dict__:
            super().__delattr__(name)

    def __delattr__(self, name: str) -> None:
        if not any(name in home for home in (*self._member_dicts(), self.__dict__)):
            raise AttributeError(name)
        self._drop_member(name)

    def __dir__(self) -> list[str]:
        return sorted(
            {
                *super().__dir__(),
                *(name for home in self._member_dicts() for name in home if not name[0].isdigit()),
            }
        )

    def _put_in(self, home: dict[str, Any], name: str, value: Any) -> None:
        if not name or "." in name:
            raise KeyError(f'The name of a member cannot be empty or contain ".", got {name!r}')
        if isinstance(value, Tensor) and (value.shape or value.is_floating_point()):  # NumPy counts sooner
            kept_on_device(value._held())
        home[name] = value

    def _register_in(self, home: dict[str, Any], name: str, value: Any, kind: type) -> None:
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"cannot assign {type(value).__name__!r} to {name!r} ({kind.__name__} or None expected)"
            )
        if name not in (*home, "summary", "partition") and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists")
        self._put_in(home, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register_in(self._parameters, name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:  # type: ignore[override]
        self._register_in(self._buffers, name, tensor, Tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(
            name
        )

    def add_module(self, name: str, module: Module | None) -> None:
        self._register_in(self._modules, name, module, vb.Module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        found = self
        for name in target.split(".") if target else ():
            if not isinstance(found := getattr(found, name), Module):
                raise AttributeError(f"`{name}` is not an nn.Module")
        return found

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        path, _, name = target.rpartition(".")
        if strict:
            self.get_submodule(target)
        setattr(self.get_submodule(path), name, module)

    def _member_at(self, target: str, home: str) -> Any:
        path, _, name = target.rpartition(".")
        if name not in (members := getattr(self.get_submodule(path), home)):
            raise AttributeError(f"`{target}` is not among the {home[1:]}")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        return self._member_at(target, "_parameters")  # type: ignore[no-any-return]

    def get_buffer(self, target: str) -> Tensor:
        return self._member_at(target, "_buffers")  # type: ignore[no-any-return]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _once(self._modules.items())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, module in self._modules.items():
                if module is not None:
                    yield from module.named_modules(
                        memo, f"{prefix}.{name}" if prefix else name, remove_duplicate
                    )

    def _named_in(self, home: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(prefix=prefix, remove_duplicate=once) if recurse else [(prefix, self)]
        found = (
            (f"{path}.{name}" if path else name, member)
            for path, module in modules
            for name, member in list(getattr(module, home).items())
            if member is not None
        )
        return _once(found) if once else found

    def named_parameters(  # type: ignore[override]
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_in("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(  # type: ignore[override]
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_in("_buffers", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:  # type: ignore[override]
        return (x for _, x in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:  # type: ignore[override]
        return (x for _, x in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        return (x for _, x in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (x for _, x in self.named_modules())

    def _walk(self, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any, bool | None]]:
        """For the library, and a `vb.Module` that holds this one: its tensors, in their own layout."""
        for name, x in (*self._parameters.items(), *self._buffers.items()):
            if x is not None:
                saved = None if name in self._parameters else name not in self._non_persistent_buffers_set
                yield prefix + name, x._t if x._t._value is None else x._held(), saved
        for name, module in self._modules.items():
            if module is not None and id(module) not in above:
                yield prefix + name, module, None
                yield from module._walk(f"{prefix}{name}.", (*above, id(self)))

    def _as_native(self) -> vb.Module:
        return Served.of(self)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_grads(self.parameters(), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        with vb.no_grad():
            for parameter in self._parameters.values():
                if parameter is not None:
                    _convert(parameter, fn)
        for name, buffer in self._buffers.items():
            self._put_in(self._buffers, name, None if buffer is None else fn(buffer))
        return self

    def to(
        self,
        *targets: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool = False,
        memory_format: Any = None,
    ) -> Self:
        device, dtype, _ = _destination(targets, device, dtype)
        if dtype is not None and dtypes.category(dtypes.held_as(dtype)) < 2:
            raise TypeError(f"nn.Module.to only accepts floating point or complex dtypes, but got {dtype}")

        def converted(x: Tensor) -> Tensor:
            kind = dtype if x.is_floating_point() or x.is_complex() else None
            return x.to(device, kind, memory_format=memory_format if x.ndim in (4, 5) else None)

        return self._apply(converted)

    def _with_float_dtype(self, dtype: dtypes.dtype) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def cuda(self, device: devices.DeviceLike = None) -> Self:
        return self._apply(lambda x: x.cuda(device))

    def cpu(self) -> Self:
        return self._apply(Tensor.cpu)

    def double(self) -> Self:
        return self._with_float_dtype(dtypes.float64)

    def half(self) -> Self:
        return self._with_float_dtype(dtypes.float16)

    def bfloat16(self) -> Self:
        return self._with_float_dtype(dtypes.bfloat16)

    def share_memory(self) -> Self:
        raise unsupported("memory that is shared between processes")

    def compile(self, **options: Any) -> None:
        """Calls of a module are compiled as they repeat, with or without this."""

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines() + [
            f"({name}): {child!r}" for name, child in self._modules.items()
        ]
        if len(lines) < 2 and not self._modules:
            return f"{self._get_name()}({''.join(lines)})"
        return "\n  ".join([f"{self._get_name()}(", *(line.replace("\n", "\n  ") for line in lines)]) + "\n)"

    # These come last, since they hide the built-in names.

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda x: x.type(dst_type))

    def float(self) -> Self:
        return self._with_float_dtype(dtypes.float32)


def _convert(parameter: Parameter, fn: Callable[[Tensor], Tensor]) -> None:
    gradient = parameter.grad
    if (new := fn(parameter)) is not parameter:
        parameter.grad, parameter.data = None, new
        del new
        kept_on_device(parameter._held())
        parameter.grad = None if gradient is None else fn(gradient)


def clear_grads(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif (gradient := parameter.grad) is not None:
            gradient._t._set_history(False, None)
            gradient.zero_()


def _once(members: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = {}
    for name, member in members:
        if member is not None and id(member) not in seen:
            seen[id(member)] = member
            yield name, member
