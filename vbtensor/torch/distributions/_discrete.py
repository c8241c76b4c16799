"""Distributions over classes and counts. As in PyTorch, the logit of a probability of 0 is finite."""

# ruff: noqa: RUF012
from __future__ import annotations

import math
import weakref
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

import vbtensor as vb

from ...core.dispatch import apply
from ...ops import random as draws
from ...ops.arguments import refuse
from .._core.calls import converted, lifted, of_jax
from .._core.dtypes import finfo
from .._core.missing import unsupported
from .._core.state import wrap
from .._ops import creation, random
from .._tensor import Tensor
from ..nn import functional as F
from . import constraints
from ._shifted import uniform_for
from .distribution import Distribution, Shape, require
from .utils import broadcast_all, lazy_property, logits_to_probs, probs_to_logits


class _ByChance(Distribution):
    """It is given `probs` or `logits`, and works the other out when that is needed."""

    _is_binary: ClassVar[bool] = True
    _form: str

    def _one_of(self, probs: Any, logits: Any) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError("Either `probs` or `logits` must be specified, but not both.")
        self._form = "logits" if probs is None else "probs"
        return logits if probs is None else probs

    def _start(self, given: Tensor, validate_args: bool | None) -> None:
        setattr(self, self._form, given)
        Distribution.__init__(self, given.shape if self._is_binary else given.shape[:-1], (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self._is_binary)

    _param = property(lambda self: getattr(self, self._form))
    param_shape = property(lambda self: self._param.shape)


def _classes(key: jax.Array, probs: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    drawn = draws._multinomial(key, probs, count=math.prod(shape), replacement=True)
    return jnp.moveaxis(drawn, -1, 0).reshape(shape + probs.shape[:-1])


def _picked(logits: jax.Array, classes: jax.Array) -> jax.Array:
    shape = jnp.broadcast_shapes(classes.shape, logits.shape[:-1])
    rows, places = (
        logits[(None,) * (len(shape) + 1 - logits.ndim)],
        jnp.broadcast_to(classes, shape)[..., None],
    )
    return jnp.take_along_axis(rows, places.astype(jnp.int32), -1)[..., 0]


# The latest draw, and its number of classes. To check it in `log_prob` would cost an RL loop a wait.
_drawn: list[Any] = [lambda: None, 0]


class Categorical(_ByChance):
    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support, _is_binary = True, False

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        if not (given := self._one_of(probs, logits)).ndim:
            raise ValueError(f"`{self._form}` must have a dimension for the classes.")
        self._num_events: int = given.shape[-1]
        if probs is None:
            self._start((given if given.is_floating_point() else given / 1).log_softmax(-1), validate_args)
        else:
            self._start(given / given.sum(-1, keepdim=True), validate_args)

    def _validate_parameters(self) -> None:
        """`probs` have just been divided by their sum."""
        within = constraints.nonnegative if self._form == "probs" else constraints.real
        require([within.check(self._param)], f"Categorical: {self._form} has NaN or other invalid values.")

    support = property(lambda self: constraints.integer_interval(0, self._num_events - 1))
    mean = variance = property(lambda self: self._param.new_full(self._batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs
        with vb.no_grad():
            if not self._validate_args:
                holds = constraints.nonnegative.check(probs)._held()
                refuse(
                    ~holds, "Categorical: the probabilities hold inf, NaN or a negative number.", RuntimeError
                )
            classes = apply(_classes, draws.next_key(), probs._native(), shape=tuple(sample_shape))
        drawn = wrap(converted(classes, vb.int64))
        _drawn[:] = weakref.ref(drawn._t), self._num_events
        return drawn

    def log_prob(self, value: Tensor) -> Tensor:
        is_own = isinstance(value, Tensor) and value._t is _drawn[0]() and self._num_events == _drawn[1]
        if not (is_own and value._link is None and not value._t._written):
            if self._validate_args:
                self._validate_sample(value)
            else:
                outside = ~self.support.check(value.long())._held()
                refuse(
                    outside,
                    f"Categorical: a value is not one of the {self._num_events} classes.",
                    RuntimeError,
                )
        return lifted(of_jax(_picked), self.logits, value.long())  # type: ignore[no-any-return]

    def entropy(self) -> Tensor:
        return -(self.logits.clamp(min=finfo(self.logits.dtype).min) * self.probs).sum(-1)  # type: ignore[no-any-return]

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(creation.arange(self._num_events, device=self._param.device), expand)


class _OfCategorical(Distribution):
    """Its events are vectors with a place for each class."""

    arg_constraints = Categorical.arg_constraints

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, self.param_shape[-1:], validate_args)

    def _validate_parameters(self) -> None:
        """The categorical has."""

    probs = property(lambda self: self._categorical.probs)
    logits = property(lambda self: self._categorical.logits)
    param_shape = property(lambda self: self._categorical.param_shape)

    def _one_hot(self, classes: Tensor) -> Tensor:
        every = creation.arange(self._event_shape[0], device=classes.device)
        return (classes.unsqueeze(-1) == every).to(self.probs.dtype)


class OneHotCategorical(_OfCategorical):
    support, has_enumerate_support = constraints.one_hot, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: self._one_hot(self._categorical.mode))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return lifted(of_jax(_picked), self.logits, self._checked(value).argmax(-1))  # type: ignore[no-any-return]

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(creation.eye(self._event_shape[0]).to(self.probs), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())  # type: ignore[no-any-return]


class Multinomial(_OfCategorical):
    def __init__(
        self, total_count: int = 1, probs: Tensor | None = None, logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        if not isinstance(total_count, int):
            raise unsupported("Multinomial with a total_count that is no int")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    support = property(lambda self: constraints.multinomial(self.total_count))
    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        classes = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = classes.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, classes, creation.ones_like(classes)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        logits = self.logits.where((self._checked(value) != 0) | (self.logits != -math.inf), 0)
        return (value.sum(-1) + 1).lgamma() + (value * logits - (value + 1).lgamma()).sum(-1)  # type: ignore[no-any-return]

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(expand=False)
        orders = math.lgamma(self.total_count + 1) - (
            each.log_prob(counts).exp() * (counts + 1).lgamma()
        ).sum((0, -1))
        return self.total_count * self._categorical.entropy() - orders


class _Trials(_ByChance):
    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self._start(broadcast_all(self._one_of(probs, logits))[0], validate_args)

    def _surprise(self, share: Tensor) -> Tensor:
        logits, share = broadcast_all(self.logits, share)
        return F.binary_cross_entropy_with_logits(logits, share, reduction="none")


class Bernoulli(_Trials):
    support, has_enumerate_support = constraints.boolean, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: (self.probs > 0.5).to(self.probs.dtype).where(self.probs != 0.5, math.nan))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return random.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._surprise(self._checked(value))

    def entropy(self) -> Tensor:
        return self._surprise(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._param.new_tensor([0, 1]), expand)


class Geometric(_Trials):
    """The failures before the first success."""

    support = constraints.nonnegative_integer
    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: creation.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        require([self.probs > 0] if self._form == "probs" else [], "Geometric: probs must be positive.")

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        return (uniform_for(self, sample_shape, probs).log() / (-probs).log1p()).floor()  # type: ignore[no-any-return]

    def log_prob(self, value: Tensor) -> Tensor:
        probs = self.probs.where((self._checked(value) != 0) | (self.probs != 1), 0)
        return value * (-probs).log1p() + self.probs.log()  # type: ignore[no-any-return]

    def entropy(self) -> Tensor:
        return self._surprise(self.probs) / self.probs  # type: ignore[no-any-return]


def _successes(key: jax.Array, trials: jax.Array, probs: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.binomial(draws._typed(key), trials, probs, shape, probs.dtype)


class Binomial(_Trials):
    arg_constraints = {"total_count": constraints.nonnegative_integer, **_Trials.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self, total_count: Tensor | int = 1, probs: Tensor | float | None = None,
        logits: Tensor | float | None = None, validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        count, given = broadcast_all(total_count, self._one_of(probs, logits))
        self.total_count = count.to(given.dtype)
        self._start(given, validate_args)

    support = property(lambda self: constraints.integer_interval(0, self.total_count))
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: ((self.total_count + 1) * self.probs).floor().minimum(self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        draw = of_jax(_successes, shape=tuple(self._extended_shape(sample_shape)))
        return lifted(draw, draws.next_key(), self.total_count.detach(), self.probs.detach())  # type: ignore[no-any-return]

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + value * F.logsigmoid(self.logits) + failures * F.logsigmoid(-self.logits)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(expand=False))
        return -(logs.exp() * logs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.total_count.min() != (most := int(self.total_count.max())):
            raise self._lacks("enumerate_support or entropy where total_count varies")
        return self._enumerated(self._param.new_tensor(range(most + 1)), expand)


class Poisson(Distribution):
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)

    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return random.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        rate, value = broadcast_all(self.rate, self._checked(value))
        return value.xlogy(rate) - rate - (value + 1).lgamma()
