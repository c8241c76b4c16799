"""The parameter group of the built-in optimizers, which update each parameter by a formula of its own."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import vbtensor as vb
from vbtensor.core.context import context
from vbtensor.core.dispatch import apply

from .param_groups import Members, ParamGroup, Writes, beside, working_dtype

_NOTES = ("name", "initial_lr")  # keys that a user may keep in a group, and no formula reads


@dataclass(frozen=True)
class Formula:
    """An update rule.

    `update(rate, counts, i, parameter, gradient, *slots, **options)` gives the new parameter and slots;
    `counts[i]` is this parameter's step, from 1. `slots(options)` names the arrays that each parameter needs.
    """

    name: str
    update: Callable[..., tuple[jax.Array, ...]]
    slots: Callable[[Mapping[str, Any]], tuple[str, ...]]


class FormulaGroup(ParamGroup):
    """`lr` is a tensor or a schedule. The other settings are constants of the compiled step."""

    def __init__(
        self,
        params: dict[str, vb.Tensor],
        formula: Formula,
        defaults: Mapping[str, Any],
        own: Mapping[str, Any],
    ) -> None:
        self._formula, self._known = formula, tuple(key for key in defaults if key != "lr")
        self._schedule: Callable[[Any], Any] | None = None
        self._scheduled, self._exact_rate = False, 0.0
        self._rate = vb.tensor(0.0, working_dtype(*params.values()))
        # One count for each parameter, since some are unfrozen late, then the group's, for the schedule.
        steps = beside(next(iter(params.values()), None), np.zeros(len(params) + 1, np.int32))
        self._members = Members(params, {"steps": steps}, {})
        settings = {**defaults, **own}
        self._set_rate(settings.pop("lr"))
        self._set_options(self._checked(settings))

    def __getitem__(self, key: str) -> Any:
        if key == "params":
            return tuple(self._members.params.values())
        if key != "lr":
            return dict(self._options)[key]
        rate = self._current_rate()
        if context.capture is not None:
            return rate.clone()
        value = rate.item()
        return self._exact_rate if value == rate.dtype.type(self._exact_rate).item() else value

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self._set_rate(value)
        else:
            self._set_options(self._checked({**dict(self._options), key: value}))

    def _current_rate(self) -> vb.Tensor:
        if not self._scheduled:
            return self._rate
        rate: vb.Tensor = apply(
            _scheduled_rate, self._members.state["steps"], schedule=self._schedule, dtype=self._rate.dtype
        )
        return rate

    def _set_rate(self, value: Any) -> None:
        name = self._formula.name
        if callable(value):
            try:
                jax.eval_shape(lambda count: jnp.reshape(value(count), ()), jnp.int32(0))
            except TypeError as error:
                raise TypeError(
                    f"{name}: the schedule must map a traced step count to one number, as optax's do. Use "
                    "jnp.where for `if` and jnp for math, or set optimizer.lr before each step."
                ) from error
            self._schedule = value
        elif context.capture is not None:
            with vb.no_grad():
                self._rate.copy_(
                    value if isinstance(value, vb.Tensor | jax.Array) else _number(name, "lr", value)
                )
        else:
            self._exact_rate = _number(name, "lr", value)
            self._rate._write(beside(None, np.asarray(self._exact_rate, self._rate.dtype))._read())
        self._scheduled = callable(value)

    def _checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        name, checked = self._formula.name, {}
        for key, value in options.items():
            if key not in self._known + _NOTES:
                raise ValueError(
                    f"{name}: {key!r} is not a setting; they are {['lr', *self._known, *_NOTES]}."
                )
            if key == "betas":
                if np.shape(value) != (2,):
                    raise ValueError(f"{name}: betas is {value!r}; give two numbers, such as (0.9, 0.999).")
                value = tuple(_number(name, "a beta", beta, below=1) for beta in value)
            elif key != "name":
                value = bool(value) if key == "nesterov" else _number(name, key, value)
            checked[key] = value
        if checked.get("nesterov") and (not checked["momentum"] or checked["dampening"]):
            raise ValueError(f"{name}: nesterov needs a momentum above 0 and no dampening, got {checked}.")
        return checked

    def _owners(self, options: Mapping[str, Any]) -> dict[str, str]:
        return {
            f"{slot}.{name}": name for slot in self._formula.slots(options) for name in self._members.params
        }

    def _set_options(self, options: Mapping[str, Any]) -> None:
        params, state, owners = self._members.params, self._members.state, self._owners(options)
        if owners != self._members.owners:  # SGD keeps no buffers while its momentum is 0
            zeros = {
                name: beside(params[owner], np.zeros(params[owner].shape, working_dtype(params[owner])))
                for name, owner in owners.items()
            }
            self._members = Members(params, {"steps": state["steps"], **zeros}, owners)
        self._options = tuple(options.items())

    def _settings(self) -> dict[str, Any]:
        return {"lr": None if self._scheduled else self["lr"], **dict(self._options)}

    def _prepare(self, settings: Mapping[str, Any]) -> tuple[dict[str, tuple[int, ...]], Callable[[], None]]:
        options = self._checked(
            {key: value for key, value in {**self._settings(), **settings}.items() if key != "lr"}
        )
        rate = self._schedule if settings["lr"] is None else _number(self._formula.name, "lr", settings["lr"])
        if rate is None:
            raise ValueError("the saved run had a schedule, which is code and was not saved; pass it as lr")

        def adopt() -> None:
            self._set_options(options)
            self._set_rate(rate)

        shapes = {name: self._members.params[owner].shape for name, owner in self._owners(options).items()}
        return {"steps": self._members.state["steps"].shape, **shapes}, adopt

    def _state_dtypes(self) -> dict[str, Any]:
        params, owners = self._members.params, self._members.owners
        return {"steps": vb.int32} | {name: working_dtype(params[owner]) for name, owner in owners.items()}

    def _follow_parameters(self) -> None:
        super()._follow_parameters()
        dtype = working_dtype(*self._members.params.values())
        if self._rate.dtype != dtype or getattr(self._rate._value, "committed", False):
            self._rate._become(vb.tensor(0.0 if self._scheduled else self["lr"], dtype)._read())

    def _update(self, extra: Mapping[str, Any]) -> Writes:
        if extra:
            raise TypeError(f"{self._formula.name}.step takes no arguments, got {list(extra)}.")
        params, state, options = self._members.params, self._members.state, dict(self._options)
        active = {i: name for i, (name, p) in enumerate(params.items()) if p.grad is not None}
        slots = self._formula.slots(options)
        rows = [[params[name], *(state[f"{slot}.{name}"] for slot in slots)] for name in active.values()]
        written = [state["steps"], *(tensor for row in rows for tensor in row)]
        results = apply(
            _optimizer_step,
            self._current_rate(),
            state["steps"],
            *(tensor for p, *held in rows for tensor in (p, p.grad, *held)),
            update=self._formula.update,
            active=tuple(active),
            options=tuple((key, options[key]) for key in self._known),
        )
        return list(zip(written, results, strict=True))


def _optimizer_step(
    rate: jax.Array, steps: jax.Array, *arrays: jax.Array, update: Any, active: tuple[int, ...], options: Any
) -> tuple[jax.Array, ...]:
    steps = steps + np.isin(np.arange(len(steps)), (*active, len(steps) - 1)).astype(np.int32)
    counts, results = steps.astype(rate.dtype), [steps]
    for row, i in enumerate(active):
        width = len(arrays) // len(active)
        p, g, *slots = arrays[row * width : (row + 1) * width]
        working = jnp.promote_types(p.dtype, jnp.float32)
        new = update(rate, counts, i, p.astype(working), g.astype(working), *slots, **dict(options))
        results += [value.astype(old.dtype) for value, old in zip(new, (p, *slots), strict=True)]
    return tuple(results)


def _scheduled_rate(steps: jax.Array, *, schedule: Callable[[Any], Any], dtype: Any) -> jax.Array:
    return jnp.asarray(schedule(steps[-1]), dtype).reshape(())


def _number(optimizer: str, name: str, value: Any, below: float = math.inf) -> float:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        raise ValueError(f"{optimizer}: {name} is {value!r}; give a number in [0, {below}).")
    return float(value)
