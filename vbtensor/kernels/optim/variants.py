"""Update rules for `separate_step`. Packs would not do: some keep scalars, or are not elementwise."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .adamw import AdamRule
from .rule import UpdateRule

Settings = Mapping[str, Any]
Arrays = tuple[Array, ...]

_POWERS = "linear", "cubic", "quintic"


def _decayed(p: Array, g: Array, lr: Array, c: Mapping[str, Array]) -> tuple[Array, Array]:
    """The parameter and the gradient, with the weight decay in one of them."""
    if c.get("decoupled", False):
        return p * (1 - lr * c["weight_decay"]), g
    return p, jnp.where(c["weight_decay"] != 0, g + c["weight_decay"] * p, g)  # 0 * inf would be NaN


def _moments(g: Array, m: Array, v: Array, c: Mapping[str, Array]) -> tuple[Array, Array]:
    return c["beta1"] * m + c["rest1"] * g, c["beta2"] * v + c["rest2"] * g * g


class _AdamVariant(AdamRule):
    @staticmethod
    def _coefficients(settings: Settings) -> dict[str, float]:
        own = {"weight_decay": settings["weight_decay"], "decoupled": settings["decoupled_weight_decay"]}
        return AdamRule._coefficients(settings) | own

    @staticmethod
    def _by_step(steps: Array, coefficients: Mapping[str, Array]) -> Array:
        """The two bias corrections, and the count."""
        return jnp.concatenate([AdamRule._by_step(steps, coefficients), steps[None]])


class AMSGradRule(_AdamVariant):
    """Adam that divides by the largest mean of squares so far (Reddi et al. 2018)."""

    @staticmethod
    def _slots(settings: Settings) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq", "max_exp_avg_sq"

    @staticmethod
    def _formula(p: Array, g: Array, *slots: Array, lr: Array, step: Array, **c: Array) -> Arrays:
        p, g = _decayed(p, g, lr, c)
        m, v = _moments(g, slots[0], slots[1], c)
        top = jnp.maximum(slots[2], v)
        return p - lr / step[0] * m / (jnp.sqrt(top / step[1]) + c["eps"]), m, v, top


class NAdamRule(_AdamVariant):
    """Adam with Nesterov's momentum, which warms up (Dozat 2016)."""

    @staticmethod
    def _slots(settings: Settings) -> tuple[str, ...]:
        return "mu_product", "exp_avg", "exp_avg_sq"

    @staticmethod
    def _coefficients(settings: Settings) -> dict[str, float]:
        own = {"warming": math.log(0.96) * settings["momentum_decay"], "in_float32": settings["in_float32"]}
        return _AdamVariant._coefficients(settings) | own

    @staticmethod
    def _formula(p: Array, g: Array, *slots: Array, lr: Array, step: Array, **c: Array) -> Arrays:
        p, g = _decayed(p, g, lr, c)
        m, v = _moments(g, slots[1], slots[2], c)
        now, ahead = (c["beta1"] * (1 - jnp.exp(t * c["warming"]) / 2) for t in (step[2], step[2] + 1))
        kept = jnp.float32 if c["in_float32"] else p.dtype
        product = (slots[0].astype(kept) * now.astype(kept)).astype(p.dtype)
        direction = (1 - now) / (1 - product) * g + ahead / (1 - product * ahead) * m
        return p - lr * direction / (jnp.sqrt(v / step[1]) + c["eps"]), product, m, v


class RAdamRule(_AdamVariant):
    """Adam that uses the mean of squares only once it rests on enough steps (Liu et al. 2020)."""

    @staticmethod
    def _by_step(steps: Array, coefficients: Mapping[str, Array]) -> Array:
        """The two bias corrections, and the rectifying factor or else 0."""
        rate, limit = -coefficients["log2"], 2 / coefficients["rest2"] - 1

        def tail(x: Array) -> Array:  # 1 / expm1(x) - 1 / x + 1 / 2, for x below 0.1
            return x / 12 - x**3 / 720 + x**5 / 30240 - x**7 / 1209600

        # The paper's form takes 1993 from 1999 at the sixth step, which float32 has too few digits for.
        early = steps + 2 * tail(rate) - 2 * steps * tail(steps * rate)
        length = jnp.where(steps * rate < 0.1, early, limit - 2 * steps / jnp.expm1(steps * rate))
        square = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        factor = jnp.sqrt(jnp.where(length > 5, square, 0))
        return jnp.concatenate([AdamRule._by_step(steps, coefficients), factor[None]])

    @staticmethod
    def _formula(p: Array, g: Array, *slots: Array, lr: Array, step: Array, **c: Array) -> Arrays:
        p, g = _decayed(p, g, lr, c)
        m, v = _moments(g, slots[0], slots[1], c)
        scale = jnp.where(step[2] > 0, step[2] * jnp.sqrt(step[1]) / (jnp.sqrt(v) + c["eps"]), 1)
        return p - lr / step[0] * m * scale, m, v


class ASGDRule(UpdateRule):
    """Gradient descent that keeps the mean of its iterates from step `t0` on (Polyak and Juditsky 1992)."""

    @staticmethod
    def _slots(settings: Settings) -> tuple[str, ...]:
        return "eta", "mu", "ax"

    @staticmethod
    def _coefficients(settings: Settings) -> dict[str, float]:
        return dict(settings)

    @staticmethod
    def _formula(p: Array, g: Array, *slots: Array, lr: Array, step: Array, **c: Array) -> Arrays:
        rate, share, mean = slots
        p = p * (1 - c["lambd"] * rate) - rate * _decayed(p, g, lr, c)[1]
        mean = jnp.where(share == 1, p, mean + share * (p - mean))
        return p, lr / (1 + c["lambd"] * lr * step) ** c["alpha"], 1 / jnp.maximum(step - c["t0"], 1), mean


class RpropRule(UpdateRule):
    """Steps whose size grows while the gradient keeps its sign (Riedmiller and Braun 1993)."""

    @staticmethod
    def _slots(settings: Settings) -> tuple[str, ...]:
        return "prev", "step_size"

    @staticmethod
    def _coefficients(settings: Settings) -> dict[str, float]:
        values = *settings["etas"], *settings["step_sizes"]
        return dict(zip(("shrink", "grow", "least", "most"), values, strict=True))

    @staticmethod
    def _formula(p: Array, g: Array, *slots: Array, lr: Array, step: Array, **c: Array) -> Arrays:
        agreement = g * slots[0]
        factor = jnp.where(agreement > 0, c["grow"], jnp.where(agreement < 0, c["shrink"], 1))
        size, g = jnp.clip(slots[1] * factor, c["least"], c["most"]), jnp.where(agreement < 0, 0, g)
        return p - jnp.where(g > 0, size, jnp.where(g < 0, -size, 0)), g, size


def _rms(x: Array) -> Array:
    return jnp.sqrt(jnp.mean(x * x))


class AdafactorRule(UpdateRule):
    """A matrix keeps the mean of squares by row and by column alone (Shazeer and Stern 2018)."""

    @staticmethod
    def _slots(settings: Settings) -> tuple[str, ...]:
        return ("row_var", "col_var") if settings["factored"] else ("variance",)

    @staticmethod
    def _coefficients(settings: Settings) -> dict[str, float]:
        floors = dict(zip(("floor", "least"), settings["eps"], strict=True))
        return floors | {key: settings[key] for key in ("beta2_decay", "d", "weight_decay")}

    @staticmethod
    def _formula(p: Array, g: Array, *slots: Array, lr: Array, step: Array, **c: Array) -> Arrays:
        squares = [(g * g).mean(axis, keepdims=True) for axis in (-1, -2)] if len(slots) == 2 else [g * g]
        means = [
            old + step ** c["beta2_decay"] * (new - old) for old, new in zip(slots, squares, strict=True)
        ]
        variance = means[0]
        if len(slots) == 2:
            variance = variance * means[1] / jnp.maximum(variance.mean(-2, keepdims=True), c["floor"])
        direction = g / jnp.sqrt(jnp.maximum(variance, c["floor"] ** 2))
        size = jnp.maximum(c["least"], _rms(p)) * jnp.minimum(lr, step**-0.5)
        size /= jnp.maximum(1, _rms(direction) / c["d"])
        return p * (1 - lr * c["weight_decay"]) - size * direction, *means


class MuonRule(UpdateRule):
    """Momentum made nearly orthogonal by Newton-Schulz turns in bfloat16 (Jordan et al. 2024)."""

    @staticmethod
    def _slots(settings: Settings) -> tuple[str, ...]:
        return ("momentum_buffer",)

    @staticmethod
    def _coefficients(settings: Settings) -> dict[str, float]:
        own = dict(zip(_POWERS, settings["ns_coefficients"], strict=True))
        own |= {key: settings[key] for key in ("weight_decay", "momentum", "nesterov", "eps", "like_adamw")}
        turns = {f"turn{i}": True for i in range(int(settings["ns_steps"]))}  # only a bool is a constant
        return own | turns | {"rest": 1 - settings["momentum"]}

    @staticmethod
    def _formula(p: Array, g: Array, b: Array, *, lr: Array, step: Array, **c: Array) -> Arrays:
        def rounded(x: Array) -> Array:
            return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)

        b, (rows, columns) = b + c["rest"] * (g - b), p.shape
        x = rounded(b - c["rest"] * (b - g) if c["nesterov"] else b).astype(jnp.float32)
        x = x.T if rows > columns else x
        x = rounded(x / jnp.maximum(rounded(jnp.linalg.norm(x)), c["eps"].astype(x.dtype)))
        one, three, five = (c[key].astype(x.dtype) for key in _POWERS)
        for _ in range(sum(key.startswith("turn") for key in c)):
            gram = rounded(x @ x.T)
            x = rounded(one * x + rounded(three * gram + five * (gram @ gram)) @ x)
        ratio = 0.2 * max(rows, columns) ** 0.5 if c["like_adamw"] else max(1, rows / columns) ** 0.5
        return p * (1 - lr * c["weight_decay"]) - lr * ratio * (x.T if rows > columns else x), b
