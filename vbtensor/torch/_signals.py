"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

import numpy as np

from . import fft
from ._core.calls import public
from ._core.missing import unsupported
from ._ops import creation, views
from ._tensor import Tensor
from .nn import functional as F

__all__ = ["istft", "stft"]


def _centred(window: Tensor | None, length: int, n_fft: int, like: Tensor) -> Tensor:
    window = like.real.new_ones(length) if window is None else window
    if window.shape != (length,) or length > n_fft:
        raise RuntimeError(
            f"The window is {list(window.shape)}, but win_length is {length} and n_fft {n_fft}."
        )
    return F.pad(window, ((n_fft - length) // 2, (n_fft - length + 1) // 2))


@public
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    x = F.pad(input, [n_fft // 2] * 2, pad_mode) if center else input
    frames = x.unfold(-1, n_fft, hop_length or n_fft // 4) * _centred(window, win_length or n_fft, n_fft, x)
    transform = fft.rfft if (not frames.is_complex() if onesided is None else onesided) else fft.fft
    spectra = transform(frames, norm="ortho" if normalized else None).mT
    return views.view_as_real(spectra) if return_complex is False else spectra


@public
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    if return_complex:
        raise unsupported("istft with return_complex=True")
    window, hop = _centred(window, win_length or n_fft, n_fft, input), hop_length or n_fft // 4
    frames = (
        fft.irfft(input[..., : n_fft // 2 + 1, :].mT, n_fft, norm="ortho" if normalized else None) * window
    )
    places = creation.tensor((np.arange(input.shape[-1])[:, None] * hop + np.arange(n_fft)).ravel())
    total, start = (input.shape[-1] - 1) * hop + n_fft, n_fft // 2 * center
    kept = slice(start, total - start if length is None else start + length)
    signal, weights = (
        x.new_zeros(*x.shape[:-2], total).index_add(-1, places, x.flatten(-2))[..., kept]
        for x in (frames, window.square().expand(frames.shape[-2:]))
    )
    if weights.abs().min() < 1e-11:
        raise RuntimeError("istft: the windows leave a gap, so the signal cannot be recovered.")
    return F.pad(signal / weights, (0, 0 if length is None else length - len(weights)))
