"""A call of a module that has hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .core.context import context
from .core.hooks import Gradients, replacement
from .core.views import Sealed
from .ops.arguments import sealed
from .ops.hooks import watched
from .tensors import Tensor

Hook = Callable[..., Any]
_NAME = "register_full_backward_hook"
_COPY = Sealed(
    "a module with a backward hook is given copies of its inputs, so this write would not reach the tensor "
    "it came from. Write x = x + y."
)


def call_hooked(
    module: Any, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`forward(*args, **kwargs)` between the module's `_hooks`: each a kind, a function and `with_kwargs`."""
    hooks = module._hooks
    for kind, hook, with_kwargs in hooks:
        if kind == "before" and (new := hook(module, args, *[kwargs] * with_kwargs)) is not None:
            if not with_kwargs:
                args = new if isinstance(new, tuple) else (new,)
            elif isinstance(new, tuple) and len(new) == 2 and isinstance(new[1], dict):
                args, kwargs = new
            else:
                raise TypeError("A pre-forward hook with with_kwargs=True returns (args, kwargs), or None.")
    backward = [hook for kind, hook, _ in hooks if kind == "backward" and context.grad]
    watch = BackwardHooks(module, backward) if backward else None
    if watch:
        args = watch.inputs(args)
    output = forward(*args, **kwargs)
    for kind, hook, with_kwargs in hooks:
        if kind == "after" and (new := hook(module, args, *[kwargs] * with_kwargs, output)) is not None:
            output = new
    return watch.outputs(output) if watch else output


class BackwardHooks:
    """The backward hooks of one call. They run once its inputs have their gradients."""

    def __init__(self, module: Any, hooks: Sequence[Hook]) -> None:
        self._module, self._hooks = module, hooks
        self._grad_output: tuple[Any, ...] | None = None

    def inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._count, self._places = len(args), _taped(args)
        copies = _watched(args, self._places, self._at_inputs)
        return tuple(sealed(x, _COPY) if i in self._places else x for i, x in enumerate(copies))

    def outputs(self, output: Any) -> Any:
        if not isinstance(output, Tensor | tuple):
            raise TypeError(
                f"{_NAME}: the module returns a {type(output).__name__}, not a tensor or a tuple."
            )
        parts = output if isinstance(output, tuple) else (output,)
        count, places = len(parts), _taped(parts)

        def at_outputs(gradients: Gradients) -> Gradients:
            self._grad_output = _spread(gradients, places, count)
            if not self._places:
                self._at_inputs({})
            return gradients

        copies = _watched(parts, places, at_outputs)
        return getattr(type(output), "_make", tuple)(copies) if isinstance(output, tuple) else copies[0]

    def _at_inputs(self, gradients: Gradients) -> Gradients:
        grad_output, self._grad_output = self._grad_output, None
        for hook in () if grad_output is None else self._hooks:  # None in a pass through the gradients alone
            new = hook(self._module, _spread(gradients, self._places, self._count), grad_output)
            if new is not None:
                if not isinstance(new, tuple | list) or len(new) != self._count:
                    raise TypeError(f"A backward hook returns None, or a tuple of {self._count} gradients.")
                gradients = {
                    i: replacement("A backward hook", old, new[self._places[i]])
                    for i, old in gradients.items()
                }
        return gradients


def _taped(values: Sequence[Any]) -> list[int]:
    return [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]


def _watched(values: Sequence[Any], places: list[int], hook: Callable[[Gradients], Gradients]) -> list[Any]:
    copies = iter(watched(_NAME, [values[i] for i in places], hook) if places else ())
    return [next(copies) if i in places else x for i, x in enumerate(values)]


def _spread(gradients: Gradients, places: list[int], count: int) -> tuple[Any, ...]:
    by_place = {places[i]: gradient for i, gradient in gradients.items()}
    return tuple(map(by_place.get, range(count)))
