"""A step by one of the library's update rules, on PyTorch's groups and state."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

import vbtensor as vb

from ...core import spreading
from ...core.context import Mode, context
from ...core.dispatch import apply
from ...core.dtypes import DOUBLES, DType, float32, float64
from ...core.variable import Variable, to_device_array, wrap as hold
from ...kernels.optim.rule import Group, UpdateRule
from ...kernels.optim.separate import separate_step
from ...ops.autograd import write_from_gradients
from ...ops.parameter_state import placed, values_of
from ...ops.rule_state import _coefficients, _under
from .._core.calls import overwrite
from .._core.dtypes import defaults as dtype_defaults
from .._core.memory import Order, reordered
from .._core.missing import unsupported
from .._core.state import run_python_each_time, wrap
from .._tensor import Tensor
from ._replays import before_each_replay, outside_the_trace, require_the_same, unseen
from .optimizer import Optimizer, ParamsT, parameters_of

Settings = dict[str, Any]
Writes = list[tuple[Tensor, vb.Tensor, Order]]

_NOT_OF_THE_RULE = {"self", "params", "lr", "maximize", "foreach", "fused", "capturable", "differentiable"}
_FLAGS = {"nesterov", "centered", "amsgrad", "decoupled_weight_decay"}
_NOT_NEGATIVE = {"lr", "eps", "weight_decay", "momentum", "lr_decay", "momentum_decay", "rho"}
_SCALARS = {"mu_product", "eta", "mu"}
_ZERO, _ONE = hold(np.zeros((), float32)), hold(np.ones((), float32))


def check_settings(settings: Settings, *not_negative: str) -> None:
    for key, value in settings.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"Tensor {key} must be 1-element")
        if key in (*_NOT_NEGATIVE, *not_negative) and not isinstance(value, tuple | list) and not value >= 0:
            raise ValueError(f"Invalid {key}: {value}. It cannot be negative.")
    if not all(0 <= beta < 1 for beta in settings.get("betas", ())):
        raise ValueError(f"Invalid betas: {settings['betas']}. Each must be at least 0, and below 1.")


def _plain(value: Any) -> Any:
    if type(value) is float or value is None or isinstance(value, str):
        return value
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else float(value)


def _scalar_dtype() -> DType:
    return float64 if dtype_defaults.dtype == float64 else float32


class RuleOptimizer(Optimizer):
    """A subclass names its rule, and passes on its settings in PyTorch's order."""

    _rule: ClassVar[type[UpdateRule]]
    _counts_steps: ClassVar[bool] = True
    _is_elementwise: ClassVar[bool] = True
    _keys: ClassVar[tuple[str, ...]]  # the rule's settings. A user's subclass may have others in `defaults`

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if RuleOptimizer in cls.__bases__:
            cls._keys = tuple(
                x for x in inspect.signature(cls.__init__).parameters if x not in _NOT_OF_THE_RULE
            )

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        check_settings(defaults)
        if defaults.get("fused") and defaults.get("foreach"):
            raise RuntimeError("`fused` and `foreach` cannot both be True.")
        if defaults.get("differentiable"):
            raise unsupported(f"{type(self).__name__} with differentiable=True")
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An older PyTorch saved fewer settings, and kept its counts as numbers."""
        super().__setstate__(state)
        for group in self.param_groups:
            for key, default in self.defaults.items():
                if key in ("foreach", "fused"):
                    group.setdefault(key, None)
                elif key != "differentiable" or self._is_elementwise:
                    group.setdefault(key, False if isinstance(default, bool) else default)
        for p in parameters_of(self):
            for key, x in (own := self.state.get(p, {})).items():
                if isinstance(x, Tensor):
                    _align(x, p._order if self._is_elementwise and x.shape == p.shape else None)
                elif key == "step" or key in _SCALARS:
                    own[key] = wrap(hold(placed(np.array(x, _scalar_dtype()))))

    def _rule_for(self, settings: Settings, parameter: Tensor) -> type[UpdateRule]:
        """It may add to the settings. The parameter stands for all that are updated in one op with it."""
        return self._rule

    def _first(self, slot: str, group: Settings) -> float:
        """What a slot is filled with at the start."""
        return 0.0

    def _constants(self, group: Settings, parameter: Tensor) -> tuple[Group, bool, Any]:
        """The rule with its flags, whether it maximizes, and the rate followed by the coefficients."""
        settings = {key: bool(group[key]) if key in _FLAGS else _plain(group[key]) for key in self._keys}
        if group.get("differentiable"):
            raise unsupported(f"{type(self).__name__} with differentiable=True")
        dtype, rate = float64 if parameter._t.dtype in DOUBLES else float32, group["lr"]
        constants, numbers = _under(Group(self._rule_for(settings, parameter), ()), settings, dtype)
        rate = math.nan if isinstance(rate, Tensor | Variable) else rate
        return constants, bool(group.get("maximize")), np.array([rate, *numbers.tolist()], dtype)

    def _fill(self, group: Settings, p: Tensor, slots: tuple[str, ...], zero: list[Any]) -> None:
        """Make the state that p lacks. The counts that are made together share one array, `zero`."""
        own = unseen(self, "state")[p]
        if self._counts_steps and "step" not in own:
            zero[:] = zero or [placed(np.zeros((), _scalar_dtype()))]
            own["step"] = wrap(hold(zero[0]))
        # PyTorch lists `grad_avg` last.
        for slot in sorted((slot for slot in slots if own.get(slot) is None), key="grad_avg".__eq__):
            value, dtype = self._first(slot, group), _scalar_dtype() if slot in _SCALARS else p._t.dtype
            order, shape = p._order, p._t.shape
            if slot in _SCALARS:
                order, shape = None, ()
            elif not self._is_elementwise:
                order, shape = None, _reduced(p.shape, slot)
            full = np.full(shape, complex(value, value) if dtype.kind == "c" else value, dtype)
            own[slot] = wrap(hold(placed(full, p._t)), order)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else Mode(grad=True)(closure)()
        self._update()
        return loss

    @vb.no_grad
    def _update(self) -> None:
        guards = context.guards
        if guards is not None and any(snapshot.differs() for snapshot in guards.snapshots):
            run_python_each_time("it changes a Python object before an optimizer's step")
        due = [
            (index, [p for p in group["params"] if p._t.grad is not None])
            for index, group in enumerate(unseen(self, "param_groups"))
        ]
        while due := [(index, params) for index, params in due if params]:
            writes: Writes = []
            for index, params in due:
                alike: dict[Any, dict[Tensor, None]] = {}
                for p in params:
                    key = p._t._value.dtype, self._is_elementwise or len(p.shape) > 1
                    alike.setdefault(key, {})[p] = None
                for same in alike.values():
                    writes += self._stepped(index, list(same))
            _write([p._t for _, params in due for p in params], writes)
            due = [(index, _repeats(params)) for index, params in due]
        if guards is not None:
            require_the_same(self, _members)

    def _stepped(self, index: int, params: list[Tensor]) -> Writes:
        """Each tensor that the step changes, with its new value and the order of that."""
        group, state = unseen(self, "param_groups")[index], unseen(self, "state")
        constants, ascends, numbers = self._constants(group, params[0])
        slots, capture, zero = constants.slots, context.capture, list[Any]()
        needed = {*slots, "step"} if self._counts_steps else {*slots}
        counts: dict[int, tuple[int, vb.Tensor]] = {}
        counters, operands, written, counted = [], list[vb.Tensor](), [], []
        for p in params:
            own, count = state[p] if needed else {}, _ONE
            if not needed <= own.keys() or (slots and own[slots[-1]] is None):
                if not self._counts_steps and group.get("dampening"):
                    run_python_each_time("the first step of SGD with dampening differs from the others")
                    count = _ZERO
                with outside_the_trace():
                    self._fill(group, p, slots, zero)
            order = p._order if self._is_elementwise else None
            operands += _read(p, order), _gradient(p, order)
            written.append((p, order))
            for slot in slots:
                x, its_order = own[slot], None if slot in _SCALARS else order
                if x.shape != p.shape and slot not in _SCALARS and x.shape != _reduced(p.shape, slot):
                    raise RuntimeError(f"{slot} is {list(x.shape)}, but its parameter {list(p.shape)}.")
                if x._order != its_order and capture is None:
                    _align(x, its_order)
                if spreading.in_use and x.shape == p.shape and x._order == p._order:
                    _follow(x._t, p._t)
                operands.append(_read(x, its_order))
                written.append((x, its_order))
            if self._counts_steps:
                counted.append(own["step"])
                count = own["step"]._held()
            # Handing XLA a scalar costs as much as a weight, so counts that are one array go in as one.
            counters.append(
                counts.setdefault(id(count if capture else count._value), (len(counts), count))[0]
            )
        rate = group["lr"] if isinstance(group["lr"], Tensor | Variable) else None
        results = apply(
            separate_step,
            capture and capture.fault,
            rate,
            numbers if context.guards is None else self._as_input(index, params[0]),
            *(count for _, count in counts.values()),
            *operands,
            group=constants,
            counters=tuple(counters),
            ascends=ascends,
            compiled=capture is not None or context.deferring,
        )
        return [
            *((x, new, order) for (x, order), new in zip(written, results[len(counts) :], strict=True)),
            *((x, results[i], None) for x, i in zip(counted, counters, strict=False)),
        ]

    def _as_input(self, index: int, parameter: Tensor) -> Variable:
        """The numbers of a group, in a tensor that is brought up to date before each replay."""
        group = unseen(self, "param_groups")[index]
        *constants, numbers = self._constants(group, parameter)
        with outside_the_trace():
            mirror = _coefficients(numbers)
        last = [numbers.tobytes()]

        def refresh(optimizer: RuleOptimizer) -> bool:
            if index >= len(optimizer.param_groups):
                return False
            *now, numbers = optimizer._constants(optimizer.param_groups[index], parameter)
            if now == constants and numbers.tobytes() != last[0]:
                mirror._write(placed(numbers))
                last[0] = numbers.tobytes()
            return now == constants

        before_each_replay(self, refresh)
        return mirror


def _follow(state: vb.Tensor, parameter: vb.Tensor) -> None:
    """The parameter may have been spread over a mesh since its state was made or loaded."""
    if state._layout() != parameter._layout():
        with outside_the_trace():
            state._become(placed(values_of(state), parameter))


def _members(optimizer: Optimizer) -> list[Any]:
    """The tensors that a step uses, and how each shares memory."""
    state, found = unseen(optimizer, "state"), list[Any]()
    for group in unseen(optimizer, "param_groups"):
        found.append(None)
        for x in (group["lr"], *(x for p in group["params"] for x in (p, *state.get(p, {}).values()))):
            if isinstance(x, Tensor):
                found += x, x._t, x._link
    return found


def _repeats(params: list[Tensor]) -> list[Tensor]:
    """Those that are listed again, and so take another step."""
    unmet = set(params)
    return [] if len(unmet) == len(params) else [p for p in params if p not in unmet or unmet.remove(p)]  # type: ignore[func-returns-value]


def _reduced(shape: tuple[int, ...], slot: str) -> tuple[int, ...]:
    if slot in ("row_var", "col_var"):
        return (*shape[:-1], 1) if slot == "row_var" else (*shape[:-2], 1, shape[-1])
    return tuple(shape)


def _read(x: Tensor, order: Order) -> vb.Tensor:
    return x._t if x._link is None and x._order == order else x._in(order)


def _gradient(p: Tensor, order: Order) -> vb.Tensor:
    held = p._t.grad
    if p._gradient is not None and p._gradient[0] is held:
        return _read(p._gradient[1], order)
    assert held is not None
    return held if p._order == order else reordered(held, p._order, order)


def _align(x: Tensor, order: Order) -> None:
    """State from elsewhere takes its parameter's order, or each step would transpose it twice."""
    held = x._held()
    if x._order != order and x._link is None and not held.requires_grad:
        x._t, x._order = hold(to_device_array(reordered(held, x._order, order)._read())), order
        if x._claim is not None:
            x._t._written = held._written
            x._claim.memory.pass_to(x)


def _write(leaves: list[vb.Tensor], writes: Writes) -> None:
    direct = []
    for x, new, order in writes:
        if x._link is None and x._order == order:
            direct.append((x._t, new))
        else:
            overwrite(x, wrap(new, order))
    if (capture := context.capture) is not None:
        capture.heed((old._read(), new._read()) for old, new in direct)
    write_from_gradients(leaves, direct, ends_step=True)
