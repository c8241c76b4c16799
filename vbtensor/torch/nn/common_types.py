"""`torch.nn.common_types`, which programs import for their annotations."""

from typing import TypeAlias

_size_any_t: TypeAlias = int | tuple[int, ...]
_ratio_any_t: TypeAlias = float | tuple[float, ...]
_size_1_t = _size_2_t = _size_3_t = _size_4_t = _size_any_t
_ratio_2_t = _ratio_3_t = _ratio_any_t
