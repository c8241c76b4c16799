"""The AdamW update of Loshchilov and Hutter (2019), with the decay scaled by the learning rate."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from . import native


def adamw(
    param: Array,
    gradient: Array,
    momentum: Array,
    velocity: Array,
    learning_rate: Any,
    beta1: Any,
    beta2: Any,
    eps: Any,
    bias_correction1: Any,
    bias_correction2: Any,
    weight_decay: Any,
) -> tuple[Array, Array, Array]:
    """The new parameter, momentum and velocity, worked out in at least float32."""
    working = jnp.promote_types(param.dtype, jnp.float32)
    p, g, m, v = (x.astype(working) for x in (param, gradient, momentum, velocity))
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g  # in this order, as the square alone may overflow
    # (m / c1) / (sqrt(v / c2) + eps), multiplied through by c2. XLA gives the reciprocal or root of a scalar
    # a kernel of its own, and two more kernels for each parameter are felt in a small model's step.
    c1, c2 = bias_correction1, bias_correction2
    direction = (m * c2) / (c1 * (jnp.sqrt(v * c2) + eps * c2))
    p = p - learning_rate * (direction + weight_decay * p)
    return p.astype(param.dtype), m.astype(momentum.dtype), v.astype(velocity.dtype)


def adamw_in_place(
    rate: Array,
    corrections: Array,
    off: Array | None,
    packs: Sequence[Array],
    given: Mapping[int, Sequence[Array]],
    starts: Mapping[int, int],
    settings: Sequence[float],
) -> list[Array]:
    """`adamw` for many parameters in C++: the new packs, then each new parameter with any moments of its own.

    `given[i]` is a parameter, its gradient, and its two moments unless those lie in `packs` from `starts[i]`
    on. Its bias corrections are `corrections[:, i]`. `settings` are both betas, eps, the decoupled decay and
    the decay that is added to the gradient. Unless `off` is 0, nothing changes.

    With None for `off` it is a trial, whose one result says which parameters, and last whether any moment,
    would not be finite.
    """
    state, fields = list(packs), list[int]()
    for i, (param, _, *moments) in given.items():
        fields += (i, len(state), len(state) + 1, 0) if moments else (i, len(state), 0, starts[i])
        state += param, *moments
    read = rate, corrections, rate if off is None else off, *(arrays[1] for arrays in given.values())
    options, overwrite = (*settings, len(given), *fields), {len(read) + k: k for k in range(len(state))}
    if off is None:
        flags = ShapeDtypeStruct((len(given) + 1,), rate.dtype)
        return [native.call("adamw", "adamw_trial", flags, *read, *state, options=options) != 0]
    return list(native.call("adamw", "adamw", state, *read, *state, options=options, overwrite=overwrite))
