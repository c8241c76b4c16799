"""Optimizers that update each parameter by a formula, and the checks on their settings."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import vbtensor as vb
from vbtensor.extend import RuleState, UpdateRule

from .groups import NOTES, ParamGroup, Writes, checked_state
from .optimizer import Optimizer, Params


class RuleOptimizer(UpdateRule, Optimizer):
    """An optimizer that is its own `UpdateRule`. A subclass passes on `lr` and its settings."""

    def __init__(self, params: Params, **defaults: Any) -> None:
        self._start(params, defaults)

    @staticmethod
    def _coefficients(settings: Mapping[str, Any]) -> dict[str, float]:
        return {key: value for key, value in settings.items() if key not in NOTES}

    @property
    def _kind(self) -> str:
        """A user's subclass of `AdamW` loads AdamW's state."""
        return next(kind.__name__ for kind in type(self).__mro__ if RuleOptimizer in kind.__bases__)

    def _new_group(self, params: dict[str, vb.Tensor], settings: dict[str, Any]) -> ParamGroup:
        return RuleGroup(self._kind, params, type(self), self.defaults, settings)


class RuleGroup(RuleState, ParamGroup):
    def __init__(
        self,
        kind: str,
        params: dict[str, vb.Tensor],
        rule: type[UpdateRule],
        defaults: Mapping[str, Any],
        own: Mapping[str, Any],
    ) -> None:
        self._kind, self._known = kind, tuple(key for key in defaults if key != "lr")
        given = {**defaults, **own}
        rate = self._checked_rate(given.pop("lr"))
        super().__init__(kind, params, rule, self._checked(given))
        self.rate = rate

    def __iter__(self) -> Iterator[str]:
        return iter(["params", "lr", *self.settings])

    def __getitem__(self, key: str) -> Any:
        if key == "params":
            return tuple(self.params.values())
        return self.rate if key == "lr" else self.settings[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self.rate = self._checked_rate(value)
        else:
            self.settings = self._checked(self.settings | {key: value})

    def _checked_rate(self, value: Any) -> Any:
        if not callable(value):
            array = value.array if isinstance(value, vb.Tensor) else value
            return value if isinstance(array, jax.core.Tracer) else _number(self._kind, "lr", value)
        try:
            jax.eval_shape(lambda count: jnp.reshape(value(count), ()), jnp.int32(0))
        except TypeError as error:
            raise TypeError(
                f"{self._kind}: the schedule must map a traced step count to one number, as optax's do. Use "
                "jnp.where for `if` and jnp for math, or set optimizer.lr before each step."
            ) from error
        return value

    def _checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        me, known, checked = self._kind, [*self._known, *NOTES], {}
        for key, value in options.items():
            if key not in known:
                raise ValueError(f"{me}: {key!r} is not a setting; they are {['lr', *known]}.")
            if key == "betas":
                if np.shape(value) != (2,):
                    raise ValueError(f"{me}: betas is {value!r}; give two numbers, such as (0.9, 0.999).")
                value = tuple(_number(me, "a beta", beta, below=1) for beta in value)
            elif key != "name":
                value = bool(value) if key in ("nesterov", "centered") else _number(me, key, value)
            checked[key] = value
        return checked

    def writes(self, extra: Mapping[str, Any]) -> Writes:
        if extra:
            raise TypeError(f"{self._kind}.step takes no arguments, got {list(extra)}.")
        return self.stepped()

    def code(self) -> object:
        return self.schedule

    def saved_settings(self) -> dict[str, Any]:
        return {"lr": None if self.is_scheduled else self.rate, **self.settings}

    def description(self) -> dict[str, Any]:
        found = {key: value for key, value in self.saved_settings().items() if key not in NOTES}
        if self.is_scheduled:
            first, *later = _sampled(self.schedule)
            found |= {"lr": f"a schedule from {first:.4g}", "the schedule": later}
        return found

    def order_in(self, state: Mapping[str, Any]) -> list[str]:
        params, counts = self.params, np.asarray(state.get("steps", ()))[:-1]
        listed = list(dict.fromkeys(key.partition(".")[2] for key in state if key != "steps"))
        # State is listed for the large parameters and then for the small ones, each in their order.
        as_here = sorted(params, key=set(self.packed).__contains__)
        if listed == as_here or set(listed) != set(params) or len(set(counts.tolist())) < 2:
            return list(params)
        if 0 < len(self.packed) < len(params):
            raise ValueError(
                "the state lists the parameters in another order, and does not name its step counts"
            )
        return listed

    def renamed(
        self, state: Mapping[str, Any], order: Sequence[str], old: Mapping[str, str]
    ) -> dict[str, Any]:
        names, places = {was: new for new, was in old.items()}, {was: i for i, was in enumerate(order)}
        renamed = {}
        for key, value in state.items():
            slot, dot, was = key.partition(".")
            renamed[f"{slot}{dot}{names.get(was, was)}"] = value
        if np.shape(steps := state.get("steps", ())) == (len(order) + 1,):
            renamed["steps"] = np.asarray(steps)[[*(places[was] for was in old.values()), -1]]
        return renamed

    def loader(self, saved: Mapping[str, Any]) -> Callable[[], None]:
        rate = self.schedule if saved["lr"] is None else _number(self._kind, "lr", saved["lr"])
        if rate is None:
            raise ValueError("the saved run had a schedule, which is code and was not saved; pass it as lr")
        settings = self._checked(self.settings | {k: v for k, v in saved.items() if k not in ("lr", "state")})
        values = checked_state(saved, self.shapes_under(settings, saved["state"]))

        def load() -> None:
            self.settings, self.rate = settings, rate
            self.load(values)

        return load


def _sampled(schedule: Any) -> list[float]:
    """The rate at steps 0, 1, 2, 4 and so on."""
    counts = jnp.array([0, *(2**power for power in range(21))], jnp.int32)
    return jax.vmap(lambda count: jnp.asarray(schedule(count), "f").reshape(()))(counts).tolist()


def _number(optimizer: str, name: str, value: Any, below: float = math.inf) -> float:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        raise ValueError(f"{optimizer}: {name} is {value!r}; give a number in [0, {below}).")
    return float(value)
