"""Calling a module, between its hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import vbtensor as vb

from ....core.context import context
from ....core.variable import Variable
from ....hooked import BackwardHooks
from ....module import scope_of
from ..._core.calls import operand
from ..._core.missing import unsupported
from ..._core.state import State, wrap
from ...utils.hooks import RemovableHandle

Hook = Callable[..., Any]


class Hooked(vb.Module):
    _HOOKS = (
        "_forward_pre_hooks", "_forward_hooks", "_backward_hooks", "_forward_pre_hooks_with_kwargs",
        "_forward_hooks_with_kwargs", "_state_dict_hooks", "_load_state_dict_pre_hooks",
        "_load_state_dict_post_hooks",
    )  # fmt: skip
    _forward_pre_hooks: dict[int, Hook]
    _forward_hooks: dict[int, Hook]
    _backward_hooks: dict[int, Hook]
    _forward_pre_hooks_with_kwargs: dict[int, bool]
    _forward_hooks_with_kwargs: dict[int, bool]
    _parameters: dict[str, Any]
    _modules: dict[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for x in args:
            if isinstance(x, Variable):  # from the library's own loops
                args = tuple([operand(x) if isinstance(x, Variable) else x for x in args])
                break
        if context.observer is not None:
            return context.observer(self, args, kwargs)
        if not (self._forward_pre_hooks or self._forward_hooks or self._backward_hooks):
            with scope_of(self):
                return self.forward(*args, **kwargs)
        for key, hook in list(self._forward_pre_hooks.items()):
            if key in self._forward_pre_hooks_with_kwargs:
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
            elif (new := hook(self, args)) is not None:
                args = new if isinstance(new, tuple) else (new,)
        watch = None
        if self._backward_hooks and context.grad:
            watch = BackwardHooks(self, [_on_natives(hook) for hook in self._backward_hooks.values()])
            args = _through(watch.inputs, args)
        with scope_of(self):
            output = self.forward(*args, **kwargs)
        for key, hook in list(self._forward_hooks.items()):
            new = hook(self, args, *[kwargs] * (key in self._forward_hooks_with_kwargs), output)
            output = output if new is None else new
        if watch is None:
            return output
        return (
            _through(watch.outputs, output)
            if isinstance(output, tuple)
            else _through(watch.outputs, (output,))[0]
        )

    def register_forward_pre_hook(  # type: ignore[override]
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        marks = [self._forward_pre_hooks_with_kwargs] * with_kwargs
        return RemovableHandle.of(hook, self._forward_pre_hooks, *marks, first=prepend)

    def register_forward_hook(  # type: ignore[override]
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        marks = [self._forward_hooks_with_kwargs] * with_kwargs
        return RemovableHandle.of(hook, self._forward_hooks, *marks, first=prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:  # type: ignore[override]
        return RemovableHandle.of(hook, self._backward_hooks, first=prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        def watch(module: Hooked, _: Any, output: Any) -> Any:
            if not isinstance(output, State):
                raise unsupported("a backward pre-hook on a module with several outputs")
            copy = output.clone()  # type: ignore[attr-defined]
            if copy.requires_grad:
                copy.register_hook(lambda gradient: (hook(module, (gradient,)) or [None])[0])
            return copy

        return self.register_forward_hook(watch, prepend=not prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """PyTorch gives it the last op's gradients, which are the module's only if it has one op."""
        if type(self).__module__.endswith(".activation") and not self._parameters:
            return self.register_full_backward_hook(hook)

        def on_output(module: Hooked, gradients: Any) -> None:
            if hook(module, _Unknown(), gradients) is not None:
                _Unknown()[0]

        return self.register_full_backward_pre_hook(on_output)


class _Unknown:
    def __getitem__(self, index: Any) -> NoReturn:
        raise unsupported("the grad_input of register_backward_hook", "Use register_full_backward_hook.")


def _natives(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(x._native() if isinstance(x, State) else x for x in values)


def _through(watch: Callable[[tuple[Any, ...]], tuple[Any, ...]], values: tuple[Any, ...]) -> tuple[Any, ...]:
    given = _natives(values)
    return tuple(
        x if new is old else wrap(new) for x, old, new in zip(values, given, watch(given), strict=True)
    )


def _on_natives(hook: Hook) -> Hook:
    def run(module: Hooked, *gradients: tuple[Any, ...]) -> Any:
        new = hook(module, *(tuple(g if g is None else wrap(g.clone()) for g in each) for each in gradients))
        return None if new is None else _natives(new)

    return run
