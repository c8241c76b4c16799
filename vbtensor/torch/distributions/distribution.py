"""`Distribution`: shapes, validation and `expand`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import vbtensor as vb

from ...core.stateful import Stateful
from ...ops.arguments import refuse
from .._core.missing import missing_in, unsupported
from .._core.strides import Size
from .._tensor import Tensor
from .constraints import Constraint, is_dependent
from .utils import lazy_property

Shape = Sequence[int]


def require(checks: list[Tensor], message: str) -> None:
    """They are read together, since each read ends a stretch of deferred ops."""
    held = [holds._held() for holds in checks]
    if held:
        refuse(~(held[0] if len(held) == 1 else functools.reduce(operator.and_, map(vb.all, held))), message)


class Distribution(Stateful):
    """A batch of distributions. A draw has the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: Any = {}  # noqa: RUF012
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def _given(self) -> dict[str, Constraint]:
        """The constraints on the parameters, but for those that have yet to be worked out from others."""
        return {
            name: constraint
            for name, constraint in self.arg_constraints.items()
            if name in vars(self) or not isinstance(getattr(type(self), name, None), lazy_property)
        }

    def _validate_parameters(self) -> None:
        given = {name: each for name, each in self._given().items() if not is_dependent(each)}
        require(
            [constraint.check(getattr(self, name)) for name, constraint in given.items()],
            f"{type(self).__name__} has invalid parameters. Its constraints are on {', '.join(given)}.",
        )

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"The value must be a tensor, got {type(value).__name__}.")
        events, own = self._event_shape, self._extended_shape()
        pairs = zip(reversed(value.shape), reversed(own), strict=False)
        if value.shape[value.ndim - len(events) :] != events or any(
            n != m and 1 not in (n, m) for n, m in pairs
        ):
            raise ValueError(f"A value of shape {list(value.shape)} does not fit draws of shape {list(own)}.")
        if (support := self.support) is not None:
            require([support.check(value)], f"The value is not within the support of {type(self).__name__}.")

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise self._lacks("expand, which a subclass with its own __init__ has to write")
        return self.__new__(type(self)) if _instance is None else _instance

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(__package__))
        if ours is Distribution:
            raise self._lacks("expand")
        new: Self = self._get_checked_instance(ours, _instance)
        for name, x in vars(self).items():
            if name not in vars(new):
                setattr(new, name, self._expanded(name, x, tuple(batch_shape)))
        new._batch_shape = Size(batch_shape)
        return new

    def _expanded(self, name: str, x: Any, batch_shape: tuple[int, ...]) -> Any:
        """What an attribute becomes in `expand`."""
        if isinstance(x, Tensor) and name in self.arg_constraints:
            return x.expand(batch_shape + tuple(x.shape[len(self._batch_shape) :]))
        if isinstance(x, Distribution):
            return x.expand(batch_shape + tuple(x.batch_shape[len(self._batch_shape) :]))
        return x

    def _lacks(self, what: str) -> NotImplementedError:
        return unsupported(f"{type(self).__name__}.{what}")

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with vb.no_grad():
            return self.rsample(sample_shape)

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        raise self._lacks("enumerate_support")

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        column = values.reshape(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return column.expand(self._extended_shape([len(values)])) if expand else column

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def __repr__(self) -> str:
        held = [(name, vars(self)[name]) for name in self.arg_constraints if name in vars(self)]
        return (
            f"{type(self).__name__}({', '.join(f'{k}: {x if x.numel() == 1 else x.shape}' for k, x in held)})"
        )


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
