"""`torch.distributions`."""

import re
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from .._core.missing import missing_in
from . import constraints, kl, transforms, utils as utils
from ._composite import (
    HalfCauchy,
    HalfNormal,
    Independent,
    LogNormal,
    MixtureSameFamily,
    TransformedDistribution,
)
from ._continuous import Beta, Chi2, Dirichlet, Gamma, MultivariateNormal, Normal, Uniform
from ._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)
from ._shifted import Cauchy, Exponential, Gumbel, Laplace, StudentT
from .distribution import Distribution
from .kl import kl_divergence, register_kl
from .transforms import *

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Dirichlet", "Distribution",
    "Exponential", "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent", "Laplace",
    "LogNormal", "MixtureSameFamily", "Multinomial", "MultivariateNormal", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Poisson", "StudentT", "TransformedDistribution", "Uniform",
    "constraints", "kl", "kl_divergence", "register_kl",
]  # fmt: skip
__all__ += transforms.__all__

_HOMES = {StudentT: "studentT", OneHotCategoricalStraightThrough: "one_hot_categorical"}

# PyTorch has a module for each, such as `log_normal`, which programs import from.
for _kind in [x for x in globals().values() if isinstance(x, type) and Distribution in x.__mro__[1:]]:
    _name = _HOMES.get(_kind) or re.sub("(?<!^)(?=[A-Z])", "_", _kind.__name__).lower()
    _kind.__module__ = f"{__name__}.{_name}"
    _home = globals()[_name] = sys.modules.setdefault(_kind.__module__, ModuleType(_kind.__module__))
    vars(_home).update({_kind.__name__: _kind, "__getattr__": missing_in(_kind.__module__)})

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
