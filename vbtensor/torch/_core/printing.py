"""A tensor as text, laid out as PyTorch does it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import vbtensor as vb

from ...core.dtypes import FLOATS
from .dtypes import of_number

if TYPE_CHECKING:
    from .._tensor import Tensor

_PROFILES = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": 2**62, "edgeitems": 3, "linewidth": 80},
}
_options: dict[str, Any] = {**_PROFILES["default"], "sci_mode": None}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _options.update(_PROFILES[profile] if profile else {}, sci_mode=sci_mode)
    _options.update({name: value for name, value in given.items() if value is not None})


def _pattern(shown: np.ndarray[Any, Any]) -> str:
    """One format for all the floats that are shown."""
    sizes = np.abs(shown[np.isfinite(shown) & (shown != 0)])
    is_whole = (sizes == np.ceil(sizes)).all()
    is_wide = sizes.size and (sizes.max() > min(1e8, 1000 * sizes.min()) or sizes.min() < 1e-4)
    if is_wide if _options["sci_mode"] is None else _options["sci_mode"]:
        return f".{_options['precision']}e"
    return "#.0f" if is_whole else f".{_options['precision']}f"


def text(x: Tensor) -> str:
    values, edge, dtype = x._native().numpy(), _options["edgeitems"], x._t.dtype
    values = values.astype(np.float64) if dtype in FLOATS else values
    shown = values
    for axis, size in enumerate(values.shape if values.size > _options["threshold"] else ()):
        shown = shown.take([*range(edge), *range(-edge, 0)], axis) if size > 2 * edge else shown
    pattern = _pattern(shown) if dtype in FLOATS else f".{_options['precision']}f" * (dtype.kind == "c")
    width = max((len(format(each, pattern)) for each in shown.ravel().tolist()), default=0)
    body = np.array2string(
        values,
        _options["linewidth"] + 1,
        separator=", ",
        prefix="tensor(",
        formatter={"all": lambda each: format(each.item(), pattern).rjust(width)},  # type: ignore[arg-type]
        threshold=_options["threshold"],
        edgeitems=edge,
    )
    body = body.replace(", ...,", ",  ...,")
    notes = [f"size={tuple(x.shape)}"] * (not values.size and x.ndim != 1)
    notes += [f"device='{x.device}'"] * x.is_cuda
    usual = (vb.int64, vb.bool, of_number(1j)) if values.size else ()
    notes += [f"dtype={x.dtype}"] * (dtype not in (of_number(1.0), *usual))
    notes += [f"grad_fn=<{x.grad_fn.name()}>"] if x.grad_fn else ["requires_grad=True"] * x.requires_grad
    return f"tensor({', '.join([body, *notes])})"
