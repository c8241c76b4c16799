"""Pairing an optimizer's saved state with its parameters by name, whatever order they come in."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import vbtensor as vb

from .param_groups import ParamGroup

if TYPE_CHECKING:
    from .optimizers import Optimizer

Labels = Sequence[Sequence[str | None]]
"""For each group, a label for each parameter."""


def matched(
    groups: Sequence[ParamGroup], state: Mapping[str, Any], places: tuple[Labels, Labels] | None = None
) -> list[dict[str, Any]]:
    """The saved groups in the order of `groups`, each with its state under the names used here.

    `places` says where in their models the saved parameters were, and where these are. Without it the
    optimizer's own names are all there is to go by.
    """
    saved = state["param_groups"]
    if len(saved) != len(groups):
        raise ValueError(f"the state has {len(saved)} parameter groups, not {len(groups)}")
    own = [list(group._members.params) for group in groups]
    names = state.get("names") or [
        group._order_in(s["state"]) for group, s in zip(groups, saved, strict=True)
    ]
    before, now = (names, own) if places is None else map(_filled, places, (names, own))
    free: dict[frozenset[str], list[int]] = {}
    for index, labels in enumerate(before):
        free.setdefault(frozenset(labels), []).append(index)
    results = []
    for position, group in enumerate(groups):
        if not (same := free.get(frozenset(now[position]))):
            odd = sorted(set(now[position]) ^ set(before[position]))
            raise ValueError(f"group {position} and the saved one differ in the parameters {odd[:6]}")
        title = group.get("name")
        index = next((i for i in same if saved[i].get("name") == title), same[0])
        same.remove(index)
        name_of = dict(zip(before[index], names[index], strict=True))
        sources = {name: name_of[label] for name, label in zip(own[position], now[position], strict=True)}
        renamed = group._renamed(saved[index]["state"], names[index], sources)
        results.append({**saved[index], "state": renamed})
    return results


def _filled(places: Labels, names: Sequence[Sequence[str]]) -> list[list[str]]:
    """A parameter outside the models goes by its name, or if that is a position, by its turn among them."""
    labels = []
    for group_places, group_names in zip(places, names, strict=True):
        turns = iter(range(len(group_names)))
        pairs = zip(group_places, group_names, strict=True)
        labels.append([place or (str(next(turns)) if name.isdigit() else name) for place, name in pairs])
    return labels


def places_of(optimizer: Optimizer, objects: Mapping[str, Any]) -> list[list[str | None]]:
    """Where each parameter is among the modules of a checkpoint, as "keyword.name", or None."""
    places: dict[int, str] = {}
    for keyword in sorted(objects):
        if isinstance(objects[keyword], vb.Module):
            for name, parameter in sorted(objects[keyword]._state().items()):  # a tied one has several names
                places.setdefault(id(parameter), f"{keyword}.{name}")
    return [[places.get(id(p)) for p in group["params"]] for group in optimizer.param_groups]


def by_place(optimizer: Optimizer, state: Any, objects: Mapping[str, Any], states: Mapping[str, Any]) -> Any:
    """An optimizer's saved state, rearranged so that each part goes to the same place in the `objects`."""
    if not isinstance(state, Mapping) or state.get("kind") != optimizer._kind or "param_groups" not in state:
        return state  # the optimizer will say what is wrong
    now, own = (
        places_of(optimizer, objects),
        [list(group._members.params) for group in optimizer.param_groups],
    )
    if "places" in state:
        modules = tuple(f"{keyword}." for keyword, value in objects.items() if isinstance(value, vb.Module))
        before = [[p if p and p.startswith(modules) else None for p in group] for group in state["places"]]
        if not modules and (found := _by_value(optimizer, state["places"], states)):
            before, now = state["places"], found
    elif "names" not in state and len(own) == len(state["param_groups"]):
        before = _as_in_saved_models(now, objects, states)
        if before == now:
            return state
        by_name = [dict(zip(*group, strict=True)) for group in zip(now, own, strict=True)]
        names = [
            mine if places == old or "".join(mine).isdigit() else [name_at[place] for place in old]
            for mine, places, old, name_at in zip(own, now, before, by_name, strict=True)
        ]
        state = {**state, "names": names}
    else:
        return state
    return {**state, "param_groups": matched(optimizer.param_groups, state, (before, now)), "names": own}


def _by_value(optimizer: Optimizer, places: Labels, states: Mapping[str, Any]) -> list[list[str | None]]:
    """Where the model was loaded by an earlier call, its values tell the places. Empty if they do not."""

    def key(x: vb.Tensor) -> object:
        return x.shape, hash(x.numpy().tobytes())

    homes: dict[object, list[str]] = {}
    for place in filter(None, itertools.chain(*places)):
        keyword, _, name = place.partition(".")
        if isinstance(value := states.get(keyword, {}).get(name), vb.Tensor):
            homes.setdefault(key(value), []).append(place)
    found = [[homes.pop(key(p), []) for p in group["params"]] for group in optimizer.param_groups]
    certain = all(len(home) == 1 for home in itertools.chain(*found))
    return [[home[0] for home in group] for group in found] if certain else []


def _as_in_saved_models(
    places: Labels, objects: Mapping[str, Any], states: Mapping[str, Any]
) -> list[list[Any]]:
    """For state without places: a group that follows its models' order did so then, too."""

    def ranks(keys: Mapping[str, Iterable[str]]) -> dict[Any, int]:
        return {place: i for i, place in enumerate(f"{k}.{name}" for k in sorted(keys) for name in keys[k])}

    modules = {keyword: value._state() for keyword, value in objects.items() if isinstance(value, vb.Module)}
    here, there = ranks(modules), ranks({keyword: states[keyword] for keyword in modules})
    return [
        sorted(group, key=there.__getitem__)
        if all(place in there for place in group) and list(group) == sorted(group, key=here.__getitem__)
        else list(group)
        for group in places
    ]
