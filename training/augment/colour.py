"""Changing the colours of images."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import vbtensor as vb
from vbtensor.extend import apply, as_float, refuse

from .geometry import bounds, images, uniform

Spread = float | Sequence[float]
_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601


class Normalize(vb.Module):
    """(x - mean) / std, each one number or one for each channel, in training and evaluation alike."""

    def __init__(self, mean: Spread, std: Spread) -> None:
        super().__init__()
        self.mean, self.std = (tuple(np.array(x, float).ravel().tolist()) for x in (mean, std))
        if not min(self.std) > 0:
            raise ValueError(f"Normalize: std must be positive, got {std}.")

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        batch = images("Normalize", x, floats=True)
        if {len(self.mean), len(self.std)} - {1, batch.shape[3]}:
            raise ValueError(
                f"Normalize: x is {batch.shape}, but mean is {self.mean} and std {self.std}. Channels come "
                "last."
            )
        return (batch - np.array(self.mean, batch.dtype)) / np.array(self.std, batch.dtype)


class ColorJitter(vb.Module):
    """Changes brightness, contrast, saturation and hue, in that order, of RGB or grey images from 0 to 1.

    Each of the first three is scaled by a factor from 1 - s to 1 + s, or within a pair. The hue turns by up
    to `hue` of a circle, which is at most 0.5, either way.
    """

    def __init__(
        self, brightness: Spread = 0, contrast: Spread = 0, saturation: Spread = 0, hue: Spread = 0
    ) -> None:
        super().__init__()
        given = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        self.brightness, self.contrast, self.saturation = (
            bounds("ColorJitter", what, s if isinstance(s, Sequence) else (max(1 - s, 0), 1 + s))
            for what, s in given.items()
        )
        self.hue = tuple(
            as_float("ColorJitter", "hue", turn, (-0.5, 0.5))
            for turn in (hue if isinstance(hue, Sequence) else (-hue, hue))
        )

    def forward(self, x: vb.TensorLike) -> vb.Tensor:
        batch = images("ColorJitter", x, floats=True)
        if batch.shape[3] not in (1, 3):
            raise ValueError(
                f"ColorJitter: x is {batch.shape}, but must have 1 or 3 channels, which come last."
            )
        if not self.training:
            return batch
        refuse(
            (batch < -0.01) | (batch > 1.01),
            "ColorJitter: the images must be from 0 to 1. Normalize them afterwards.",
        )
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        draws = (uniform(len(batch), *pair).reshape(-1, 1, 1, 1) for pair in ranges)
        return apply(_jitter, batch, *draws, turns=any(self.hue))  # type: ignore[no-any-return]


def _grey(x: jax.Array) -> jax.Array:
    return x if x.shape[3] == 1 else (x * _LUMA.astype(x.dtype)).sum(3, keepdims=True)


def _jitter(
    x: jax.Array, brightness: Any, contrast: Any, saturation: Any, hue: Any, *, turns: bool
) -> jax.Array:
    y = jnp.clip(x * brightness, 0, 1)
    y = jnp.clip(contrast * y + (1 - contrast) * _grey(y).mean((1, 2), keepdims=True), 0, 1)
    y = jnp.clip(saturation * y + (1 - saturation) * _grey(y), 0, 1)
    return (turned(y, hue) if turns and x.shape[3] == 3 else y).astype(x.dtype)


def turned(x: jax.Array, turn: jax.Array) -> jax.Array:
    """Through HSV, whose hue is counted here in sixths of the circle."""
    value, (red, green, blue) = x.max(3, keepdims=True), jnp.split(x, 3, 3)
    chroma = value - x.min(3, keepdims=True)
    unit = jnp.where(chroma == 0, 1, chroma)
    hue = jnp.where(  # not by `value == red`: XLA may work x out twice, and round it otherwise
        (red >= green) & (red >= blue),
        (green - blue) / unit,
        jnp.where(green >= blue, 2 + (blue - red) / unit, 4 + (red - green) / unit),
    )
    place = (hue + 6 * turn + np.array([5, 3, 1], np.float32)) % 6
    return value - chroma * jnp.clip(jnp.minimum(place, 4 - place), 0, 1)
