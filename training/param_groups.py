"""A group of parameters with its settings and its optimizer state.

All state is made up front and held in tensors, so a compiled step updates it on the device.
"""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, SupportsIndex

import jax
import numpy as np

import vbtensor as vb
from vbtensor.core.context import x64
from vbtensor.core.dtypes import WIDE
from vbtensor.core.stateful import Stateful
from vbtensor.core.variable import wrap
from vbtensor.ops.placement import snapshot

Writes = list[tuple[vb.Tensor, vb.Tensor]]


class Trial(NamedTuple):
    """What a step would do. `spoiled` has a flag for each of `params`, and a last one for the state."""

    written: list[vb.Tensor]
    params: list[vb.Tensor]
    spoiled: vb.Tensor


@dataclass(frozen=True, eq=False)
class Members:
    """A group's tensors. `vb.jit` guards this by identity, where it would guard a list item by item."""

    params: dict[str, vb.Tensor]
    state: dict[str, vb.Tensor]
    owners: dict[str, str]  # for the state that belongs to one parameter, that parameter's name


class ParamGroup(Stateful, Mapping[str, Any]):
    """One of `optimizer.param_groups`: `"params"` and the settings, read and written like a dict."""

    _members: Members

    def _settings(self) -> dict[str, Any]:
        """The settings as plain values, for a checkpoint."""
        raise NotImplementedError

    def _prepare(self, settings: Mapping[str, Any]) -> tuple[dict[str, tuple[int, ...]], Callable[[], None]]:
        """Check saved settings. Gives the shapes of the state under them, and a function that adopts them."""
        raise NotImplementedError

    def _state_dtypes(self) -> dict[str, Any]:
        """The dtype that each piece of state should have, for the parameters as they are now."""
        raise NotImplementedError

    def _update(self, extra: Mapping[str, Any]) -> Writes:
        """Each tensor that a step changes, with its new value."""
        raise NotImplementedError

    def _trial(self) -> Trial | None:
        """None if the only way to know is to take the step."""
        return None

    def _description(self) -> dict[str, Any]:
        """All that is known of the settings, also of those that are code, to tell one run from another."""
        raise NotImplementedError

    def _code(self) -> object:
        """The schedule or the transform."""
        raise NotImplementedError

    def _order_in(self, state: Mapping[str, Any]) -> list[str]:
        """The order of the parameters in saved state that came without their names."""
        return list(self._members.params)

    def _renamed(
        self, state: Mapping[str, Any], order: Sequence[str], sources: Mapping[str, str]
    ) -> dict[str, Any]:
        """Saved state as it is named here. `sources` gives the old names, which came in this `order`."""
        raise NotImplementedError

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        try:
            pickle.dumps(self._code())
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise pickle.PicklingError(
                "The optimizer cannot be pickled, because its schedule or optax transform is a local "
                f"function ({error}). Use training.save, or pickle optimizer.state_dict()."
            ) from None
        return super().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self).__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _snapshot(self) -> dict[str, vb.Tensor]:
        """The state as it is saved."""
        return {name: snapshot(x) for name, x in self._members.state.items()}

    def _stored(self, name: str, values: Mapping[str, Any]) -> Any:
        """What one of the group's tensors holds, given saved state."""
        return values[name]

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __iter__(self) -> Iterator[str]:
        return iter(["params", *self._settings()])

    def __len__(self) -> int:
        return len(list(self.__iter__()))

    def __repr__(self) -> str:
        return f"ParamGroup({len(self._members.params)} parameters, {self._settings()})"

    def _home(self, name: str) -> vb.Tensor | None:
        """The parameter beside which a piece of state is kept."""
        params, owner = self._members.params, self._members.owners.get(name)
        return next(iter(params.values()), None) if owner is None else params[owner]

    def _follow_parameters(self) -> None:
        for name, dtype in self._state_dtypes().items():
            tensor, home = self._members.state[name], self._home(name)
            if home is not None and (tensor.dtype != dtype or _place(tensor) != _place(home)):
                tensor._become(beside(home, tensor.numpy().astype(dtype))._read())

    def _loader(self, saved: Mapping[str, Any]) -> Callable[[], None]:
        """Check a saved group, and give a function that loads it."""
        shapes, adopt = self._prepare({key: value for key, value in saved.items() if key != "state"})
        values = {
            n: x.numpy() if isinstance(x, vb.Tensor) else np.array(x) for n, x in saved["state"].items()
        }
        given = {name: value.shape for name, value in values.items()}
        if wrong := [name for name in shapes | given if shapes.get(name) != given.get(name)]:
            raise ValueError(
                f"{wrong[0]} is {given.get(wrong[0], 'missing')} in the saved state and "
                f"{shapes.get(wrong[0], 'missing')} here"
            )

        def load() -> None:
            adopt()
            for name, tensor in self._members.state.items():
                tensor._write(
                    beside(
                        self._home(name), self._stored(name, values).astype(tensor.dtype, copy=False)
                    )._read()
                )

        return load


def working_dtype(*params: vb.Tensor) -> np.dtype[Any]:
    """State is at least float32: in half precision, small updates to a moment would round away."""
    return vb.float64 if any(p.dtype == vb.float64 for p in params) else vb.float32


def beside(parameter: vb.Tensor | None, value: Any) -> vb.Tensor:
    """A tensor of a value that no one else holds, tied to the parameter's device if the parameter is."""
    array = None if parameter is None else parameter._read()
    device = array.device if array is not None and getattr(array, "committed", False) else None
    with x64(value.dtype in WIDE):
        return wrap(jax.device_put(value, device))


def _place(tensor: vb.Tensor) -> object:
    return tensor._value.devices()  # not through `device`: a read would cost the next step its donation
