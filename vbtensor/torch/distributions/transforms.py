"""Invertible functions, with the logarithm of their Jacobian's determinant."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from .._core.dtypes import finfo
from .._core.missing import missing_in, unsupported
from .._core.strides import Size
from .._ops import creation
from .._tensor import Tensor
from ..nn import functional as F
from . import constraints
from .distribution import Shape
from .utils import _sum_rightmost, broadcast_all

__all__ = [
    "AbsTransform", "AffineTransform", "ComposeTransform", "ExpTransform", "IndependentTransform",
    "PowerTransform", "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "TanhTransform",
    "Transform", "identity_transform",
]  # fmt: skip


def widened(constraint: Any, event_dim: int) -> Any:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class Transform:
    """A subclass writes `_call` and `_inverse`. With `cache_size=1` the last result is inverted by memory."""

    bijective: Any = False
    domain: Any
    codomain: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, got {cache_size}.")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None

    def _call(self, x: Tensor) -> Tensor:
        raise unsupported(f"calling {type(self).__name__}")

    def _inverse(self, y: Tensor) -> Tensor:
        raise unsupported(f"the inverse of {type(self).__name__}")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise unsupported(f"{type(self).__name__}.log_abs_det_jacobian")

    def __call__(self, x: Tensor) -> Tensor:
        if self._cache_size and x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1] if self._cache_size else self._call(x)

    def _inv_call(self, y: Tensor) -> Tensor:
        if self._cache_size and y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0] if self._cache_size else self._inverse(y)

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        raise unsupported(f"{type(self).__name__}.sign")

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("It has two: use domain.event_dim or codomain.event_dim.")
        return self.domain.event_dim  # type: ignore[no-any-return]

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        Transform.__init__(twin := copy.copy(self), cache_size)
        return twin

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Known(Transform):
    """Two are equal if their public attributes are."""

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        same = (x == vars(other)[name] for name, x in vars(self).items() if name[0] != "_")
        return all(x.all() if isinstance(x, Tensor) else x for x in same)


class _InverseTransform(_Known):
    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self.of = transform

    inv = property(lambda self: self.of)
    domain = property(lambda self: self.of.codomain)
    codomain = property(lambda self: self.of.domain)
    bijective = property(lambda self: self.of.bijective)
    sign = property(lambda self: self.of.sign)

    def __call__(self, x: Tensor) -> Tensor:
        return self.of._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.of.log_abs_det_jacobian(y, x)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self.of.with_cache(cache_size).inv

    def forward_shape(self, shape: Shape) -> Shape:
        return self.of.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.of.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self.of!r})"


class ComposeTransform(_Known):
    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    inv = property(lambda self: ComposeTransform([part.inv for part in reversed(self.parts)]))
    domain = property(lambda self: self.inv.codomain)
    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    @property
    def codomain(self) -> Any:
        dims = 0
        for part in self.parts:
            dims = max(dims - part.domain.event_dim, 0) + part.codomain.event_dim
        return widened(self.parts[-1].codomain, dims) if self.parts else constraints.real

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total: Any = 0 if self.parts else creation.zeros_like(x)
        batch_dims = x.ndim - self.domain.event_dim
        for index, part in enumerate(self.parts, 1):
            after, summed = (
                y if index == len(self.parts) else part(x),
                x.ndim - batch_dims - part.domain.event_dim,
            )
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, after), summed)
            x, batch_dims = after, after.ndim - part.codomain.event_dim - summed
        return total  # type: ignore[no-any-return]

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)  # type: ignore[no-any-return]


identity_transform = ComposeTransform([])


class IndependentTransform(_Known):
    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        base = self.base_transform = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self._call, self._inverse = base, base.inv  # type: ignore[method-assign, assignment]

    domain = property(lambda s: constraints.independent(s.base_transform.domain, s.reinterpreted_batch_ndims))
    codomain = property(
        lambda s: constraints.independent(s.base_transform.codomain, s.reinterpreted_batch_ndims)
    )
    bijective = property(lambda self: self.base_transform.bijective)
    sign = property(lambda self: self.base_transform.sign)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


class _Rising(_Known):
    domain, bijective, sign = constraints.real, True, 1


class ExpTransform(_Rising):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    codomain = constraints.unit_interval

    @staticmethod
    def _inside(y: Tensor) -> Tensor:
        return y.clamp(finfo(y.dtype).tiny, 1 - finfo(y.dtype).eps)

    def _call(self, x: Tensor) -> Tensor:
        return self._inside(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return self._inside(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class SoftplusTransform(_Rising):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class TanhTransform(_Rising):
    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + 2 * (F.logsigmoid(2 * x) - x)  # log(1 - y**2) is -inf once y has rounded to 1


class AbsTransform(_Known):
    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(_Known):
    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class _Broadcasting(_Known):
    bijective = True

    def forward_shape(self, shape: Shape) -> Shape:
        own = (x.shape for x in vars(self).values() if isinstance(x, Tensor))
        return Size(vb.broadcast_shapes(tuple(shape), *own))

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    domain = codomain = constraints.positive
    sign = property(lambda self: self.exponent.sign())

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y / x * self.exponent).abs().log()


class AffineTransform(_Broadcasting):
    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    domain = codomain = property(lambda self: widened(constraints.real, self._event_dim))

    @property
    def sign(self) -> Any:
        return (
            self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)
        )

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else creation.full_like(x, self.scale)
        summed = _sum_rightmost(scale.abs().log(), min(self._event_dim, scale.ndim))
        return summed.expand(x.shape[: x.ndim - self._event_dim])


if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)
