"""What an update rule is, and its step for a group of parameters as a function of arrays.

Small parameters keep each kind of state in one flat array, a *pack*; the others have arrays of their own.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...core.op import takes_complex
from ..tuned import Form, Tuned


class UpdateRule:
    """How an optimizer changes one parameter. Optimizers inherit it, hence the underscores."""

    @staticmethod
    def _slots(settings: Mapping[str, Any]) -> tuple[str, ...]:
        """The names of the arrays that are kept for each parameter. They start as zeros of its shape.

        This is also the place to refuse settings that do not go together, with a `ValueError`.
        """
        return ()

    @staticmethod
    def _coefficients(settings: Mapping[str, Any]) -> dict[str, float]:
        """The numbers that `_formula` takes by keyword, worked out in float64.

        They are inputs of the step. A bool is a constant instead, and can choose between formulas.
        """
        raise NotImplementedError

    @staticmethod
    def _by_step(steps: Array, coefficients: Mapping[str, Array]) -> Array:
        """What `_formula` takes as `step`, for every parameter on the last axis. `steps` count from 1."""
        return steps

    @staticmethod
    def _formula(*arrays: Any, **numbers: Any) -> tuple[Array, ...]:
        """`_formula(p, g, *slots, lr, step, **coefficients)` gives the new p and slots, elementwise."""
        raise NotImplementedError

    @classmethod
    def _has_native(cls) -> bool:
        """Whether `_native` does what the formula does."""
        return False

    @staticmethod
    def _native(operands: "Operands", off: Array | None) -> list[Array]:
        """`_step` in C++ and in place. With None for `off` it is `_trial`."""
        raise NotImplementedError


class Group(NamedTuple):
    """All that is constant in a step. Parameters go by their position in the group."""

    rule: type[UpdateRule]
    packed: tuple[tuple[int, tuple[int, ...]], ...]  # each with its shape
    slots: tuple[str, ...] = ()
    coefficients: tuple[str, ...] = ()
    flags: tuple[tuple[str, bool], ...] = ()
    active: tuple[int, ...] = ()  # those that have a gradient


class Operands:
    """`arrays` holds the packs, then each active parameter with its gradient and any slots of its own."""

    def __init__(self, group: Group, lr: Array, coefficients: Array, steps: Array, *arrays: Array) -> None:
        self.lr, self.coefficients = lr, coefficients
        self.named = {name: coefficients[i] for i, name in enumerate(group.coefficients)}
        self.by_step = group.rule._by_step(steps.astype(lr.dtype), self.named)
        slots = len(group.slots)
        self.shapes, self.packs, rest = dict(group.packed), arrays[:slots], iter(arrays[slots:])
        self.given = {
            i: [next(rest) for _ in range(2 if i in self.shapes else 2 + slots)] for i in group.active
        }
        *starts, self.pack_size = itertools.accumulate(map(math.prod, self.shapes.values()), initial=0)
        self.starts = dict(zip(self.shapes, starts, strict=True))

    def written(self) -> list[Array]:
        """The packs, then each parameter with its own slots: the layout of a step's results."""
        return [*self.packs, *(x for p, _, *slots in self.given.values() for x in (p, *slots))]


def unpack(pack: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    ends = itertools.accumulate(map(math.prod, shapes))
    return [
        pack[end - math.prod(shape) : end].reshape(shape) for shape, end in zip(shapes, ends, strict=True)
    ]


@takes_complex
def optimizer_step(
    fault: Array | None,
    lr: Array,
    coefficients: Array,
    steps: Array,
    *arrays: Array,
    group: Group,
    compiled: bool,
) -> tuple[Array, ...]:
    """The new steps, and then `Operands.written`. After a `fault` they are the old ones.

    Only a `compiled` step has no more need of the old values, and so can overwrite them.
    """
    off, counted = jnp.asarray(fault is not None and fault[0] != 0), _counted(steps, group)
    update = _tuned_step if compiled and group.rule._has_native() else _step
    results = update(off.astype(lr.dtype), lr, coefficients, counted, *arrays, group=group)
    return jnp.where(off, steps, counted), *results


@takes_complex
def trial_step(lr: Array, coefficients: Array, steps: Array, *arrays: Array, group: Group) -> Array:
    """Whether the step would spoil each active parameter, and last any state, with a NaN or an infinity.

    Working the step out twice costs less than holding the new state beside the old until it has been checked.
    """
    trial = _tuned_trial if group.rule._has_native() else _trial
    return trial(lr, coefficients, _counted(steps, group), *arrays, group=group)[0]


def _counted(steps: Array, group: Group) -> Array:
    """The last count is the group's own."""
    return steps + np.isin(np.arange(len(steps)), (*group.active, len(steps) - 1)).astype(np.int32)


def _step(off: Array, *arrays: Array, group: Group) -> list[Array]:
    operands = Operands(group, *arrays)
    pairs = zip(operands.written(), _by_formula(operands, group), strict=True)
    return [jnp.where(off != 0, old, new) for old, new in pairs]


def _trial(*arrays: Array, group: Group) -> list[Array]:
    # Without the barrier XLA would keep these results for the real step.
    operands = Operands(group, *arrays[:3], *jax.lax.optimization_barrier(arrays[3:]))
    spoiled = (~jnp.isfinite(x).all() for x in _by_formula(operands, group))
    params, state = [], [next(spoiled) for _ in operands.packs]
    for _, _, *slots in operands.given.values():
        params.append(next(spoiled))
        state += [next(spoiled) for _ in slots]
    return [jnp.stack([*params, jnp.array(state, bool).any()])]


def _by_formula(operands: Operands, group: Group) -> list[Array]:
    packs, shapes, given = operands.packs, operands.shapes, operands.given

    def update(i: Any, *arrays: Array) -> tuple[Array, ...]:
        if jnp.iscomplexobj(arrays[0]):  # as in PyTorch, its two parts are parameters of their own
            real, imaginary = (update(i, *map(part, arrays)) for part in (jnp.real, jnp.imag))
            return tuple(map(jax.lax.complex, real, imaginary))
        working = jnp.result_type(*arrays, jnp.float32)
        numbers: dict[str, Any] = {
            "lr": operands.lr,
            "step": operands.by_step[..., i],
            **operands.named,
            **dict(group.flags),
        }
        new = group.rule._formula(*(x.astype(working) for x in arrays), **numbers)
        return tuple(y.astype(x.dtype) for y, x in zip(new, (arrays[0], *arrays[2:]), strict=True))

    results = {i: update(i, *arrays) for i, arrays in given.items() if i not in shapes}
    if any(i in shapes and arrays[0].size for i, arrays in given.items()):
        # One update for them all, in rows that each lie within a parameter, and so have one step count.
        sizes = {i: math.prod(shape) for i, shape in shapes.items()}
        width = math.gcd(*sizes.values())
        owner = np.repeat(list(sizes), [size // width for size in sizes.values()])[:, None]
        joined = (
            jnp.concatenate([given[i][k].ravel() if i in given else jnp.zeros(sizes[i], "f") for i in sizes])
            for k in range(2)
        )
        weights, *new = update(owner, *(x.reshape(-1, width) for x in (*joined, *packs)))
        moved = np.isin(owner, group.active)
        if not moved.all():
            new = [jnp.where(moved, y, x.reshape(y.shape)) for y, x in zip(new, packs, strict=True)]
        packs = tuple(y.ravel() for y in new)
        for i, piece in zip(shapes, unpack(weights.ravel(), list(shapes.values())), strict=True):
            results[i] = (piece.astype(given[i][0].dtype),) if i in given else ()
    return [*packs, *(y for i in given for y in results.get(i, given[i][:1]))]


def _native_step(off: Array | None, *arrays: Array, group: Group) -> list[Array]:
    return group.rule._native(Operands(group, *arrays), off)


def _shapes_fit(off: Array | None, *arrays: Array, group: Group) -> bool:
    """C++ checks none, and a parameter can be given another in place."""
    operands = Operands(group, *arrays)
    given, packs = operands.given.items(), operands.packs
    fits = all(x.shape == operands.shapes.get(i, held[0].shape) for i, held in given for x in held)
    is_real = not any(map(jnp.iscomplexobj, arrays))
    return fits and is_real and all(pack.shape == (operands.pack_size,) for pack in packs)


_IN_CPP = Form("cpu", _native_step, _shapes_fit, "adamw", takes_empty=True)
_TRIAL_IN_CPP = _IN_CPP._replace(run=partial(_native_step, None), when=partial(_shapes_fit, None))
_tuned_step = Tuned("optimizer_step", _step, _IN_CPP, multiple_results=True)
_tuned_trial = Tuned("trial_step", _trial, _TRIAL_IN_CPP, multiple_results=True)
_tuned_step.outline = lambda off, *arrays, group: Operands(group, *arrays).written()
_tuned_trial.outline = lambda *arrays, group: [jnp.zeros(len(group.active) + 1, bool)]
_tuned_step.constant()
_tuned_trial.constant()
