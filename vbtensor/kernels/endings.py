"""Activations that a product or a norm can end with, so that its result is written once."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core.op import Kernel
from ..core.rewrites import fuses
from .activations import hardswish, hardtanh
from .elementwise import gelu, leaky_relu, relu, swish

# In the order of `native/activation.h`: a kernel, how many numbers it takes after x, and its options.
_KINDS: list[tuple[Kernel, int, dict[str, Any]]] = [
    (lambda x: x, 0, {}),
    (relu, 0, {}),
    (hardtanh, 2, {}),
    (leaky_relu, 1, {}),
    (swish, 0, {}),
    (gelu, 0, {"approximate": False}),
    (gelu, 0, {"approximate": True}),
    (hardswish, 0, {}),
]


@partial(jax.tree_util.register_dataclass, data_fields=["numbers"], meta_fields=["kind"])
@dataclasses.dataclass(frozen=True)
class Ending:
    """An activation, by its place in the list above, with its bounds or its slope. By default none."""

    kind: int = 0
    numbers: tuple[Any, ...] = ()

    def __call__(self, x: Array) -> Array:
        kernel, count, options = _KINDS[self.kind]
        y: Array = kernel(x, *self.numbers[:count], **options)
        return y

    def settings(self, x: Array) -> Array:
        """The numbers as the C++ takes them, beside x."""
        return jnp.array([*self.numbers, 0, 0][:2], jnp.promote_types(x.dtype, jnp.float32))


NO_ENDING = Ending()


def ending_of(activation: Kernel, *numbers: Any, **options: Any) -> Ending:
    return Ending(_KINDS.index((activation, len(numbers), options)), numbers)


def ended(x: Array, settings: Array, kind: int) -> Array:
    """What the C++ makes of x."""
    return Ending(kind, (settings[0], settings[1]))(x).astype(x.dtype)


def shows_in_result(kind: int) -> bool:
    """Whether the gradient can be told from the result. A bound of `hardtanh` may be rounded there."""
    return kind <= 1


def takes_endings(*chain: Kernel) -> Callable[[Kernel], Kernel]:
    """Declare that a kernel gives `ending(y)`, where y is what `chain` gives, or else the kernel itself."""

    def declare(kernel: Kernel) -> Kernel:
        for activation, count in {kind[:2]: None for kind in _KINDS[1:]}:
            fused = _with_ending(kernel, activation, count)
            fused.__name__ = f"{kernel.__name__.lstrip('_')}_{activation.__name__}"
            fuses(*(chain or [kernel]), activation)(fused)
        return kernel

    return declare


def _with_ending(kernel: Kernel, activation: Kernel, count: int) -> Kernel:
    def fused(*operands: Any, **options: Any) -> Any:
        own = {name: options.pop(name) for name in ["approximate"] if name in options}
        first, numbers = operands[: len(operands) - count], operands[len(operands) - count :]
        if any(not jax.typeof(number).weak_type or jnp.ndim(number) for number in numbers):
            return activation(kernel(*first, **options), *numbers, **own)  # they may broadcast or promote
        return kernel(*first, ending=ending_of(activation, *numbers, **own), **options)

    return fused
