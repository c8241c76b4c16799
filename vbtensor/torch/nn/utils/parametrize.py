"""A module's tensor as a function of others: a property, on a class that is made for that one module."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import vbtensor as vb

from ..._core.missing import missing_in
from ..._core.state import run_python_each_time
from ..._tensor import Parameter, Tensor
from ..modules.container import ModuleDict, ModuleList
from ..modules.module import Module

M = TypeVar("M", bound=Module)
_caches: list[dict[Any, Tensor]] = []  # the same one for each open block of `cached`


@contextmanager
def cached() -> Iterator[None]:
    """In this block, each parametrized tensor is worked out once."""
    _caches.append(_caches[-1] if _caches else {})
    try:
        yield
    finally:
        _caches.pop()


def _register(module: Module, name: str, x: Tensor) -> None:
    module.register_parameter(name, x) if isinstance(x, Parameter) else module.register_buffer(name, x)


def _require_like(given: Any, old: Tensor, what: str, any_shape: bool = False) -> None:
    if (
        not isinstance(given, Tensor)
        or given.dtype != old.dtype
        or not (any_shape or given.shape == old.shape)
    ):
        found = f"{given.dtype} {list(given.shape)}" if isinstance(given, Tensor) else type(given).__name__
        raise ValueError(f"{what} must give a tensor like {old.dtype} {list(old.shape)}, but gave {found}.")


class ParametrizationList(ModuleList):
    """It holds `original`, or `original0` and so on, and calling it applies its modules to those."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList needs at least one module.")
        super().__init__(modules)
        self.unsafe, like = unsafe, original.new_empty(original.shape)
        new: Any = original
        for module in reversed(list(self)):
            with vb.no_grad(), suppress(NotImplementedError):
                new = module.right_inverse(new) if hasattr(module, "right_inverse") else new
        self.is_tensor = isinstance(new, Tensor)
        if not self.is_tensor and not (isinstance(new, Sequence) and all(isinstance(x, Tensor) for x in new)):
            raise ValueError(
                f"right_inverse must give a tensor or a sequence of them, got {type(new).__name__}."
            )
        self.ntensors = 1 if self.is_tensor else len(new)
        if self.is_tensor:
            _require_like(new, like, "right_inverse", any_shape=True)
            _register(self, "original", original if new is original else original.set_(new))
        for index, x in enumerate(() if self.is_tensor else new):
            part = Parameter(x) if isinstance(original, Parameter) else x
            _register(self, f"original{index}", part.requires_grad_(original.requires_grad))
        if not unsafe:
            _require_like(self(), like, "Without unsafe=True, a parametrization")

    def _originals(self) -> list[Tensor]:
        return (
            [self.original]
            if self.is_tensor
            else [getattr(self, f"original{i}") for i in range(self.ntensors)]
        )

    @vb.no_grad
    def right_inverse(self, value: Any) -> None:
        for module in reversed(list(self)):
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(
                    f"{type(module).__name__} has no right_inverse, so nothing can be assigned."
                )
            value = module.right_inverse(value)
        for original, x in zip(self._originals(), [value] if self.is_tensor else value, strict=True):
            _require_like(x, original, "right_inverse", any_shape=True)
            original.set_(x)

    def forward(self) -> Tensor:
        values = self._originals()
        for module in self:
            values = [module(*values)]
        return values[0]


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    """The twin gets a class of its own, so that a removal from one leaves the other whole."""
    twin = memo[id(module)] = Module.__new__(_class_for(type(module).__bases__[0]))
    vars(twin).update(copy.deepcopy(vars(module), memo))
    for name in module.parametrizations:
        setattr(type(twin), name, _property(name))
    return twin


def _refuse_pickling(module: Module) -> NoReturn:
    raise RuntimeError("A parametrized module cannot be pickled. Save its state_dict().")


def _class_for(base: type[Module]) -> type[Module]:
    members = {"__getstate__": _refuse_pickling, "__deepcopy__": getattr(base, "__deepcopy__", _deep_copy)}
    return type(f"Parametrized{base.__name__}", (base,), members)


def _property(name: str) -> property:
    def get(module: Module) -> Tensor:
        functions = module.parametrizations[name]
        if not _caches:
            return functions()  # type: ignore[no-any-return]
        run_python_each_time("it caches a parametrization")
        if functions not in _caches[-1]:
            _caches[-1][functions] = functions()
        return _caches[-1][functions]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            old = getattr(module, tensor_name)
            _require_like(parametrization(old), old, "Without unsafe=True, a parametrization")
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    if tensor_name not in module._parameters and tensor_name not in module._buffers:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {tensor_name!r}.")
    functions = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.__class__ = _class_for(type(module))  # type: ignore[assignment]
        module.add_module("parametrizations", ModuleDict())
    setattr(type(module), tensor_name, _property(tensor_name))
    module.parametrizations[tensor_name] = functions
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    held = getattr(module, "parametrizations", None)
    return isinstance(held, ModuleDict) and (len(held) > 0 if tensor_name is None else tensor_name in held)


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization on {tensor_name!r}.")
    functions = module.parametrizations[tensor_name]
    if functions.is_tensor:
        kept = functions.original
        if leave_parametrized:
            kept.set_(vb.no_grad(functions)())
    elif leave_parametrized:
        kept = functions()
        kept = Parameter(kept) if kept.requires_grad else kept
    else:
        raise ValueError(f"{tensor_name} has several originals, so leave_parametrized must be True.")
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    _register(module, tensor_name, kept)
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = type(module).__bases__[0]
    return module


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
