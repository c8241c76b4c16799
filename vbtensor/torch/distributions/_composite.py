"""Distributions that are made of others."""

from __future__ import annotations

import math
from typing import Any

import vbtensor as vb

from .._core.strides import Size
from .._tensor import Tensor
from . import constraints
from ._continuous import Normal
from ._discrete import Categorical
from ._shifted import Cauchy
from .distribution import Distribution, Shape
from .transforms import AbsTransform, ComposeTransform, ExpTransform, Transform, widened
from .utils import _sum_rightmost


class Independent(Distribution):
    """The last `reinterpreted_batch_ndims` axes of the batch count as one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        if (kept := len(base_distribution.batch_shape) - reinterpreted_batch_ndims) < 0:
            raise ValueError(
                f"{base_distribution.batch_shape} does not have {reinterpreted_batch_ndims} axes."
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        shape = (*base_distribution.batch_shape, *base_distribution.event_shape)
        super().__init__(shape[:kept], shape[kept:], validate_args)

    has_rsample = property(lambda self: self.base_dist.has_rsample)
    support = property(
        lambda self: self.base_dist.support and widened(self.base_dist.support, len(self.event_shape))
    )
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class _InEachComponent(constraints.Constraint):
    def __init__(self, base: constraints.Constraint) -> None:
        self.base_constraint, self.is_discrete, self.event_dim = base, base.is_discrete, base.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


class MixtureSameFamily(Distribution):
    """The components lie along the last axis of their batch."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        mixture, components = mixture_distribution, component_distribution
        if not isinstance(mixture, Categorical) or not isinstance(components, Distribution):
            raise ValueError("MixtureSameFamily takes a Categorical, and a distribution of the components.")
        if mixture.param_shape[-1:] != components.batch_shape[-1:]:
            raise ValueError(
                f"The weights are {mixture.param_shape}, but the components {components.batch_shape}."
            )
        vb.broadcast_shapes(mixture.param_shape, components.batch_shape)
        self.mixture_distribution, self.component_distribution = mixture, components
        super().__init__(components.batch_shape[:-1], components.event_shape, validate_args)

    @property
    def support(self) -> Any:
        return (base := self.component_distribution.support) and _InEachComponent(base)

    def _for_each(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-1 - len(self._event_shape))

    def _average(self, x: Tensor) -> Tensor:
        probs: Tensor = self.mixture_distribution.probs
        events = len(self._event_shape)
        return (x * probs.reshape(*probs.shape, *[1] * events)).sum(-1 - events)

    mean = property(lambda self: self._average(self.component_distribution.mean))

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._average(components.variance + (components.mean - self._for_each(self.mean)).square())

    def cdf(self, x: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(self._for_each(x)))

    def log_prob(self, x: Tensor) -> Tensor:
        logs = self.component_distribution.log_prob(self._for_each(self._checked(x)))
        weights: Tensor = self.mixture_distribution.logits
        return (logs + weights.log_softmax(-1)).logsumexp(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self._batch_shape).sample(sample_shape)
        places = chosen.reshape(*chosen.shape, 1, *[1] * len(self._event_shape))
        draws = self.component_distribution.sample(sample_shape)
        return draws.gather(chosen.ndim, places.expand(*chosen.shape, 1, *self._event_shape)).squeeze(
            chosen.ndim
        )

    def __repr__(self) -> str:
        return f"MixtureSameFamily(\n  {self.mixture_distribution},\n  {self.component_distribution})"


class TransformedDistribution(Distribution):
    def __init__(
        self, base_distribution: Distribution, transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self.transforms = transforms if isinstance(transforms, list) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"transforms must be a Transform or a list of them, got {transforms!r}.")
        base, whole = base_distribution, self._whole
        given, events = base._extended_shape(), len(base.event_shape)
        if len(given) < whole.domain.event_dim:
            raise ValueError(
                f"The transforms need {whole.domain.event_dim} dimensions, but a draw is {given}."
            )
        shape = Size(whole.forward_shape(given))
        if (needed := tuple(whole.inverse_shape(shape))) != given:
            base = base.expand(needed[: len(needed) - events])
        extra = whole.domain.event_dim - events
        self.base_dist = Independent(base, extra) if extra > 0 else base
        kept = len(shape) - whole.codomain.event_dim - max(-extra, 0)
        super().__init__(shape[:kept], shape[kept:], validate_args)

    _whole = property(lambda self: ComposeTransform(self.transforms))
    has_rsample = property(lambda self: self.base_dist.has_rsample)

    @property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return widened(self.transforms[-1].codomain, len(self._event_shape))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with vb.no_grad():
            return self._whole(self.base_dist.sample(sample_shape))  # type: ignore[no-any-return]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))  # type: ignore[no-any-return]

    def log_prob(self, value: Tensor) -> Tensor:
        y, events, stretches = self._checked(value), len(self._event_shape), []
        for transform in reversed(self.transforms):
            x, summed = transform.inv(y), events - transform.codomain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(x, y), summed))
            y, events = x, summed + transform.domain.event_dim
        density = _sum_rightmost(self.base_dist.log_prob(y), events - len(self.base_dist.event_shape))
        return density - sum(stretches)

    def _rising(self, share: Tensor) -> Tensor:
        sign = self._whole.sign
        return share if type(sign) is int and sign == 1 else 0.5 + sign * (share - 0.5)

    def cdf(self, value: Tensor) -> Tensor:
        return self._rising(self.base_dist.cdf(self._whole.inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._whole(self.base_dist.icdf(self._rising(value)))  # type: ignore[no-any-return]


class LogNormal(TransformedDistribution):
    arg_constraints, support = Normal.arg_constraints, constraints.positive

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    loc = property(lambda self: self.base_dist.loc)
    scale = property(lambda self: self.base_dist.scale)
    mean = property(lambda self: (self.loc + self.scale.square() / 2).exp())
    mode = property(lambda self: (self.loc - self.scale.square()).exp())
    variance = property(lambda self: self.scale.square().expm1() * self.mean.square())

    def entropy(self) -> Tensor:
        return self.loc + self.base_dist.entropy()  # type: ignore[no-any-return]


class _Folded(TransformedDistribution):
    """The magnitude of a draw that is symmetric about 0."""

    arg_constraints, support = {"scale": constraints.positive}, constraints.nonnegative
    _kind: Any

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(self._kind(0, scale, False), AbsTransform(), validate_args)

    scale = property(lambda self: self.base_dist.scale)
    mode = property(lambda self: self.scale.new_zeros(self._batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.base_dist.log_prob(self._checked(value)) + math.log(2)).where(value >= 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, prob: Tensor) -> Tensor:
        return self.base_dist.icdf((1 + prob) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    _kind = Normal
    mean = property(lambda self: self.scale * (2 / math.pi) ** 0.5)
    variance = property(lambda self: self.scale.square() * (1 - 2 / math.pi))


class HalfCauchy(_Folded):
    _kind = Cauchy
    mean = variance = property(lambda self: self.base_dist.variance)
