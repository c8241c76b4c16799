"""Distributions that are one standard form, shifted and scaled."""

# ruff: noqa: RUF012
from __future__ import annotations

import math
from typing import ClassVar

from .._core.dtypes import finfo
from .._ops import random
from .._tensor import Tensor
from . import constraints
from ._continuous import Chi2
from .distribution import Distribution, Shape
from .utils import broadcast_all

_EULER = 0.5772156649015329


def uniform_for(distribution: Distribution, sample_shape: Shape, like: Tensor) -> Tensor:
    """Draws from between 0 and 1, with neither end."""
    draws = random.rand(distribution._extended_shape(sample_shape), dtype=like.dtype, device=like.device)
    return draws.clamp(min=finfo(like.dtype).eps / 4)


class _Shifted(Distribution):
    """A subclass describes its standard form."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support, has_rsample = constraints.real, True
    _mean: ClassVar[float]
    _variance: ClassVar[float]
    _entropy: ClassVar[float]

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _below(self, z: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _quantile(self, share: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density((self._checked(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._below((self._checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(uniform_for(self, sample_shape, self.loc))

    def entropy(self) -> Tensor:
        return self.scale.log() + self._entropy

    mode = property(lambda self: self.loc)
    mean = property(lambda self: self.loc + self._mean * self.scale if self._mean else self.loc)
    variance = property(lambda self: self._variance * self.scale.square())


class Laplace(_Shifted):
    _mean, _variance, _entropy = 0, 2, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _below(self, z: Tensor) -> Tensor:
        return (1 - z.sign() * (-z.abs()).expm1()) / 2

    def _quantile(self, share: Tensor) -> Tensor:
        offset = 1 - 2 * share
        return offset.sign() * (-offset.abs()).log1p()


class Cauchy(_Shifted):
    _entropy = math.log(4 * math.pi)
    mean = property(lambda self: self.loc.new_full(self._batch_shape, math.nan))
    variance = property(lambda self: self.loc.new_full(self._batch_shape, math.inf))

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _below(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _quantile(self, share: Tensor) -> Tensor:
        return ((share - 0.5) * math.pi).tan()


class Gumbel(_Shifted):
    _mean, _variance, _entropy = _EULER, math.pi**2 / 6, 1 + _EULER

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _below(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _quantile(self, share: Tensor) -> Tensor:
        return -(-share.log()).log()


class StudentT(_Shifted):
    arg_constraints = {"df": constraints.positive, **_Shifted.arg_constraints}

    def __init__(
        self, df: Tensor | float, loc: Tensor | float = 0.0, scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    def _log_area(self) -> Tensor:
        return (self.df * math.pi).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _log_density(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_area()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        spread = Chi2(self.df, validate_args=False).rsample(sample_shape) / self.df
        return self.loc + self.scale * random.randn_like(spread) * spread.rsqrt()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self.scale.log() + half * (half.digamma() - (self.df / 2).digamma()) + self._log_area()

    mean = property(lambda self: self.loc.where(self.df > 1, math.nan))

    @property
    def variance(self) -> Tensor:
        df = self.df.where(self.df > 2, 3)  # so that the other branches give no NaN in a gradient
        return (self.scale.square() * df / (df - 2)).where(self.df > 2, math.inf).where(self.df > 1, math.nan)


class Exponential(Distribution):
    arg_constraints = {"rate": constraints.positive}
    support, has_rsample = constraints.nonnegative, True

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return -uniform_for(self, sample_shape, self.rate).log() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: self.rate.new_zeros(self._batch_shape))
    variance = property(lambda self: self.rate**-2)
