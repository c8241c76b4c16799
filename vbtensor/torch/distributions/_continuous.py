"""The distributions whose formulas are those of `vbtensor.distributions`."""

# ruff: noqa: RUF012
from __future__ import annotations

import math
from typing import Any, ClassVar

import vbtensor as vb

from ... import distributions as library
from .. import linalg
from .._core.calls import converted, native, result_dtype
from .._core.dtypes import floating
from .._core.state import wrap
from .._ops import joining, random
from .._tensor import Tensor
from . import constraints
from .distribution import Distribution, Shape
from .utils import broadcast_all, lazy_property


class Backed(Distribution):
    """`_names` are the attributes that its `_twin` in the library takes."""

    has_rsample = True
    _kind: ClassVar[Any]
    _names: ClassVar[tuple[str, ...]]

    def _start(self, validate_args: bool | None, *parameters: Any) -> None:
        tensors = broadcast_all(*parameters)
        for name, x in zip(self._names, tensors, strict=True):
            setattr(self, name, x)
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    @property
    def _twin(self) -> Any:
        return self._kind(*(getattr(self, name)._native() for name in self._names), validate_args=False)

    def _shown(self, held: vb.Tensor, *others: Any) -> Tensor:
        """The library works in float32 at least."""
        dtype = result_dtype(*(getattr(self, name) for name in self._names), *others)
        return wrap(converted(held, floating(dtype)))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._shown(self._twin.rsample(tuple(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._shown(self._twin.log_prob(native(self._checked(value))), value)

    def entropy(self) -> Tensor:
        return self._shown(self._twin.entropy())

    @property
    def mean(self) -> Tensor:
        return self._shown(self._twin.mean)

    @property
    def variance(self) -> Tensor:
        return self._shown(self._twin.variance)


class Normal(Backed):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support, _kind, _names = constraints.real, library.Normal, ("loc", "scale")
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self._start(validate_args, loc, scale)

    def cdf(self, value: Tensor) -> Tensor:
        return self._shown(self._twin.cdf(native(self._checked(value))), value)

    def icdf(self, value: Tensor) -> Tensor:
        return self._shown(self._twin.icdf(native(value)), value)

    mean = mode = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)


class Uniform(Backed):
    _kind, _names = library.Uniform, ("low", "high")
    low: Tensor
    high: Tensor

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self._start(validate_args, low, high)

    arg_constraints = property(
        lambda self: {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}
    )
    support = property(lambda self: constraints.interval(self.low, self.high))
    mode = property(lambda self: self.high * math.nan)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)


class Gamma(Backed):
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support, _kind, _names = constraints.nonnegative, library.Gamma, ("concentration", "rate")
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._start(validate_args, concentration, rate)

    mode = property(lambda self: ((self.concentration - 1) / self.rate).clamp(min=0))

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(
            value.to(self.rate) if isinstance(value, Tensor) else self.rate.new_tensor(value)
        )

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._checked(value))


class Chi2(Gamma):
    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    df = property(lambda self: self.concentration * 2)


def _likeliest_shares(concentration: Tensor) -> Tensor:
    excess = (concentration - 1).clamp(min=0)
    first = excess.new_tensor([1.0] + [0.0] * (excess.shape[-1] - 1))
    return first.where((concentration < 1).all(-1, keepdim=True), excess / excess.sum(-1, keepdim=True))


class Dirichlet(Backed):
    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support, _kind, _names = constraints.simplex, library.Dirichlet, ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: concentration must have a dimension for the shares.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    mode = property(lambda self: _likeliest_shares(self.concentration))


class Beta(Backed):
    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support, _kind, _names = constraints.unit_interval, library.Beta, ("concentration1", "concentration0")
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self._start(validate_args, concentration1, concentration0)

    @property
    def mode(self) -> Tensor:
        return _likeliest_shares(joining.stack([self.concentration1, self.concentration0], -1))[..., 0]


class MultivariateNormal(Backed):
    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support, _names = constraints.real_vector, ("loc", "_unbroadcasted_scale_tril")

    def __init__(
        self, loc: Tensor, covariance_matrix: Tensor | None = None, precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None, validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        forms = zip(
            list(self.arg_constraints)[1:], (covariance_matrix, precision_matrix, scale_tril), strict=False
        )
        if len(given := [(name, x) for name, x in forms if x is not None]) != 1:
            raise ValueError("Give one of covariance_matrix, precision_matrix and scale_tril.")
        name, matrix = given[0]
        if not loc.ndim or matrix.ndim < 2:
            raise ValueError(
                f"loc must be (..., n) and {name} (..., n, n), got {loc.shape} and {matrix.shape}."
            )
        batch = vb.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        setattr(self, name, matrix.expand(*batch, -1, -1))
        super().__init__(batch, loc.shape[-1:], validate_args)
        if scale_tril is None:
            matrix = linalg.cholesky(
                matrix if precision_matrix is None else linalg.inv((matrix + matrix.mT) / 2)
            )
        self._unbroadcasted_scale_tril = matrix

    @property
    def _twin(self) -> Any:
        factor = self._unbroadcasted_scale_tril._native()
        return library.MultivariateNormal(self.loc._native(), scale_tril=factor, validate_args=False)

    def _for_each(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_each(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_each(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = linalg.inv(self._unbroadcasted_scale_tril.tril())
        return self._for_each(inverse.mT @ inverse)

    mean = mode = property(lambda self: self.loc)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Unlike the library's, it gives the upper triangle of `scale_tril` a gradient."""
        noise = random.randn(
            *self._extended_shape(sample_shape), 1, dtype=self.loc.dtype, device=self.loc.device
        )
        return self.loc + (self._unbroadcasted_scale_tril @ noise).squeeze(-1)
