"""Sets of values. `check` says which events of a tensor lie in one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array

from .._core.calls import lifted, of_jax
from .._core.missing import missing_in
from .._tensor import Tensor


class Constraint:
    is_discrete, event_dim = False, 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no check().")


class _Test(Constraint):
    """One op, since a check runs for every distribution that is made. Its bounds become attributes."""

    def __init__(
        self,
        name: str,
        holds: Callable[..., Array],
        event_dim: int = 0,
        is_discrete: bool = False,
        **bounds: Any,
    ) -> None:
        self._name, self._holds, self._bounds = name, holds, bounds
        vars(self).update(bounds, event_dim=event_dim, is_discrete=is_discrete)

    def check(self, value: Tensor) -> Tensor:
        return lifted(of_jax(self._holds), value, *self._bounds.values())  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{key}={x}' for key, x in self._bounds.items())})"


class independent(Constraint):
    """The last `reinterpreted_batch_ndims` axes of a batch count as one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        holds, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        if holds.ndim < count:
            raise ValueError(f"A value must have {self.event_dim} dimensions or more, got {value.ndim}.")
        return holds.flatten(-count).all(-1) if count else holds

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint!r}, {self.reinterpreted_batch_ndims})"


class _Dependent(Constraint):
    """It rests on other parameters, and is not checked."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, *, is_discrete: bool = False, event_dim: int = 0) -> _Dependent:
        return _Dependent(is_discrete=is_discrete, event_dim=event_dim)


def is_dependent(constraint: Any) -> bool:
    return isinstance(constraint, _Dependent)


def dependent_property(fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> Any:
    return property if fn is None else property(fn)


def _within(x: Array, low: Array, high: Array) -> Array:
    return (low <= x) & (x <= high)


def _below_the_end(x: Array, low: Array, high: Array) -> Array:
    return (low <= x) & (x < high)


def _is_count(x: Array, low: Array, high: Any = jnp.inf) -> Array:
    return (x % 1 == 0) & _within(x, low, high)


def _is_number(x: Array) -> Array:
    return x == x


def _is_boolean(x: Array) -> Array:
    return (x == 0) | (x == 1)


def _is_one_hot(x: Array) -> Array:
    return _is_boolean(x).all(-1) & (x.sum(-1) == 1)


def _is_simplex(x: Array) -> Array:
    return (x >= 0).all(-1) & (abs(x.sum(-1) - 1) < 1e-6)


def _is_tally(x: Array, most: Array) -> Array:
    return (x >= 0).all(-1) & (x.sum(-1) <= most)


def _is_lower(x: Array) -> Array:
    return (jnp.tril(x) == x).all((-2, -1))


def _is_factor(x: Array) -> Array:
    return _is_lower(x) & jnp.all(jnp.diagonal(x, 0, -2, -1) > 0, -1)


def _is_symmetric(x: Array) -> Array:
    return jnp.isclose(x, x.mT, atol=1e-6).all((-2, -1))


def _is_definite(x: Array) -> Array:
    return _is_symmetric(x) & _is_factor(jnp.linalg.cholesky(x))


def greater_than(lower_bound: Any) -> Constraint:
    return _Test("GreaterThan", jnp.greater, lower_bound=lower_bound)


def greater_than_eq(lower_bound: Any) -> Constraint:
    return _Test("GreaterThanEq", jnp.greater_equal, lower_bound=lower_bound)


def less_than(upper_bound: Any) -> Constraint:
    return _Test("LessThan", jnp.less, upper_bound=upper_bound)


def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    return _Test("Interval", _within, lower_bound=lower_bound, upper_bound=upper_bound)


def half_open_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    return _Test("HalfOpenInterval", _below_the_end, lower_bound=lower_bound, upper_bound=upper_bound)


def integer_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    return _Test("IntegerInterval", _is_count, 0, True, lower_bound=lower_bound, upper_bound=upper_bound)


def multinomial(upper_bound: Any) -> Constraint:
    return _Test("Multinomial", _is_tally, 1, True, upper_bound=upper_bound)


dependent = _Dependent()
real = _Test("Real", _is_number)
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
nonnegative_integer = _Test("IntegerGreaterThan", _is_count, 0, True, lower_bound=0)
positive_integer = _Test("IntegerGreaterThan", _is_count, 0, True, lower_bound=1)
boolean = _Test("Boolean", _is_boolean, 0, True)
one_hot = _Test("OneHot", _is_one_hot, 1, True)
simplex = _Test("Simplex", _is_simplex, 1)
lower_triangular = _Test("LowerTriangular", _is_lower, 2)
lower_cholesky = _Test("LowerCholesky", _is_factor, 2)
symmetric = _Test("Symmetric", _is_symmetric, 2)
positive_definite = _Test("PositiveDefinite", _is_definite, 2)


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
