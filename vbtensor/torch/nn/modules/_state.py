"""A module's `state_dict`, in and out."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import vbtensor as vb

from ..._core.calls import operand
from ..._tensor import Parameter, Tensor
from ...utils.hooks import RemovableHandle

Hook = Callable[..., Any]


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class Saved(vb.Module):
    _version = 1
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]  # type: ignore[assignment]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _state_dict_hooks: dict[int, Hook]
    _load_state_dict_pre_hooks: dict[int, Hook]
    _load_state_dict_post_hooks: dict[int, Hook]

    def _own_state(self) -> dict[str, Tensor]:
        saved = {name: x for name, x in self._buffers.items() if name not in self._non_persistent_buffers_set}
        return {name: x for name, x in (self._parameters | saved).items() if x is not None}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update(
            (prefix + name, x if keep_vars else x.detach()) for name, x in self._own_state().items()
        )
        if extra := getattr(type(self), "get_extra_state", None):
            destination[f"{prefix}_extra_state"] = extra(self)

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, module in self._modules.items():
            if module is not None:
                module.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            destination = hook(self, destination, prefix, metadata) or destination
        return destination  # type: ignore[no-any-return]

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for hook in self._load_state_dict_pre_hooks.values():
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own: dict[str, Any] = self._own_state()
        if hasattr(type(self), "set_extra_state"):
            own["_extra_state"] = None
        for name, x in own.items():
            if (key := prefix + name) not in state_dict:
                missing_keys.append(key)
            elif x is None:
                self.set_extra_state(state_dict[key])  # type: ignore[attr-defined]
            elif not isinstance(given := state_dict[key], Tensor | vb.Tensor):
                error_msgs.append(f"{key} must be a tensor, but is a {type(given).__name__}.")
            elif given.shape != x.shape and (given.shape, x.shape) != ((1,), ()):
                error_msgs.append(
                    f"size mismatch for {key}: the checkpoint has {given.shape}, the model {x.shape}."
                )
            elif local_metadata.get("assign_to_params_buffers"):
                setattr(
                    self,
                    name,
                    Parameter(operand(given), x.requires_grad) if name in self._parameters else given,
                )
            else:
                with vb.no_grad():
                    x.copy_(given if x.shape else given.reshape(()))
        for key in state_dict:
            child, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and child not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def load_state_dict(  # type: ignore[override]
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """As in PyTorch, what fits is loaded even if the rest raises."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict)}.")
        report, errors = _IncompatibleKeys([], []), []  # type: ignore[var-annotated]

        def load(module: Saved, state: dict[str, Any], prefix: str) -> None:
            metadata = getattr(state_dict, "_metadata", {}).get(prefix[:-1], {}) | {
                "assign_to_params_buffers": assign
            }
            module._load_from_state_dict(state, prefix, metadata, True, *report, errors)
            for name, child in module._modules.items():
                if child is not None:
                    inner = f"{prefix}{name}."
                    load(child, {key: x for key, x in state.items() if key.startswith(inner)}, inner)
            for hook in module._load_state_dict_post_hooks.values():
                hook(module, report)

        load(self, dict(state_dict), "")
        for kind, keys in zip(("Unexpected", "Missing"), report[::-1], strict=True):
            if strict and keys:
                errors.insert(0, f"{kind} key(s) in state_dict: {', '.join(f'{key!r}' for key in keys)}.")
        if errors:
            raise RuntimeError(
                "\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors])
            )
        return report

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return RemovableHandle.of(hook, self._state_dict_hooks)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return RemovableHandle.of(hook, self._load_state_dict_pre_hooks)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return RemovableHandle.of(hook, self._load_state_dict_post_hooks)

    _register_state_dict_hook = register_state_dict_post_hook
