"""The AdamW update of Loshchilov and Hutter (2019), with the decay scaled by the learning rate."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from .. import native
from .rule import Operands, UpdateRule

_MOST_IN_A_CALL = 32  # parameters. XLA's compile time grows faster than the arrays that a call overwrites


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
    *,
    rests: tuple[Any, Any] | None = None,
) -> tuple[Array, Array, Array]:
    """The new parameter, momentum and velocity, worked out in at least float32.

    `rests` is 1 - beta for each, from a caller that has more of its digits than a float32 beta does.
    """
    working = jnp.promote_types(param.dtype, jnp.float32)
    p, g, m, v = (x.astype(working) for x in (param, gradient, momentum, velocity))
    rest1, rest2 = rests or (1 - beta1, 1 - beta2)
    m = beta1 * m + rest1 * g
    v = beta2 * v + rest2 * g * g  # in this order, as the square alone may overflow
    # (m / c1) / (sqrt(v / c2) + eps), multiplied through by c2. XLA gives the reciprocal or root of a scalar
    # a kernel of its own, and two more kernels for each parameter are felt in a small model's step.
    c1, c2 = bias_correction1, bias_correction2
    direction = (m * c2) / (c1 * (jnp.sqrt(v * c2) + eps * c2))
    p = p - learning_rate * (direction + weight_decay * p)
    return p.astype(param.dtype), m.astype(momentum.dtype), v.astype(velocity.dtype)


class AdamRule(UpdateRule):
    """AdamW. Adam has the weight decay in `coupled`, which is added to the gradient, and not in `decay`."""

    @staticmethod
    def _slots(settings: Mapping[str, Any]) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    @staticmethod
    def _coefficients(settings: Mapping[str, Any]) -> dict[str, float]:
        beta1, beta2 = settings["betas"]
        log1, log2 = (math.log(beta) if beta else -math.inf for beta in (beta1, beta2))
        return {  # in the order of `Coefficients` in adamw.cc
            "beta1": beta1, "beta2": beta2, "rest1": 1 - beta1, "rest2": 1 - beta2, "eps": settings["eps"],
            "decay": settings["weight_decay"], "coupled": 0.0, "log1": log1, "log2": log2,
            "couples": False,
        }  # fmt: skip

    @staticmethod
    def _by_step(steps: Array, coefficients: Mapping[str, Array]) -> Array:
        # 1 - beta**step, through expm1: in float32 the plain form loses three digits for beta = 0.999.
        return -jnp.expm1(steps * jnp.stack([coefficients["log1"], coefficients["log2"]])[:, None])

    @staticmethod
    def _formula(
        p: Array, g: Array, m: Array, v: Array, *, lr: Array, step: Array, **c: Array
    ) -> tuple[Array, ...]:
        if c["couples"]:  # a constant, or each of XLA's passes would read p for nothing
            g = jnp.where(c["coupled"] != 0, g + c["coupled"] * p, g)
        rests = c["rest1"], c["rest2"]
        return adamw(
            p, g, m, v, lr, c["beta1"], c["beta2"], c["eps"], step[0], step[1], c["decay"], rests=rests
        )

    @classmethod
    def _has_native(cls) -> bool:
        return cls._formula is AdamRule._formula

    @staticmethod
    def _native(operands: Operands, off: Array | None) -> list[Array]:
        if off is None:
            read, state = _arguments(operands, list(operands.given), operands.packs, operands.lr)
            flags = ShapeDtypeStruct((len(operands.given) + 1,), operands.lr.dtype)
            return [native.call("adamw", "adamw_trial", flags, *read, *state) != 0]
        packs, others, active = list(operands.packs), list[Array](), list(operands.given)
        for first in range(0, len(active), _MOST_IN_A_CALL):
            read, state = _arguments(operands, active[first : first + _MOST_IN_A_CALL], packs, off)
            overwrite = {len(read) + k: k for k in range(len(state))}
            new = native.call("adamw", "adamw", state, *read, *state, overwrite=overwrite)
            packs, others = new[: len(packs)], [*others, *new[len(packs) :]]
        return [*packs, *others]


def _arguments(operands: Operands, chosen: list[int], packs: Any, off: Array) -> tuple[Any, list[Array]]:
    """What adamw.cc reads for these parameters, and what it writes."""
    places, state = [], list(packs)  # the rows of its `Place`
    for i in chosen:
        (weight, _, *moments), at = operands.given[i], len(state)
        places.append((i, at, at + 1, 0) if moments else (i, at, 0, operands.starts[i]))
        state += [weight, *moments]
    table, gradients = np.array(places, np.int32).reshape(-1, 4), (operands.given[i][1] for i in chosen)
    return (operands.lr, operands.coefficients, operands.by_step, off, jnp.asarray(table), *gradients), state
