"""`optimizer_step` for a caller that keeps all state by parameter, in no packs."""

import jax
import jax.numpy as jnp
from jax import Array

from ...core.op import takes_complex
from .rule import Group, optimizer_step


@takes_complex
def separate_step(
    fault: Array | None,
    rate: Array | None,
    numbers: Array,
    *arrays: Array,
    group: Group,
    counters: tuple[int, ...],
    ascends: bool,
    compiled: bool,
) -> tuple[Array, ...]:
    """The new step counts, and then each parameter with its slots.

    `numbers` are the learning rate, unless there is a `rate`, and the coefficients. `arrays` are the counts,
    as scalars, and then each parameter with its gradient and slots. `counters` gives each one its count.
    """
    split, width = max(counters) + 1, 2 + len(group.slots)
    counts, given = arrays[:split], arrays[split:]
    parts = [jnp.stack([x.real, x.imag]) if jnp.iscomplexobj(x) else x for x in given]
    if ascends:
        parts[1::width] = [-gradient for gradient in parts[1::width]]
    steps = jnp.stack([counts[i].astype(numbers.dtype) for i in (*counters, 0)])
    lr = numbers[0] if rate is None else rate.astype(numbers.dtype).reshape(())
    packs = [jnp.zeros(0, numbers.dtype)] * len(group.slots)
    group = group._replace(active=tuple(range(len(counters))))
    new = optimizer_step(fault, lr, numbers[1:], steps, *packs, *parts, group=group, compiled=compiled)
    old = [x for i, x in enumerate(given) if i % width != 1]
    taken = 1 if fault is None else fault[0] == 0
    return (
        *(count + taken for count in counts),
        *(
            jax.lax.complex(y[0], y[1]) if jnp.iscomplexobj(x) else y
            for x, y in zip(old, new[1 + len(packs) :], strict=True)
        ),
    )
