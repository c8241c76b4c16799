"""`torchvision.utils`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

import vbtensor as vb

from .._core.missing import missing_in
from .._ops import joining, views
from .._tensor import Tensor
from ..nn import functional as F

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)


@vb.no_grad
def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    x = joining.stack(tensor) if isinstance(tensor, list) else tensor
    x = x.reshape((1,) * (4 - x.ndim) + x.shape)
    x = x.repeat(1, 3, 1, 1) if x.shape[1] == 1 else x
    if normalize:
        dims = (1, 2, 3) if scale_each else None
        low, high = (
            views.atleast_1d(*map(x.new_tensor, value_range))
            if value_range
            else (x.amin(dims, True), x.amax(dims, True))
        )
        x = (x.clamp(low, high) - low) / (high - low).clamp(1e-5)
    if len(x) == 1:
        return x[0]
    columns = min(nrow, len(x))
    x = F.pad(x, (padding, 0, padding, 0, 0, 0, 0, -len(x) % columns), value=pad_value)
    grid = x.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return F.pad(grid, (0, padding, 0, padding), value=pad_value)


def save_image(tensor: Tensor | list[Tensor], fp: Any, format: str | None = None, **kwargs: Any) -> None:
    grid = make_grid(tensor, **kwargs).detach().float().numpy()
    Image.fromarray((grid * 255 + 0.5).clip(0, 255).transpose(1, 2, 0).astype(np.uint8)).save(fp, format)
