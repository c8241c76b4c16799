"""`Optimizer`: groups of parameters under any optax transform, and the base of the other optimizers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import vbtensor as vb
from vbtensor.extend import (
    INEXACT,
    Stateful,
    Uninterrupted,
    as_native,
    clear_grad,
    wait_for_checks,
    write_from_gradients,
)

from .groups import NOTES, ParamGroup
from .matching import matched
from .optax_group import OptaxGroup

Params = (
    Iterable[vb.Tensor]
    | Iterable[tuple[str, vb.Tensor]]
    | Mapping[str, vb.Tensor]
    | Iterable[Mapping[str, Any]]
)
LearningRate = float | Callable[[Any], Any]
_SETTINGS = {"learning_rate", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov"}


class Optimizer(Stateful):
    """Update `params` from their `grad` with an optax `transform`. Also the base of the other optimizers.

    `params` is `model.parameters()`, `model.named_parameters()`, or a list of groups such as
    `{"params": ..., "transform": ...}`. The transform sees a group as a dict from name to array; without
    names, the keys are `"0"`, `"1"` and so on. All state is made here and lives on the parameters' device.
    """

    def __init__(self, params: Params, transform: Any) -> None:
        self._start(params, {"transform": transform})

    def _start(self, params: Params, defaults: dict[str, Any]) -> None:
        self.param_groups: list[ParamGroup] = []
        self.defaults = defaults
        given, taken = self._listed(params), set[int]()
        for group in given if given and isinstance(given[0], Mapping) else [{"params": given}]:
            self._add(group, taken)
        if not any(group["params"] for group in self.param_groups):
            raise self._no_parameters()

    def _no_parameters(self) -> ValueError:
        return ValueError(
            f"{type(self).__name__} was given no parameters. A generator is used up after one pass, so call "
            "model.parameters() again; a module's own weights must be vb.Parameter."
        )

    def _listed(self, params: Any) -> list[Any]:
        if isinstance(params, vb.Module | vb.Tensor | set) or not isinstance(params, Iterable):
            raise TypeError(
                f"{type(self).__name__}: params is a {type(params).__name__}. Pass model.parameters(), or a "
                "list of tensors."
            )
        listed = list(params.items() if isinstance(params, Mapping) else params)
        if not listed and isinstance(params, Iterator):
            raise self._no_parameters()
        return listed

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Add `group["params"]`. The group's other keys replace the optimizer's settings for them."""
        self._add(group, {id(p) for other in self.param_groups for p in other["params"]})

    def _add(self, group: Mapping[str, Any], taken: set[int]) -> None:
        """`taken` holds the ids of the other groups' parameters, and gains this one's."""
        if not isinstance(group, Mapping) or "params" not in group:
            me = type(self).__name__
            raise TypeError(f'{me}: a group is a dict such as {{"params": layer.parameters(), "lr": 0.01}}.')
        settings = dict(group)
        given = settings.pop("params")
        params = self._named([given] if isinstance(given, vb.Tensor) else self._listed(given), taken)
        self.param_groups.append(self._new_group(params, settings))
        taken.update(map(id, params.values()))

    def _new_group(self, params: dict[str, vb.Tensor], settings: dict[str, Any]) -> ParamGroup:
        me = type(self).__name__
        if settings.keys() - {"transform"}:
            raise ValueError(f'{me}: a group sets {list(settings)}, but can only have its own "transform".')
        return OptaxGroup(me, params, (self.defaults | settings)["transform"])

    def _named(self, given: list[Any], taken: set[int]) -> dict[str, vb.Tensor]:
        """Each tensor once, by its given name or else its position."""
        me, seen, params = type(self).__name__, set(), dict[str, vb.Tensor]()
        for item in given:
            name, p = item if isinstance(item, tuple) and len(item) == 2 else (str(len(params)), item)
            p = as_native(p)
            if not isinstance(name, str) or not isinstance(p, vb.Tensor) or p.dtype not in INEXACT:
                raise TypeError(
                    f"{me}: a parameter must be a float tensor, got {item!r:.80}. To join two "
                    "models, write [*a.parameters(), *b.parameters()]."
                )
            if id(p) in taken:
                raise ValueError(f"{me}: parameter {name}, {p.shape}, is in another group. Keep it in one.")
            if id(p) not in seen:
                if name in params:
                    raise ValueError(f"{me}: two parameters are named {name}. Put them in separate groups.")
                seen.add(id(p))
                params[name] = p
        return params

    @property
    def lr(self) -> Any:
        """The first group's learning rate for the next step: a float, or under `vb.jit` a tensor.

        Setting it sets every group's. A new number does not make a compiled step trace again.
        """
        try:
            return self.param_groups[0]["lr"]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    @lr.setter
    def lr(self, value: LearningRate | vb.Tensor) -> None:
        for group in self.param_groups:
            group["lr"] = value

    def __setattr__(self, name: str, value: Any) -> None:
        # A user's subclass may keep a setting in an attribute for its own use.
        if name not in ("lr", "params", *NOTES) and type(self).__module__.startswith("vbtensor."):
            groups = vars(self).get("param_groups", ())
            if name in _SETTINGS.union(*groups):
                by_group = f"for group in optimizer.param_groups: group[{name!r}] = value"
                advice = "optimizer.lr = value" if name == "learning_rate" else by_group
                raise AttributeError(
                    f"{type(self).__name__}: setting {name} would do nothing. Write: {advice}"
                )
        super().__setattr__(name, value)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients, or fill them with zeros."""
        for group in self.param_groups:
            for parameter in group.params.values():
                clear_grad(parameter, set_to_none)

    def step(self, closure: Callable[[], Any] | None = None, **extra: Any) -> Any:
        """Update every parameter that has a gradient. The others, and their state, are left alone.

        `extra` holds tensors or numbers for an optax transform that takes them, such as `value=loss`. A
        `closure` is called first, to work out the gradients, and its result is returned.
        """
        if closure is None:
            return self._update(extra)
        loss = vb.enable_grad()(closure)()
        self._update(extra)
        return loss

    @vb.no_grad
    def _update(self, extra: Mapping[str, Any]) -> None:
        groups = self.param_groups
        params = [p for group in groups for p in group.params.values()]
        if all(p.grad is None for p in params):
            raise RuntimeError(
                f"{type(self).__name__}.step: none of its parameters has a gradient. Call loss.backward() "
                "before step() and zero_grad() after it, and check that the loss depends on these parameters "
                "and that they are not frozen."
            )
        # All are worked out before any is written, so that an error in one group changes none.
        writes = [write for group in groups for write in group.writes(extra)]
        write_from_gradients(params, writes, ends_step=True)

    @property
    def _kind(self) -> str:
        """What saved state must come from."""
        return "optax"

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of each group's settings and state. Schedules and transforms are code, and not in it."""
        wait_for_checks()
        with Uninterrupted():
            groups = [{**group.saved_settings(), "state": group.saved()} for group in self.param_groups]
        names = [list(group.params) for group in self.param_groups]
        return {"kind": self._kind, "param_groups": groups, "names": names}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the settings and state that `state_dict` gave, matched by name. An error changes nothing."""
        try:
            if state.get("kind") != self._kind:
                raise ValueError(
                    f"the state is that of {state.get('kind', 'no optimizer')}, not {self._kind}"
                )
            loads = [
                group.loader(saved)
                for group, saved in zip(self.param_groups, matched(self.param_groups, state), strict=True)
            ]
        except ValueError as error:
            raise ValueError(
                f"{type(self).__name__}.load_state_dict changed nothing: {error}. Build it as it was."
            ) from None
        wait_for_checks()
        with Uninterrupted():
            for load in loads:
                load()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.param_groups})"
