"""`vb.shard`: spreading a model over a mesh of devices."""

import fnmatch
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .compiler.bodies import Body
from .compiler.placement import as_mesh
from .core import commit, faults, spreading
from .core.context import context, x64
from .core.devices import DeviceLike
from .core.stateful import followers
from .core.variable import Variable, write_together
from .module import Module, as_native
from .runtime.options import ALWAYS

M = TypeVar("M")
Rules: TypeAlias = Mapping[str, PartitionSpec] | Callable[[Any, Mesh], Mapping[str, PartitionSpec]] | None
Devices: TypeAlias = Mesh | Sequence[DeviceLike]
_LARGE = 1024  # elements


@overload
def shard(model: Module, mesh: Devices, rules: Rules = None) -> Any: ...
@overload
def shard(model: Callable[[], M], mesh: Devices, rules: Rules = None) -> M: ...
def shard(model: Any, mesh: Devices, rules: Rules = None) -> Any:
    """Spread a model's tensors over a mesh, in place. Their gradients and optimizers' state follow.

    `rules` maps patterns for names, such as `"*.q_proj.weight"`, to a `PartitionSpec`, and the first that
    fits counts. It may be a function of the model and the mesh, as `Llama.sharding_rules` is. Any other
    large tensor is split over the mesh's first axis, and a small one is whole on each device.

    Given a function that makes the model, it makes each part on its own device, and gives the model. Its
    random weights are the same on any mesh, but not those of a plain call.

    With several processes, all of them call it.
    """
    if context.capture is not None:
        raise RuntimeError("shard: a model cannot be spread under vb.jit. Do it before.")
    if not isinstance(as_native(model), Module):
        if not callable(model):
            raise TypeError(
                f"shard: give a model or a function that makes one, not a {type(model).__name__}."
            )
        return _built(model, as_mesh("shard", mesh), rules)
    faults.settle()
    mesh, tensors = as_mesh("shard", mesh), _tensors(model)
    planned = layouts(model, {name: x.shape for name, x in tensors.items()}, mesh, rules)
    wanted = {id(x): (x, planned[name]) for name, x in tensors.items()}
    wanted |= {id(x.grad): (x.grad, layout) for x, layout in wanted.values() if x.grad is not None}
    _require_same([x._read() for x in tensors.values()], mesh)
    moved = [(x, spreading.laid_out(x._read(), layout)) for x, layout in wanted.values()]
    commit.require_computed(array for _, array in moved)
    with commit.Uninterrupted():
        for x, array in moved:
            x._become(array)
        for follower in list(followers):
            follower._parameters_moved()
    return model


def _tensors(model: Any) -> dict[str, Any]:
    return {name: x for name, x, _ in as_native(model)._walk() if isinstance(x, Variable)}


def _require_same(arrays: list[Any], mesh: Mesh) -> None:
    if mesh.is_multi_process:
        spreading.require_same(
            arrays,
            mesh,
            "shard: the processes hold different weights or random states. Call vb.manual_seed with the same "
            "seed in each before making the model.",
        )


def layouts(model: Any, shapes: Mapping[str, tuple[int, ...]], mesh: Devices, rules: Rules) -> dict[str, Any]:
    """A `NamedSharding` for each of a model's tensors, by name. A shared one may be matched under any."""
    mesh, native = as_mesh("shard", mesh), as_native(model)
    rules = rules(model, mesh) if callable(rules) else rules or {}
    if not isinstance(rules, Mapping) or not all(isinstance(each, PartitionSpec) for each in rules.values()):
        raise TypeError(
            f'shard: rules is {rules!r:.100}. Write it as {{"*.weight": PartitionSpec(None, "model")}}.'
        )
    found: dict[str, NamedSharding] = {}
    for pattern, spec in rules.items():
        if not (names := [name for name in shapes if fnmatch.fnmatchcase(name, pattern)]):
            raise ValueError(
                f"shard: the rule {pattern!r} matches no tensor. Their names are like {list(shapes)[:8]}."
            )
        for name in (name for name in names if name not in found):
            found[name] = _by_rule(name, shapes[name], native._held_order(name), spec, mesh)
    same: dict[int, list[str]] = {}
    for name, x in _tensors(model).items():
        same.setdefault(id(x), []).append(name)
    for names in same.values():
        found |= dict.fromkeys(names, ruled[0]) if (ruled := [found[n] for n in names if n in found]) else {}
    spreading.in_use = True
    return {name: found.get(name) or default_layout(shape, mesh) for name, shape in shapes.items()}


def default_layout(shape: tuple[int, ...], mesh: Mesh) -> NamedSharding:
    """Along its first axis that divides."""
    axes = [axis for axis, size in enumerate(shape) if not size % mesh.axis_sizes[0]]
    if math.prod(shape) < _LARGE or not axes:
        return spreading.whole_on(mesh)
    return NamedSharding(mesh, PartitionSpec(*[None] * axes[0], mesh.axis_names[0]))


def _by_rule(name: str, held: tuple[int, ...], order: Any, spec: PartitionSpec, mesh: Mesh) -> NamedSharding:
    order = order or range(len(held))
    shape, parts = tuple(held[i] for i in np.argsort(order)), [*spec, *[None] * (len(held) - len(spec))]
    used = [() if part is None else part if isinstance(part, tuple) else (part,) for part in parts]
    every = [axis for axes in used for axis in axes]
    if len(parts) > len(shape) or len(set(every) & set(mesh.axis_names)) < len(every):
        raise ValueError(
            f"shard: {spec} does not fit {name}, {shape}. Each entry is for one of its axes, and may name "
            f"once the mesh's {mesh.axis_names}."
        )
    for axis, (size, axes) in enumerate(zip(shape, used, strict=True)):
        if size % (count := math.prod(mesh.shape[each] for each in axes)):
            raise ValueError(
                f"shard: axis {axis} of {name}, {shape}, does not divide among the {count} devices along "
                f"{', '.join(axes)}. Split another axis, or choose another mesh."
            )
    return NamedSharding(mesh, PartitionSpec(*(parts[axis] for axis in order)))


def _built(make: Callable[[], Any], mesh: Mesh, rules: Rules) -> Any:
    """The model is made under a trace, whose program then gives each device its own parts."""
    made: list[Any] = []

    def traced() -> list[Any]:
        if not isinstance(as_native(model := make()), Module):
            raise TypeError(f"shard: the function made a {type(model).__name__}, and not a model.")
        tensors = _tensors(model)
        planned = layouts(model, {name: x.shape for name, x in tensors.items()}, mesh, rules)
        own = {id(x): (x, planned[name]) for name, x in tensors.items() if x._capture is context.capture}
        made.extend([model, list(own.values())])
        return [x for x, _ in own.values()]

    body = Body(traced)
    (model, own), whole = made, spreading.whole_on(mesh)
    given = [*(x._read() for x in body.inputs), *body.constants]
    _require_same(given, mesh)
    with x64(body.wide):
        run = jax.jit(
            lambda *arrays: body.pure(arrays)[0],
            out_shardings=([each for _, each in own], whole),
            compiler_options=ALWAYS,
        )
        arrays, written = jax.block_until_ready(
            run(*(x if spreading.layout_of(x) else np.asarray(x) for x in given))
        )
        write_together(
            (body.inputs[i], jax.device_put(np.asarray(x)))
            for i, x in zip(body.written, written, strict=True)
        )
    for (x, _), array in zip(own, arrays, strict=True):
        requires_grad = x._requires_grad
        x._hold(array)
        x._requires_grad = requires_grad
    return shard(model, mesh, rules)  # for the tensors that it took from outside
