"""What the parameter groups of all optimizers have in common."""

import copy
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, SupportsIndex

import numpy as np

import vbtensor as vb
from vbtensor.extend import ParameterState, values_of

Writes = list[tuple[vb.Tensor, vb.Tensor]]
NOTES = ("name", "initial_lr")  # keys that a user may keep in a group, and no formula reads


class ParamGroup(ParameterState, Mapping[str, Any]):
    """One of `optimizer.param_groups`: `"params"` and the settings, read and written like a dict."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def writes(self, extra: Mapping[str, Any]) -> Writes:
        """Each tensor that a step changes, with its new value."""
        raise NotImplementedError

    def code(self) -> object:
        """The schedule or the transform."""
        raise NotImplementedError

    def description(self) -> dict[str, Any]:
        """All that is known of the settings, also of those that are code, to tell one run from another."""
        raise NotImplementedError

    def renamed(
        self, state: Mapping[str, Any], order: Sequence[str], old: Mapping[str, str]
    ) -> dict[str, Any]:
        """Saved state as it is named here. `old` gives each parameter's old name; those came in `order`."""
        raise NotImplementedError

    def order_in(self, state: Mapping[str, Any]) -> list[str]:
        """The order of the parameters in saved state that came without their names."""
        return list(self.params)

    def saved_settings(self) -> dict[str, Any]:
        """Those that are plain values."""
        return {}

    def loader(self, saved: Mapping[str, Any]) -> Callable[[], None]:
        """Check a saved group, and give a function that loads it."""
        return partial(self.load, checked_state(saved, {name: x.shape for name, x in self.tensors.items()}))

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"ParamGroup({len(self.params)} parameters, {self.saved_settings()})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        try:
            pickle.dumps(self.code())
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise pickle.PicklingError(
                "The optimizer cannot be pickled, because its schedule or optax transform is a local "
                f"function ({error}). Use training.save, or pickle optimizer.state_dict()."
            ) from None
        return super().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(vars(self), memo))
        return twin


def checked_state(saved: Mapping[str, Any], shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """The state of a saved group as arrays, if it has these names and shapes."""
    values = {n: values_of(x) if isinstance(x, vb.Tensor) else np.array(x) for n, x in saved["state"].items()}
    given = {name: value.shape for name, value in values.items()}
    if wrong := [name for name in shapes | given if shapes.get(name) != given.get(name)]:
        raise ValueError(
            f"{wrong[0]} is {given.get(wrong[0], 'missing')} in the saved state and "
            f"{shapes.get(wrong[0], 'missing')} here"
        )
    return values
