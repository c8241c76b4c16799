"""Tensors that are kept beside parameters, as an optimizer's moments are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from ..core.context import context, x64
from ..core.deferred import begin_training
from ..core.dtypes import COMPLEX, DOUBLES, WIDE, DType, float32, float64
from ..core.spreading import laid_out, layout_of, on_host, whole_on
from ..core.stateful import Stateful, followers
from ..core.variable import wrap
from ..runtime.allocator import keep_by_default
from .placement import read_only, tied_device

if TYPE_CHECKING:
    from ..tensors import Tensor


class Trial(NamedTuple):
    """What a step would do. `spoiled` has a flag for each of `params`, and a last one for the state."""

    written: list[Tensor]
    params: list[Tensor]
    spoiled: Tensor


@dataclass(frozen=True, eq=False)
class _Members:
    """`vb.jit` guards this by identity, where it would guard a dict item by item."""

    params: dict[str, Tensor]
    tensors: dict[str, Tensor]
    owners: dict[str, str]


class ParameterState(Stateful):
    """Named `params`, and `tensors` that follow them when `Module.to` moves or casts them.

    State is made outside any trace, so a compiled step updates it on the device. A subclass calls `allocate`,
    and gives `dtypes`.
    """

    def __init__(self, caller: str, params: dict[str, Tensor]) -> None:
        for name, parameter in params.items():
            if not parameter.is_leaf or parameter._view:
                raise ValueError(
                    f"{caller}: parameter {name} is the result of an op, so no update would reach its "
                    "source. Wrap it in vb.Parameter(...)."
                )
            parameter._optimized = True
        keep_by_default()  # an eager step makes new weights and moments each time
        begin_training()
        self._members = _Members(params, {}, {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for parameter in self.params.values():
            parameter._optimized = True
        followers.add(self)

    @property
    def params(self) -> dict[str, Tensor]:
        return self._members.params

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self._members.tensors

    @staticmethod
    def dtype_for(*params: Tensor) -> DType:
        """State is at least float32: in half precision, small updates to a moment would round away."""
        return float64 if any(p.dtype in DOUBLES for p in params) else float32

    @staticmethod
    def dtype_beside(parameter: Tensor) -> DType:
        """That of state with a number for each of the parameter's."""
        return parameter.dtype if parameter.dtype in COMPLEX else ParameterState.dtype_for(parameter)

    def allocate(self, values: Mapping[str, Any], owners: Mapping[str, str]) -> None:
        """Make `tensors` of arrays that no one else holds. With None for a value, that tensor stays.

        Each lies beside the parameter that `owners` names for it, or else beside the first.
        """
        old, self._members = self.tensors, _Members(self.params, {}, dict(owners))
        for name, value in values.items():
            self.tensors[name] = old[name] if value is None else wrap(placed(value, self._home(name)))
        followers.add(self)

    def dtypes(self) -> Mapping[str, DType]:
        """What each of `tensors` should have, for the parameters as they are now."""
        raise NotImplementedError

    def saved(self) -> dict[str, Tensor]:
        """The present values, read-only."""
        return {name: read_only(x) for name, x in self.tensors.items()}

    def load(self, values: Mapping[str, Any]) -> None:
        """Take what `values_of` gives, with the names and shapes of `saved`."""
        for name, tensor in self.tensors.items():
            tensor._write(placed(values[name].astype(tensor.dtype, copy=False), self._home(name)))

    def trial(self) -> Trial | None:
        """None if the only way to know what a step would spoil is to take it."""
        return None

    def _home(self, name: str) -> Tensor | None:
        owner = self._members.owners.get(name)
        return next(iter(self.params.values()), None) if owner is None else self.params[owner]

    def _parameters_moved(self) -> None:
        if context.capture is None:
            for name, dtype in self.dtypes().items():
                tensor, home = self.tensors[name], self._home(name)
                if home is not None and (
                    (tensor.dtype, tensor.device) != (dtype, home.device)
                    or tensor._layout() != _layout_beside(tensor, home)
                ):
                    tensor._become(placed(values_of(tensor).astype(dtype), home))


def values_of(tensor: Tensor) -> Any:
    """In NumPy, unless it is split over devices."""
    return tensor._read() if is_split(tensor) else tensor.numpy()


def is_split(tensor: Tensor) -> bool:
    return (layout := tensor._layout()) is not None and not layout.is_fully_replicated


def _layout_beside(value: Any, beside: Tensor | None) -> Any:
    layout = None if beside is None else beside._layout()
    return layout and (layout if value.shape == beside.shape else whole_on(layout.mesh))  # type: ignore[union-attr]


def placed(value: Any, beside: Tensor | None = None) -> Any:
    """A device array, tied to that tensor's device if the tensor is, or on its mesh."""
    if layout := _layout_beside(value, beside):
        return laid_out(value, layout)
    value = on_host(value) if layout_of(value) else value
    device = None if beside is None else tied_device(beside._share())
    with x64(value.dtype in WIDE):
        return jax.device_put(value, device)
