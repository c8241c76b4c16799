"""Making one batch of a list of samples."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from ..._core import dtypes
from ..._core.host import from_host
from ..._core.state import wrap
from ..._ops import creation, joining
from ..._tensor import Tensor


def _rebuilt(like: Any, parts: list[Any]) -> Any:
    if isinstance(like, Mapping):
        made = copy.copy(like) if isinstance(like, MutableMapping) else {}
        made.update(zip(like, parts, strict=True))
        return made
    return type(like)(*parts) if hasattr(like, "_fields") else parts


def _is_numeric(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind not in "OSU"


def default_collate(batch: Sequence[Any]) -> Any:
    first = batch[0]
    if isinstance(first, Tensor):
        return joining.stack(batch)
    if _is_numeric(first) and first.ndim:
        return joining.stack([wrap(from_host(np.array(x))) for x in batch])
    if _is_numeric(first) or isinstance(first, int | float):
        return creation.tensor(list(batch), dtype=dtypes.float64 if type(first) is float else None)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return _rebuilt(first, [default_collate([sample[key] for sample in batch]) for key in first])
    if not isinstance(first, Sequence):
        raise TypeError(
            "default_collate: batch must contain tensors, numpy arrays, numbers, "
            f"dicts or lists; found {type(first)}"
        )
    if len(set(map(len, batch))) > 1:
        raise RuntimeError("each element in list of batch should be of equal size")
    return _rebuilt(first, list(map(default_collate, zip(*batch, strict=True))))


def default_convert(data: Any) -> Any:
    if isinstance(data, Mapping | Sequence) and not isinstance(data, str | bytes):
        return _rebuilt(
            data, list(map(default_convert, data.values() if isinstance(data, Mapping) else data))
        )
    return creation.as_tensor(data) if _is_numeric(data) else data
