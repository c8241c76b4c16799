"""The state and the step of a group of parameters under an `UpdateRule`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.context import Mode, context, no_grad
from ..core.dispatch import apply
from ..core.dtypes import COMPLEX, DType, int32
from ..core.spreading import laid_out, layout_of, whole_on
from ..core.tracing import outside_traces
from ..core.variable import Variable, wrap
from ..kernels.optim.rule import Group, UpdateRule, optimizer_step, trial_step, unpack
from .parameter_state import ParameterState, Trial, is_split, placed, values_of
from .placement import astype, read_only, tied_device

if TYPE_CHECKING:
    from ..tensors import Tensor

# Handing XLA an array and taking one back costs more than updating a few thousand numbers. So parameters
# up to this size keep each kind of state in one flat tensor, a pack. State is still saved by parameter.
_SMALL = 4096


class _Coefficients(Variable):
    """They mirror settings on the host, so a write to them is never called off."""

    __slots__ = ()
    _portable = True

    def __reduce__(self) -> tuple[Any, ...]:
        return _coefficients, (np.array(self._host("Copying an optimizer")),)


def _coefficients(values: Any) -> _Coefficients:
    return _Coefficients._new(placed(values))


@dataclass(frozen=True, eq=False)
class _Plan:
    """Only a setting that changes the slots or a flag makes a new one. `vb.jit` guards it by identity."""

    group: Group
    rate: Tensor
    coefficients: _Coefficients


class RuleState(ParameterState):
    """The rate and the settings are inputs of a compiled step, which a new value does not trace again.

    Saved state is `"slot.name"` for each slot and parameter, and `"steps"`: a count for each parameter, since
    some are unfrozen late, and then the group's, for the schedule. Values are taken unchecked.
    """

    schedule: Callable[[Any], Any] | None = None  # the latest, which a saved state may put back in use
    is_scheduled = False
    _exact_rate = 0.0

    def __init__(
        self, caller: str, params: dict[str, Tensor], rule: type[UpdateRule], settings: dict[str, Any]
    ) -> None:
        super().__init__(caller, params)
        self.packed, shapes = _packing(params)
        dtype = self.dtype_for(*params.values())
        group, values = _under(Group(rule, shapes), settings, dtype)
        self._plan = _Plan(group, wrap(placed(np.zeros((), dtype))), _coefficients(values))
        self._settings = tuple(settings.items())
        self._allocate_slots(np.zeros(len(params) + 1, int32))

    @property
    def rate(self) -> Any:
        """That of the next step: a float, or under `vb.jit` a tensor. It can be set to a schedule."""
        rate = self._current_rate()
        if context.capture is not None:
            return rate.clone()
        value = rate.item()
        return self._exact_rate if value == rate.dtype.type(self._exact_rate).item() else value

    @rate.setter
    def rate(self, value: Any) -> None:
        rate = self._plan.rate
        if callable(value):
            self.schedule = value
        elif context.capture is not None:
            with no_grad():
                rate.copy_(value)
        else:
            self._exact_rate = value
            rate._write(placed(np.asarray(value, rate.dtype)))
        self.is_scheduled = callable(value)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    @settings.setter
    def settings(self, settings: dict[str, Any]) -> None:
        plan = self._plan
        group, values = _under(plan.group, settings, plan.coefficients.dtype)
        if group != plan.group:
            self._plan = _Plan(group, plan.rate, plan.coefficients)
        if group.slots != plan.group.slots:
            self._allocate_slots(steps=None)
        traced = context.capture is not None
        plan.coefficients._write(astype(values, values.dtype)._read() if traced else placed(values))
        self._settings = tuple(settings.items())

    def shapes_under(
        self, settings: Mapping[str, Any], state: Mapping[str, Any]
    ) -> dict[str, tuple[int, ...]]:
        """Those that a saved `state` must have. A large parameter that has taken no step may have none."""
        counts = np.asarray(state.get("steps", ())).ravel()
        holders = {name for name, count in zip(self.params, counts, strict=False) if count}
        holders |= {key.partition(".")[2] for key in state}
        slots = self._plan.group.rule._slots(settings)
        names = [name for name in self.params if name in self.packed or name in holders]
        shapes = {f"{slot}.{name}": self.params[name].shape for slot in slots for name in names}
        return {"steps": self.tensors["steps"].shape, **shapes}

    def _allocate_slots(self, steps: Any) -> None:
        slots = self._plan.group.slots
        params, small = self.params, [self.params[name] for name in self.packed]
        held = set(self._members.owners.values())
        large = [n for n, p in params.items() if n not in self.packed and (p.requires_grad or n in held)]
        owners = {f"{slot}.{name}": name for slot in slots for name in large}
        own = {key: np.zeros(params[n].shape, self.dtype_beside(params[n])) for key, n in owners.items()}
        packs = {slot: np.zeros(sum(p.size for p in small), self.dtype_for(*small)) for slot in slots}
        self.allocate({"steps": steps, **own, **packs}, owners)

    def _provide_for(self, name: str) -> None:
        """A large parameter that was frozen gets its state only now. That outlives any trace."""
        members, p = self._members, self.params[name]
        for key in (f"{slot}.{name}" for slot in self._plan.group.slots):
            if key not in members.tensors:
                with Mode(capture=None), outside_traces():
                    members.tensors[key] = wrap(placed(np.zeros(p.shape, self.dtype_beside(p)), p))
                members.owners[key] = name

    def dtypes(self) -> dict[str, DType]:
        small = self.dtype_for(*(self.params[name] for name in self.packed))
        own = {key: self.dtype_beside(self.params[name]) for key, name in self._members.owners.items()}
        return {"steps": int32, **dict.fromkeys(self._plan.group.slots, small), **own}

    def saved(self) -> dict[str, Tensor]:
        state, small = super().saved(), {name: self.params[name] for name in self.packed}
        for slot in self._plan.group.slots:
            pieces = unpack(state.pop(slot).numpy(), [p.shape for p in small.values()])
            for (name, p), piece in zip(small.items(), pieces, strict=True):
                state[f"{slot}.{name}"] = read_only(wrap(placed(piece.copy(), p)))
        return state

    def load(self, values: Mapping[str, Any]) -> None:
        packs = {
            slot: np.concatenate(
                [np.zeros(0), *(_whole(values[f"{slot}.{name}"]).ravel() for name in self.packed)]
            )
            for slot in self._plan.group.slots
        }
        given = {key.partition(".")[2] for key in values} - set(self.packed)
        for name in filter(given.__contains__, self.params):
            self._provide_for(name)
        absent = {key: np.zeros(x.shape, x.dtype) for key, x in self.tensors.items() if key not in values}
        super().load({**absent, **values, **packs})

    def stepped(self) -> list[tuple[Tensor, Tensor]]:
        """Each tensor that a step changes, with its new value."""
        capture, (written, operands, group) = context.capture, self._operands()
        fault = None if capture is None else capture.fault
        results = apply(
            optimizer_step, fault, *operands, group=group, compiled=capture is not None or context.deferring
        )
        if capture is not None:
            capture.heed((old._read(), new._read()) for old, new in zip(written, results, strict=True))
        return list(zip(written, results, strict=True))

    def trial(self) -> Trial:
        written, operands, group = self._operands()
        params = [p for p in self.params.values() if p.grad is not None]
        return Trial(written, params, apply(trial_step, *operands, group=group))

    def _operands(self) -> tuple[list[Tensor], list[Any], Group]:
        """The tensors that a step writes, and the arguments of `trial_step`."""
        members, plan, active = self._members, self._plan, []
        written = [members.tensors[name] for name in ("steps", *plan.group.slots)]
        operands: list[Any] = [self._current_rate(), plan.coefficients, *written]
        packed = dict(plan.group.packed)
        for i, (name, p) in enumerate(members.params.items()):
            if (gradient := p.grad) is not None:
                if i not in packed:
                    self._provide_for(name)
                own = [] if i in packed else [members.tensors[f"{slot}.{name}"] for slot in plan.group.slots]
                active.append(i)
                written += p, *own
                operands += p, gradient, *own
        return written, operands, plan.group._replace(active=tuple(active))

    def _current_rate(self) -> Tensor:
        rate = self._plan.rate
        if self.is_scheduled:
            rate = apply(_scheduled_rate, self.tensors["steps"], schedule=self.schedule, dtype=rate.dtype)
        return rate

    def _parameters_moved(self) -> None:
        if context.capture is None and (packing := _packing(self.params))[0] != self.packed:
            saved, plan = {name: values_of(x) for name, x in self.saved().items()}, self._plan
            self.packed, self._plan = (
                packing[0],
                _Plan(plan.group._replace(packed=packing[1]), plan.rate, plan.coefficients),
            )
            self._allocate_slots(steps=None)
            self.load(saved)
        super()._parameters_moved()
        if context.capture is None:
            plan, dtype = self._plan, self.dtype_for(*self.params.values())
            inputs = plan.rate, plan.coefficients
            if any(x.dtype != dtype or tied_device(x._value) for x in inputs):
                plan.rate._become(placed(np.asarray(0.0 if self.is_scheduled else self.rate, dtype)))
                plan.coefficients._become(placed(_under(plan.group, self.settings, dtype)[1]))


def _packing(params: Mapping[str, Tensor]) -> tuple[tuple[str, ...], Any]:
    """The names of the small ones, and their positions with their shapes."""
    small = [(i, name, p.shape) for i, (name, p) in enumerate(params.items()) if _is_small(p)]
    return tuple(name for _, name, _ in small), tuple((i, shape) for i, _, shape in small)


def _is_small(parameter: Tensor) -> bool:
    return parameter.size <= _SMALL and parameter.dtype not in COMPLEX and not is_split(parameter)


def _whole(value: Any) -> Any:
    layout = layout_of(value)
    return np.asarray(laid_out(value, whole_on(layout.mesh)) if layout else value)


def _under(group: Group, settings: Mapping[str, Any], dtype: DType) -> tuple[Group, Any]:
    """The constants and the coefficients that these settings lead to."""
    slots, named = group.rule._slots(settings), group.rule._coefficients(settings)
    numbers = {name: x for name, x in named.items() if not isinstance(x, bool)}
    flags = tuple((name, x) for name, x in named.items() if isinstance(x, bool))
    group = group._replace(slots=slots, coefficients=tuple(numbers), flags=flags)
    return group, np.array([*numbers.values()], dtype)


def _scheduled_rate(steps: jax.Array, *, schedule: Callable[[Any], Any], dtype: Any) -> jax.Array:
    return jnp.asarray(schedule(steps[-1]), dtype).reshape(())
