"""The parameter group of the built-in optimizers, which update each parameter by a formula of its own."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import vbtensor as vb
from vbtensor.core.context import context
from vbtensor.core.dispatch import apply

from .formula import Formula, optimizer_step, trial_step, unpack
from .param_groups import Members, ParamGroup, Trial, Writes, beside, working_dtype

# Handing XLA an array and taking one back costs more than updating a few thousand numbers. So parameters
# up to this size keep each kind of state in one flat tensor, a pack. State is still saved by parameter.
_SMALL = 4096
_NOTES = ("name", "initial_lr")  # keys that a user may keep in a group, and no formula reads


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
        self._packed = tuple(name for name, p in params.items() if p.size <= _SMALL)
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

    def _set_options(self, options: Mapping[str, Any]) -> None:
        params, state, slots = self._members.params, self._members.state, self._formula.slots(options)
        packed = set(self._packed)
        owners = {f"{slot}.{name}": name for slot in slots for name in params if name not in packed}
        if state.keys() != {"steps", *owners, *slots}:  # SGD keeps no buffers while its momentum is 0
            zeros = {
                name: beside(params[owner], np.zeros(params[owner].shape, working_dtype(params[owner])))
                for name, owner in owners.items()
            }
            small = [params[name] for name in self._packed]
            for slot in slots:
                pack = np.zeros(sum(p.size for p in small), working_dtype(*small))
                zeros[slot] = beside(next(iter(params.values()), None), pack)
            self._members = Members(params, {"steps": state["steps"], **zeros}, owners)
        self._options = tuple(options.items())

    def _snapshot(self) -> dict[str, vb.Tensor]:
        params, state = self._members.params, super()._snapshot()
        for slot in self._formula.slots(dict(self._options)):
            pieces = unpack(state.pop(slot).numpy(), [params[name].shape for name in self._packed])
            for name, piece in zip(self._packed, pieces, strict=True):
                state[f"{slot}.{name}"] = beside(params[name], piece.copy())
        return state

    def _stored(self, name: str, values: Mapping[str, Any]) -> Any:
        if name in values:
            return values[name]
        return np.concatenate([np.zeros(0), *(values[f"{name}.{owner}"].ravel() for owner in self._packed)])

    def _settings(self) -> dict[str, Any]:
        return {"lr": None if self._scheduled else self["lr"], **dict(self._options)}

    def _description(self) -> dict[str, Any]:
        found = {key: value for key, value in self._settings().items() if key not in _NOTES}
        if self._scheduled:
            first, *later = _sampled(self._schedule)
            found |= {"lr": f"a schedule from {first:.4g}", "the schedule": later}
        return found

    def _code(self) -> object:
        return self._schedule

    def _order_in(self, state: Mapping[str, Any]) -> list[str]:
        params, counts = self._members.params, np.asarray(state.get("steps", ()))[:-1]
        listed = list(dict.fromkeys(key.partition(".")[2] for key in state if key != "steps"))
        # State is listed for the large parameters and then for the small ones, each in their order.
        as_here = sorted(params, key=set(self._packed).__contains__)
        if listed == as_here or set(listed) != set(params) or len(set(counts.tolist())) < 2:
            return list(params)
        if 0 < len(self._packed) < len(params):
            raise ValueError(
                "the state lists the parameters in another order, and does not name its step counts"
            )
        return listed

    def _renamed(
        self, state: Mapping[str, Any], order: Sequence[str], sources: Mapping[str, str]
    ) -> dict[str, Any]:
        names, places = {old: new for new, old in sources.items()}, {old: i for i, old in enumerate(order)}
        renamed = {}
        for key, value in state.items():
            slot, dot, old = key.partition(".")
            renamed[f"{slot}{dot}{names.get(old, old)}"] = value
        if np.shape(steps := state.get("steps", ())) == (len(order) + 1,):
            renamed["steps"] = np.asarray(steps)[[*(places[old] for old in sources.values()), -1]]
        return renamed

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

        params, slots = self._members.params, self._formula.slots(options)
        shapes = {f"{slot}.{name}": p.shape for slot in slots for name, p in params.items()}
        return {"steps": self._members.state["steps"].shape, **shapes}, adopt

    def _state_dtypes(self) -> dict[str, Any]:
        params, owners = self._members.params, self._members.owners
        packs = dict.fromkeys(self._members.state, working_dtype(*(params[name] for name in self._packed)))
        own = {name: working_dtype(params[owner]) for name, owner in owners.items()}
        return packs | own | {"steps": vb.int32}

    def _follow_parameters(self) -> None:
        super()._follow_parameters()
        dtype = working_dtype(*self._members.params.values())
        if self._rate.dtype != dtype or getattr(self._rate._value, "committed", False):
            self._rate._become(vb.tensor(0.0 if self._scheduled else self["lr"], dtype)._read())

    def _update(self, extra: Mapping[str, Any]) -> Writes:
        if extra:
            raise TypeError(f"{self._formula.name}.step takes no arguments, got {list(extra)}.")
        capture, (written, operands, options) = context.capture, self._operands()
        fault = None if capture is None else capture.fault
        compiled = capture is not None  # such a step needs the old values no more
        results = apply(optimizer_step, *operands[:2], fault, *operands[2:], compiled=compiled, **options)
        if capture is not None:
            capture.heed((old._read(), new._read()) for old, new in zip(written, results, strict=True))
        return list(zip(written, results, strict=True))

    def _trial(self) -> Trial:
        written, operands, options = self._operands()
        params = [p for p in self._members.params.values() if p.grad is not None]
        return Trial(written, params, apply(trial_step, *operands, **options))

    def _operands(self) -> tuple[list[vb.Tensor], list[Any], dict[str, Any]]:
        """The tensors that a step writes, and the operands and options of `trial_step`."""
        params, state, options = self._members.params, self._members.state, dict(self._options)
        active = {i: name for i, (name, p) in enumerate(params.items()) if p.grad is not None}
        slots, packed = self._formula.slots(options), set(self._packed)
        written = [state["steps"], *(state[slot] for slot in slots)]
        operands: list[Any] = [self._current_rate(), *written]
        for name in active.values():
            own = [] if name in packed else [state[f"{slot}.{name}"] for slot in slots]
            written += params[name], *own
            operands += params[name], params[name].grad, *own
        return (
            written,
            operands,
            {
                "formula": self._formula,
                "active": tuple(active),
                "packed": tuple((i, p.shape) for i, (name, p) in enumerate(params.items()) if name in packed),
                "slots": len(slots),
                "options": tuple((key, options[key]) for key in self._known),
            },
        )


def _scheduled_rate(steps: jax.Array, *, schedule: Callable[[Any], Any], dtype: Any) -> jax.Array:
    return jnp.asarray(schedule(steps[-1]), dtype).reshape(())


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
