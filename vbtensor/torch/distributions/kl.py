"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ... import distributions as library
from .._core.missing import missing_in, unsupported
from .._tensor import Tensor
from ..nn import functional as F
from ._composite import Independent, TransformedDistribution
from ._continuous import Backed, Beta, Dirichlet, Gamma, MultivariateNormal, Normal, Uniform
from ._discrete import Bernoulli, Categorical, OneHotCategorical, Poisson
from ._shifted import Cauchy, Exponential, Laplace
from .distribution import Distribution
from .utils import _sum_rightmost

Formula = Callable[[Any, Any], Tensor]
_KL_REGISTRY: dict[tuple[type, type], Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        _KL_REGISTRY[type_p, type_q] = formula
        return formula

    return register


def _no_formula(p: Distribution, q: Distribution) -> NotImplementedError:
    return unsupported(f"kl_divergence of {type(p).__name__} and {type(q).__name__}", "See register_kl.")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    pairs = ((a, b) for a in type(p).__mro__ for b in type(q).__mro__ if (a, b) in _KL_REGISTRY)
    if (pair := next(pairs, None)) is None:
        raise _no_formula(p, q)
    return _KL_REGISTRY[pair](p, q)


def _by_library(p: Backed, q: Backed) -> Tensor:
    return p._shown(library.kl_divergence(p._twin, q._twin), *(getattr(q, name) for name in q._names))


_KL_REGISTRY[Uniform, Normal] = _by_library
for _kind in Beta, Dirichlet, Gamma, MultivariateNormal, Normal, Uniform:
    _KL_REGISTRY[_kind, _kind] = _by_library


def _terms(p: Tensor, is_excluded: Tensor, log_ratio: Tensor) -> Tensor:
    """An outcome counts for nothing if p rules it out, and else for infinity if q does."""
    return (p * log_ratio).where(~is_excluded, math.inf).where(p != 0, 0)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _terms(p.probs, q.probs == 0, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones, zeros = (F.logsigmoid(sign * p.logits) - F.logsigmoid(sign * q.logits) for sign in (1, -1))
    return _terms(p.probs, q.probs == 0, ones) + _terms(1 - p.probs, q.probs == 1, zeros)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    return q.rate / p.rate - (q.rate / p.rate).log() - 1


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return q.rate - p.rate + p.rate * (p.rate.log() - q.rate.log())


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (gap + p.scale * (-gap / p.scale).exp()) / q.scale + (q.scale / p.scale).log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log()


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_formula(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_formula(p, q)
    return kl_divergence(p.base_dist, q.base_dist)


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
