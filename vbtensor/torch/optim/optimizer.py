"""`Optimizer`: groups of parameters, their state, and hooks."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import vbtensor as vb

from ...core.context import context
from ...core.deferred import begin_training
from ...core.stateful import Stateful
from ...runtime.allocator import keep_by_default
from .._core.calls import operand
from .._core.missing import missing_in
from .._core.state import run_python_each_time
from .._tensor import Tensor
from ..nn.modules.module import clear_grads
from ..utils.hooks import RemovableHandle
from ._replays import require_the_same, unseen

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict: TypeAlias = dict[str, Any]
Hook: TypeAlias = Callable[..., Any]

_global_hooks: dict[str, dict[int, Hook]] = {"pre": {}, "post": {}}


class _RequiredParameter:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _RequiredParameter()
"""The default of a setting that each group has to give."""


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    return RemovableHandle.of(hook, _global_hooks["pre"])


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    return RemovableHandle.of(hook, _global_hooks["post"])


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        self = args[0]
        if type(self).step.__dict__.get("hooked", step) is not step:  # a subclass's step is calling this one
            return step(*args, **kwargs)
        if (guards := context.guards) is not None:
            guards.value(guards.constant(_global_hooks), _global_hooks, "the hooks on all optimizers")
        for hook in (*_global_hooks["pre"].values(), *self._optimizer_step_pre_hooks.values()):
            if (changed := hook(self, args, kwargs)) is not None:
                if not isinstance(changed, tuple) or len(changed) != 2:
                    raise RuntimeError(f"A step pre hook must return None or (args, kwargs), got {changed}.")
                args, kwargs = changed
        result = step(*args, **kwargs)
        for hook in (*self._optimizer_step_post_hooks.values(), *_global_hooks["post"].values()):
            hook(self, args, kwargs)
        return result

    vars(hooked)["hooked"] = step
    return hooked


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [p for group in unseen(optimizer, "param_groups") for p in group["params"]]


class Optimizer(Stateful):
    """The base of every optimizer. A subclass passes on its `defaults`, and writes `step`."""

    defaults: dict[str, Any]
    state: defaultdict[Any, Any]
    param_groups: list[dict[str, Any]]
    _optimizer_step_pre_hooks: dict[int, Hook]
    _optimizer_step_post_hooks: dict[int, Hook]
    _optimizer_state_dict_pre_hooks: dict[int, Hook]
    _optimizer_state_dict_post_hooks: dict[int, Hook]
    _optimizer_load_state_dict_pre_hooks: dict[int, Hook]
    _optimizer_load_state_dict_post_hooks: dict[int, Hook]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        run_python_each_time("it makes an optimizer")
        self = super().__new__(cls)  # an optimizer that wraps another may never call `__init__`
        vars(self).update({name: {} for name in Optimizer.__annotations__ if name.endswith("_hooks")})
        return self

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "step" in vars(cls) or not hasattr(cls.step, "hooked"):
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params must be an iterable of tensors or dicts, but it is one tensor.")
        self.defaults, self.state, self.param_groups = defaults, defaultdict(dict), []
        given: list[Any] = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        run_python_each_time("it adds a group to an optimizer")
        if not isinstance(param_group, dict):
            raise TypeError(f"A group must be a dict, got {type(param_group).__name__}.")
        if isinstance(given := param_group["params"], set):
            raise TypeError("Parameters must come in an order, and a set has none. Use a list.")
        given = [given] if isinstance(given, Tensor) else list(given)
        params = param_group["params"] = [x[1] if isinstance(x, tuple) else x for x in given]
        if names := [x[0] for x in given if isinstance(x, tuple)]:
            param_group["param_names"] = names
        named = {"param_names" in group for group in (*self.param_groups, param_group)}
        if len(names) not in (0, len(params)) or len(named) > 1:
            raise ValueError("Either all of an optimizer's parameters have names, or none has.")
        for p in params:
            if not isinstance(p, Tensor):
                raise TypeError(f"A parameter must be a tensor, got {type(p).__name__}.")
            if not p.is_leaf and not self.defaults.get("differentiable"):
                raise ValueError("can't optimize a non-leaf Tensor")
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"The group gives no value for {name}, which has no default.")
        if len(set(params)) < len(params):
            warnings.warn("The group has duplicate parameters, which are updated twice.", stacklevel=3)
        if not set(params).isdisjoint(parameters_of(self)):
            raise ValueError("some parameters appear in more than one parameter group")
        self.param_groups.append(param_group)
        _note_as_trained(params)
        begin_training()

    def zero_grad(self, set_to_none: bool = True) -> None:
        if context.guards is not None:
            require_the_same(self, parameters_of)
        clear_grads(parameters_of(self), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no step().")

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        return RemovableHandle.of(hook, self._optimizer_step_pre_hooks)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        return RemovableHandle.of(hook, self._optimizer_step_post_hooks)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return RemovableHandle.of(hook, self._optimizer_state_dict_pre_hooks, first=prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return RemovableHandle.of(hook, self._optimizer_state_dict_post_hooks, first=prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return RemovableHandle.of(hook, self._optimizer_load_state_dict_pre_hooks, first=prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return RemovableHandle.of(hook, self._optimizer_load_state_dict_post_hooks, first=prepend)

    def _passed_through(self, hooks: dict[int, Hook], saved: StateDict) -> StateDict:
        for hook in hooks.values():
            saved = saved if (changed := hook(self, saved)) is None else changed
        return saved

    def state_dict(self) -> StateDict:
        """Parameters go by their position. The state is the optimizer's own, and no copy."""
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        places = {p: i for i, p in enumerate(parameters_of(self))}
        state = {places[key] if isinstance(key, Tensor) else key: x for key, x in self.state.items()}
        groups = [
            {key: x for key, x in group.items() if key != "params"}
            | {"params": [places[p] for p in group["params"]]}
            for group in self.param_groups
        ]
        return self._passed_through(
            self._optimizer_state_dict_post_hooks, {"state": state, "param_groups": groups}
        )

    def load_state_dict(self, state_dict: StateDict) -> None:
        run_python_each_time("it loads the state of an optimizer")
        saved = self._passed_through(self._optimizer_load_state_dict_pre_hooks, state_dict.copy())
        groups = copy.deepcopy(saved["param_groups"])
        found, own = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if found != own:
            raise ValueError(f"The saved groups have {found} parameters, but this optimizer's have {own}.")
        params = dict(zip((i for group in groups for i in group["params"]), parameters_of(self), strict=True))
        state = defaultdict[Any, Any](dict)
        for key, x in saved["state"].items():
            state[params.get(key, key)] = _beside(params[key], x) if key in params else x
        for group, old in zip(groups, self.param_groups, strict=True):
            group["params"] = old["params"]
            if "param_names" in old:
                group.setdefault("param_names", old["param_names"])
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.defaults.setdefault("differentiable", False)
        _note_as_trained(parameters_of(self))

    def __repr__(self) -> str:
        groups = (
            f"\nParameter Group {i}\n"
            + "".join(f"    {key}: {group[key]}\n" for key in sorted(group) if key != "params")
            for i, group in enumerate(self.param_groups)
        )
        return f"{type(self).__name__} ({''.join(groups)})"


def _note_as_trained(params: list[Tensor]) -> None:
    """Ops on these are compiled when they first come."""
    keep_by_default()
    for p in params:
        p._t._optimized = True


def _beside(parameter: Tensor, saved: Any) -> Any:
    """Saved state, on the parameter's device and in its dtype. A step count stays as it is."""
    if isinstance(saved, Tensor | vb.Tensor):
        return operand(saved).to(parameter.device, parameter.dtype if parameter.is_floating_point() else None)
    if isinstance(saved, dict):
        return {key: operand(x) if key == "step" else _beside(parameter, x) for key, x in saved.items()}
    if isinstance(saved, list | tuple | set):
        return type(saved)(_beside(parameter, x) for x in saved)
    return saved


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
