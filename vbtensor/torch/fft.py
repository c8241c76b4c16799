"""`torch.fft`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import vbtensor as vb

from ._core.calls import Dims, alike, public
from ._core.making import Options, dtype_in, finish
from ._core.missing import missing_in
from ._core.state import wrap

if TYPE_CHECKING:
    from ._tensor import Tensor
else:
    __getattr__ = missing_in(__name__)


def _along_one(function: Callable[..., vb.Tensor]) -> Callable[..., Tensor]:
    def transform(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return wrap(function(*alike(input, to_float=True), n, dim, norm or "backward"))

    transform.__name__ = function.__name__
    return public(transform)


def _along_several(function: Callable[..., vb.Tensor], axes: tuple[int, ...] | None) -> Callable[..., Tensor]:
    def transform(
        input: Tensor, s: Sequence[int] | None = None, dim: Dims = axes, norm: str | None = None
    ) -> Tensor:
        dims: Any = (dim,) if isinstance(dim, int) else dim
        if s is not None and -1 in s:
            s = [
                input.shape[axis] if n == -1 else n
                for n, axis in zip(s, dims or range(-len(s), 0), strict=True)
            ]
        return wrap(function(*alike(input, to_float=True), s, dims, norm or "backward"))

    transform.__name__ = function.__name__
    return public(transform)


def _shift(function: Callable[..., vb.Tensor]) -> Callable[..., Tensor]:
    return public(lambda input, dim=None: wrap(function(input._native(), dim)))


def _frequencies(function: Callable[..., vb.Tensor]) -> Callable[..., Tensor]:
    def frequencies(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
        return finish(function(n, d, dtype=dtype_in(options)), options)

    return public(frequencies)


fft, ifft = _along_one(vb.fft.fft), _along_one(vb.fft.ifft)
rfft, irfft = _along_one(vb.fft.rfft), _along_one(vb.fft.irfft)
hfft, ihfft = _along_one(vb.fft.hfft), _along_one(vb.fft.ihfft)
fft2, ifft2 = _along_several(vb.fft.fftn, (-2, -1)), _along_several(vb.fft.ifftn, (-2, -1))
rfft2, irfft2 = _along_several(vb.fft.rfftn, (-2, -1)), _along_several(vb.fft.irfftn, (-2, -1))
fftn, ifftn = _along_several(vb.fft.fftn, None), _along_several(vb.fft.ifftn, None)
rfftn, irfftn = _along_several(vb.fft.rfftn, None), _along_several(vb.fft.irfftn, None)
fftshift, ifftshift = _shift(vb.fft.fftshift), _shift(vb.fft.ifftshift)
fftfreq, rfftfreq = _frequencies(vb.fft.fftfreq), _frequencies(vb.fft.rfftfreq)
