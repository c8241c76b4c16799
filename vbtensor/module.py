"""`Module`: a tree of parameters and buffers with a `forward`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, ParamSpec, Protocol, Self, TypeVar

import jax
import numpy as np

from . import pytree
from .core import commit, deferred, faults
from .core.context import AS_IT_IS, context, no_grad
from .core.devices import DeviceLike
from .core.dispatch import TensorLike
from .core.dtypes import COMPLEX, FLOATS, INEXACT, DTypeLike, complex64, complex128, float32, float64
from .core.hooks import Handle
from .core.keywords import refuse_idle_setting
from .core.stateful import Stateful, followers
from .core.tracing import is_traced
from .core.variable import Facade
from .core.views import DERIVED
from .hooked import Hook, call_hooked
from .ops.arguments import as_array, sealed
from .ops.creation import tensor
from .ops.placement import destination, detach
from .summary import summarize
from .tensors import Parameter, Tensor

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

_INSTEAD = {
    "cuda": 'model.to("gpu")',
    "cpu": 'model.to("cpu")',
    "float": "model.to(vb.float32)",
    "double": "model.to(vb.float64)",
    "half": "model.to(vb.float16), or use vb.autocast",
    "register_backward_hook": "register_full_backward_hook",
    "add_module": "an assignment, self.name = module",
    "register_parameter": "an assignment, self.name = vb.Parameter(...)",
}


class _Forward(Protocol[P, R_co]):
    """Gives a call of a module the signature of its `forward`, for type checkers."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class KeyReport(NamedTuple):
    """The keys that `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Stateful):
    """The base of every layer and model. Assign parameters and modules in `__init__`, and write `forward`.

    Lists, tuples and dicts of them are walked too. A module is a JAX pytree whose leaves are its tensors.
    """

    training: bool
    _buffers: tuple[tuple[str, bool], ...]  # each name, and whether it is saved
    _accumulators: ClassVar[tuple[str, ...]] = ()  # tensors that half precision would be too coarse for
    _hooks: tuple[tuple[str, Hook, bool], ...] = ()  # see `call_hooked`
    _derived: tuple[tuple[str, Callable[[Any], Tensor]], ...] = ()  # attributes worked out at each reading

    def __init__(self) -> None:
        self._buffers = ()
        self.training = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        pytree.register(cls)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. Call the module itself, not this."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define forward(self, x).")

    def __call__(self: _Forward[P, R_co], *args: P.args, **kwargs: P.kwargs) -> R_co:
        forward = self.forward if context.observer is None else partial(_observed, self)
        if self._hooks:  # type: ignore[attr-defined]
            forward, args, kwargs = call_hooked, (self, forward, args, kwargs), {}  # type: ignore[assignment]
        with scope_of(self):
            return forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Call `hook(module, args)` before each `forward`. What it returns, unless None, replaces `args`.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and returns both. `prepend` puts it first.
        """
        return self._hook("before", hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Call `hook(module, args, output)` after each `forward`.

        What it returns, unless None, is the output. With `with_kwargs` it is `hook(module, args, kwargs,
        output)`.
        """
        return self._hook("after", hook, prepend, with_kwargs)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(module, grad_input, grad_output)` in the backward pass.

        It may return a new `grad_input`. Both are tuples, for the positional arguments and the outputs, with
        None for what has no gradient.
        """
        return self._hook("backward", hook, prepend, False)

    def _hook(self, kind: str, hook: Hook, first: bool, with_kwargs: bool) -> Handle:
        if not callable(hook):
            raise TypeError(f"{type(self).__name__}: a hook must be a function, got {hook!r:.60}.")
        return Handle(self, (kind, hook, bool(with_kwargs)), first)

    def _assign(self, name: str, value: Any) -> None:
        attributes = object.__getattribute__(self, "__dict__")
        if "_buffers" not in attributes and _holds_state(value):
            raise self._uninitialised()
        if isinstance(attributes.get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{type(self).__name__}.{name} is a Parameter, and a {type(value).__name__} in its "
                f"place would not train. Assign vb.Parameter(value), or use copy_ under vb.no_grad()."
            )
        if name in dict(attributes.get("_derived", ())):
            raise AttributeError(f"{type(self).__name__}.{name} cannot be assigned: {DERIVED.message}")
        refuse_idle_setting(self, name, value)
        if not isinstance(value, Tensor | None) and name in dict(attributes.get("_buffers", ())):
            value = tensor(value)  # or it would no longer be saved
        super()._assign(name, value)

    def _uninitialised(self) -> AttributeError:
        return AttributeError(f"{type(self).__name__}.__init__ must begin with super().__init__().")

    if not TYPE_CHECKING:  # to a type checker this would make every attribute name valid

        def __getattr__(self, name):
            if isinstance(getattr(type(self), name, None), property):
                return object.__getattribute__(self, name)  # again, for the property's own error
            if name in ("training", "_buffers"):
                raise self._uninitialised()
            if derive := dict(self._derived).get(name):
                return sealed(derive(self), DERIVED)
            advice = f" Write {_INSTEAD[name]}." if name in _INSTEAD else ""
            raise AttributeError(
                f"{type(self).__name__} has no attribute {name!r}.{advice}", name=name, obj=self
            )

    def register_buffer(self, name: str, value: TensorLike | None, persistent: bool = True) -> None:
        """Add a tensor that is state but is not trained. Unless `persistent` is False it is saved."""
        kept = self._buffers if name not in vars(self) else tuple(b for b in self._buffers if b[0] != name)
        setattr(self, name, value if value is None or isinstance(value, Tensor) else tensor(value))
        self._buffers = (*kept, (name, persistent))

    def _members(self) -> Iterator[tuple[str, Tensor | Module]]:
        """The tensors and modules in its attributes. A subclass may name them otherwise."""
        found = [
            member
            for name, value in list(vars(self).items())
            # Reading through getattr makes vb.jit guard whatever holds state now or may come to.
            if value is None or _holds_state(value) or (isinstance(value, list | dict) and not value)
            if name != "_hooks"
            for member in _inside(name, getattr(self, name))
        ]
        bare = {id(self), *(id(member) for _, member in found)}
        for name, member in found:  # `vb.jit(layer)` stands for its layer, unless that is here by itself
            if (inner := _unwrapped(member)) is member or id(inner) not in bare:
                yield name, inner

    def _walk(self, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any, bool | None]]:
        """(name, member, is it saved if it is a buffer) for everything below; shared members recur."""
        buffers, above = dict(self._buffers), (*above, id(self))
        for name, member in self._members():
            if id(member) not in above:
                yield prefix + name, member, None if isinstance(member, Parameter) else buffers.get(name)
                if isinstance(member, Module):
                    yield from member._walk(f"{prefix}{name}.", above)

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under its first name."""
        return _once((name, x) for name, x, _ in self._walk() if isinstance(x, Parameter))

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, under its first name."""
        return _once((name, x) for name, x, saved in self._walk() if saved is not None)

    def named_modules(self, *, remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module, named "", and each one below it: once, or else under each of its names."""
        found = [("", self), *((name, x) for name, x, _ in self._walk() if isinstance(x, Module))]
        return _once(found) if remove_duplicate else iter(found)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each module directly below this one once."""
        return _once((name, x) for name, x in self._members() if isinstance(x, Module))

    def parameters(self) -> Iterator[Parameter]:
        """Each parameter once."""
        return (x for _, x in self.named_parameters())

    def buffers(self) -> Iterator[Tensor]:
        """Each buffer once."""
        return (x for _, x in self.named_buffers())

    def modules(self) -> Iterator[Module]:
        """This module and each one below it once."""
        return (x for _, x in self.named_modules())

    def children(self) -> Iterator[Module]:
        """Each module directly below this one once."""
        return (x for _, x in self.named_children())

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, which `Dropout` and `BatchNorm` look at."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradient of every parameter, or fill it with zeros."""
        for parameter in self.parameters():
            clear_grad(parameter, set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(
        self, *targets: DeviceLike | DTypeLike, device: DeviceLike = None, dtype: DTypeLike | None = None
    ) -> Self:
        """Move the tensors to a device, cast the float ones, or both, in place. Optimizers follow.

        Complex tensors stay complex, with parts of the new precision.
        """
        device, dtype = destination(targets, device, dtype)
        if dtype is not None and dtype not in INEXACT:
            raise TypeError(f"{type(self).__name__}.to: a module's dtype must be a float, got {dtype}.")
        held = [x for _, x in _once((name, x) for name, x, _ in self._walk() if isinstance(x, Tensor))]
        held += [x.grad for x in held if x.grad is not None]
        dtypes = {id(x): dtype for x in held if x.dtype in FLOATS}
        if dtype is not None:
            paired = complex128 if dtype in (float64, complex128) else complex64
            dtypes |= {id(x): paired for x in held if x.dtype in COMPLEX}
        if dtype is not None and dtype.itemsize < 4:
            wide = [getattr(m, name) for m in self.modules() for name in m._accumulators]
            dtypes |= {id(x): float32 for x in (*wide, *(getattr(x, "grad", None) for x in wide))}
        with no_grad():
            moved = [x.to(device, dtypes.get(id(x))) for x in held]
        changed = [(x, new._read()) for x, new in zip(held, moved, strict=True) if new is not x]
        commit.require_computed(array for _, array in changed)
        with commit.Uninterrupted():
            for x, array in changed:
                x._become(array)
            for follower in list(followers):
                follower._parameters_moved()
        return self

    def _state(self) -> dict[str, Tensor]:
        return {name: x for name, x, saved in self._walk() if saved or isinstance(x, Parameter)}

    def state_dict(self, *, keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and saved buffers, detached. A shared tensor is under each of its names.

        They keep their values while training goes on. Until it does, a write to one reaches the model.
        With `keep_vars` they are the model's own tensors.
        """
        if keep_vars:
            return self._state()
        if context.capture is None:
            faults.settle()
        with commit.Uninterrupted():
            return {name: detach(x) for name, x in self._state().items()}

    def load_state_dict(self, state: Mapping[str, TensorLike], strict: bool = True) -> KeyReport:
        """Copy `state` into the tensors, which keep their dtype and device. An error changes nothing.

        A shared tensor needs only one of its names. Unless `strict`, keys may be missing or left over.
        """
        if context.capture is None:
            faults.settle()
        own = self._state()
        if foreign := [name for name in own if _is_pytorch_matrix(state.get(name))]:
            raise TypeError(
                f"{type(self).__name__}.load_state_dict changed nothing: {foreign[0]} is PyTorch's, whose "
                "layers order their weights' axes otherwise. Write layers.load_torch_state(model, state), or "
                "pass NumPy arrays if the order is already this model's."
            )
        given = {name: as_array(state[name], [own[name]]) for name in own if name in state}
        covered = {id(own[name]) for name in given}
        report = KeyReport([n for n in own if id(own[n]) not in covered], [n for n in state if n not in own])
        problems = [
            f"{kind} {names}"
            for kind, names in zip(("missing", "left over"), report, strict=True)
            if names and strict
        ]
        problems += [
            f"{n} is {x.shape}, not {own[n].shape}" for n, x in given.items() if x.shape != own[n].shape
        ]
        values: dict[int, tuple[str, Tensor]] = {}
        for name, array in ({} if problems else given).items():
            value = tensor(array, own[name].dtype)
            if context.capture is None and (spoiled := _spoiled_by_cast(array, value)) is not None:
                problems.append(
                    f"{name} is {value.dtype} here, which cannot hold the {spoiled} that was given"
                )
            first, earlier = values.setdefault(id(own[name]), (name, value))
            if first != name and context.capture is None and _differ(earlier, value):
                problems.append(f"{first} and {name} are one tensor but were given different values")
        if problems:
            raise ValueError(f"{type(self).__name__}.load_state_dict changed nothing: {'; '.join(problems)}.")
        incoming = {key: value for key, (_, value) in values.items()}
        finishers = [module._prepare_load(incoming) for module in self.modules()]
        commit.require_computed(value._read() for value in incoming.values())
        with no_grad(), commit.Uninterrupted():
            for name, value in values.values():
                own[name].copy_(value)
            for finish in filter(None, finishers):
                finish()
        return report

    def _as_native(self) -> Module:
        """An edge's module gives a stand-in here, with the library's tensors and conventions."""
        return self

    def _stands_for(self) -> Module:
        """The module that this stands in for."""
        return self

    def _held_order(self, name: str) -> tuple[int, ...] | None:
        """For each axis that the tensor of this name holds, which one its user knows it as."""
        return None

    def _native_score(self, function: Any) -> Any:
        """A loss that was written for `_stands_for()`, as one on the library's tensors."""
        return function

    def _prepare_load(self, incoming: Mapping[int, Tensor]) -> Callable[[], None] | None:
        """Refuse new values, given by the id of their tensor, or ask for a call once they are in."""
        return None

    def partition(self) -> tuple[dict[str, jax.Array], Self]:
        """(The trainable arrays by name, a pytree of the rest), for optax. `vb.combine` joins them."""
        trainable = {name: p for name, p in self._as_native().named_parameters() if p.requires_grad}
        rest = pytree.rebuilt(self, {id(p): None for p in trainable.values()})
        return {name: p.array for name, p in trainable.items()}, rest

    def summary(self, *inputs: Any, **kwargs: Any) -> str:
        """A table of the layers, their output shapes for these inputs, and their parameter counts.

        Nothing is computed and nothing changes.
        """
        return summarize(self._as_native(), inputs, kwargs)

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        shown = {
            n: v
            for n, v in vars(self).items()
            if isinstance(v, int | float | str | tuple) and not _holds_state(v)
        }
        return ", ".join(f"{n}={v!r}" for n, v in shown.items() if n != "training" and not n.startswith("_"))

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}".replace("\n", "\n  ") for name, child in self.named_children()]
        inside = "".join(f"\n  {line}" for line in lines) + "\n" * bool(lines)
        return f"{type(self).__name__}({self.extra_repr()}{inside})"


pytree.register(Module)


def combine(parameters: Mapping[str, Any], rest: pytree.M) -> pytree.M:
    """A new module from the halves that `partition` gives. It may be written to inside a JAX transform."""
    holes = {name: p for name, p in rest._as_native().named_parameters() if p._value is None}
    if holes.keys() != parameters.keys():
        raise ValueError(
            f"combine: the two halves disagree about {sorted(holes.keys() ^ parameters.keys())}."
        )
    return pytree.rebuilt(rest, {id(p): parameters[name] for name, p in holes.items()})


def as_native(x: Any) -> Any:
    """The library's own for a module or a parameter of `vbtensor.torch`, and anything else as it is."""
    return x._as_native() if isinstance(x, Module) else x._t if isinstance(x, Facade) else x


def clear_grad(parameter: Tensor, set_to_none: bool) -> None:
    if set_to_none:
        parameter.grad = None
    elif (gradient := parameter.grad) is not None:
        gradient._set_history(False, None)
        gradient.zero_()


def scope_of(module: object) -> AbstractContextManager[Any]:
    """What a call of the module runs in."""
    if context.capture is not None:
        return jax.named_scope(type(module).__name__)  # the name that JAX's profiler shows
    scope = AS_IT_IS if context.grad else deferred.calling(id(module))
    return scope if context.profile is None else context.profile._inside(module, scope)


def _observed(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    assert context.observer is not None
    return context.observer(module, args, kwargs)


def _is_pytorch_matrix(value: Any) -> bool:
    return any(kind.__module__ == "torch" for kind in type(value).__mro__) and value.ndim > 1


def _spoiled_by_cast(given: Any, cast: Tensor) -> Any:
    """A value that has lost more than its last digits."""
    if given.dtype == cast.dtype or is_traced(cast._read()):
        return None
    before, after = np.asarray(given.detach() if isinstance(given, Tensor) else given), cast.numpy()
    wrong = np.isfinite(before) & np.isinf(after) if cast.dtype in INEXACT else before != after
    return before[wrong].flat[0] if wrong.any() else None


def _differ(a: Tensor, b: Tensor) -> bool:
    if a._layout() or b._layout():
        return bool(((a != b) & ((a == a) | (b == b))).any())
    return a.numpy().tobytes() != b.numpy().tobytes()


def _holds_state(value: Any) -> bool:
    return next(_inside("", value), None) is not None


def _unwrapped(value: Any) -> Any:
    """The layer in `vb.jit(layer)`, `partial(layer, ...)` or `layer.forward`. Anything else as it is."""
    if isinstance(value, partial):
        return inner if isinstance(inner := _unwrapped(value.func), Module) else value
    if isinstance(value, MethodType) and value.__name__ in ("forward", "__call__"):
        return value.__self__
    wraps = callable(value) and not isinstance(value, Module)
    return getattr(value, "__dict__", {}).get("__wrapped__", value) if wraps else value


def _inside(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(_unwrapped(value), Tensor | Module):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _inside(f"{name}.{key}", item)


def _once(members: Any) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, member in members:
        first.setdefault(id(member), (name, member))
    return iter(first.values())
