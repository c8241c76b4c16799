"""What the models share that are configured, loaded and saved as `transformers` has them."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

import vbtensor as vb
from vbtensor.extend import FLOATS, Rules, layouts, x64

from .. import init
from ..basic import Linear
from ..conv import Conv2D
from ..embedding import Embedding
from ..lora import adapted
from ..weight_files import read_part, safetensors_shapes, write_with_settings
from .pretrained import Source, read_config, unsupported, weight_files

Config = dict[str, Any]
_DEPTHS = "num_hidden_layers", "n_layers", "n_layer"


class Family(NamedTuple):
    """One `model_type`. Settings have the names and the defaults of `transformers`."""

    settings: Config  # a default of None stands for a size that follows from the others
    fixed: Mapping[str, tuple[Any, ...]]  # settings that would change the results, with the values that work
    names: Mapping[str, str]  # from parts of our parameters' names to theirs
    prefix: str  # of their names, in a model with a head


class Published(vb.Module):
    """Its `config` has the settings of a config.json. Weights start normal with deviation 0.02."""

    _FAMILIES: ClassVar[Mapping[str, Family]]
    _UNUSED: ClassVar[str]  # a pattern for what a file may hold besides
    # The layers of a block that make a wide result, and those that take it in.
    _SPLIT: ClassVar[Any] = ("q_proj", "k_proj", "v_proj", "expand"), ("o_proj", "project")

    config: Config

    def sharding_rules(self, mesh: Mesh) -> dict[str, PartitionSpec]:
        """For `vb.shard`: heads and MLPs over the mesh's last axis, and their weights also over its first."""
        *others, last = mesh.axis_names
        specs = (first := others[0] if others else None, last), (last, first)
        pairs = zip(self._SPLIT, specs, strict=True)
        return {f"blocks.*.{name}.weight": PartitionSpec(*spec) for names, spec in pairs for name in names}

    def _configure(self, model_type: str, settings: Config) -> None:
        name = type(self).__name__
        if model_type not in self._FAMILIES:
            raise ValueError(f"{name}: model_type must be one of {list(self._FAMILIES)}, got {model_type!r}.")
        known = self._FAMILIES[model_type].settings
        if unknown := sorted(settings.keys() - known.keys()):
            raise TypeError(f"{name}: a {model_type} has no setting {unknown[0]}. It has {', '.join(known)}.")
        for key, value in settings.items():
            if not _fits(value, known[key]):
                raise ValueError(f"{name}: {key} cannot be {value!r:.60}. Its default is {known[key]!r}.")
        self.config = known | settings | {"model_type": model_type}

    @classmethod
    def _built(cls, model_type: str, **settings: Any) -> Self:
        return cls(model_type, **settings)  # type: ignore[call-arg]

    def _initialise(self, *roots: vb.Module) -> None:
        for module in (module for root in roots for module in root.modules()):
            if isinstance(module, Linear | Conv2D | Embedding):
                init.normal_(module.weight, std=0.02)
                if (bias := getattr(module, "bias", None)) is not None:
                    init.zeros_(bias)

    def _architecture(self) -> str:
        """The class in `transformers`."""
        raise NotImplementedError

    def _their_name(self, name: str) -> str:
        """For a parameter or a layer. Parts that begin with ^ belong to the head, and take no prefix."""
        family = self._FAMILIES[self.config["model_type"]]
        theirs = ".".join(family.names.get(part, part) for part in name.split("."))
        is_bare = not re.search("For|Head", self._architecture())
        return theirs[1:] if theirs[0] == "^" else theirs if is_bare else family.prefix + theirs

    def _their_axes(self) -> dict[str, tuple[int, ...]]:
        """For each weight that they hold in another order, the transpose that gives theirs."""
        orders = {Linear: (1, 0), Conv2D: (3, 2, 0, 1)}
        found = ((name, orders.get(type(module))) for name, module in self.named_modules())
        return {f"{name}.weight": order for name, order in found if order}

    @classmethod
    def _read_config(cls, source: Source, revision: str | None) -> Config:
        config = read_config(source, revision)
        if (family := cls._FAMILIES.get(str(config.get("model_type")))) is None:
            raise unsupported(cls.__name__, source, config, ", ".join(cls._FAMILIES))
        for key, allowed in {**family.fixed, "quantization_config": (None,)}.items():
            if config.get(key, allowed[0]) not in allowed:
                raise ValueError(
                    f"{cls.__name__}.from_pretrained: {str(source)!r} has {key} = {config[key]!r:.80}, which "
                    f"is not supported. It must be one of {list(allowed)}."
                )
        return config

    @classmethod
    def _loaded(
        cls,
        source: Source,
        revision: str | None,
        config: Config,
        dtype: Any,
        mesh: Any,
        rules: Rules,
        new: Collection[str] = (),
        optional: Collection[str] = (),
        **options: Any,
    ) -> Self:
        """Weights are read one at a time, into a model that has had none. On a mesh, each part by itself.

        The layers named in `new` start untrained, and those in `optional` do if the files lack them.
        """
        who, dtype = f"{cls.__name__}.from_pretrained", vb.float32 if dtype is None else np.dtype(dtype)
        if dtype not in FLOATS:
            raise TypeError(f"{who}: dtype must be a float, got {dtype}.")
        family = cls._FAMILIES[config["model_type"]]
        settings = {key: config[key] for key in family.settings if key in config}
        stored = {
            _current(key, family): (path, key, shape)
            for path in weight_files(source, revision)
            for key, shape in safetensors_shapes(path).items()
        }
        if any(type(n := config.get(key)) is int and n > len(stored) for key in _DEPTHS):
            raise ValueError(f"{who}: the config.json of {str(source)!r} has more layers than its weights.")
        types, empty = _without_weights(lambda: cls._built(config["model_type"], **options, **settings))
        axes, wanted = empty._their_axes(), {}
        # The largest come first, while there is room for their copies.
        largest_first = sorted(types, key=lambda name: -types[name].size)
        for name in largest_first:
            kind = types[name]
            key, layer = _current(empty._their_name(name), family), name.partition(".")[0]
            entry = stored.pop(key, None)
            if layer in new or (entry is None and layer in optional):
                continue
            shape = tuple(kind.shape[i] for i in axes.get(name, range(kind.ndim)))
            if entry is None or entry[2] != shape:
                raise ValueError(
                    f"{who}: the config.json of {str(source)!r} needs {key} of shape {shape}, but in its "
                    f"weights that is {'missing' if entry is None else entry[2]}."
                )
            wanted[name] = entry
        if left := [key for key in stored if not re.search(cls._UNUSED, key)]:
            raise ValueError(
                f"{who}: {str(source)!r} has weights that this model has no place for: {left[:3]}."
            )

        def part_of(name: str, part: tuple[slice, ...]) -> Any:
            part = tuple(slice(*each.indices(n)[:2]) for each, n in zip(part, types[name].shape, strict=True))
            if name not in wanted:
                return np.zeros([each.stop - each.start for each in part], dtype)
            (path, key, _), order = wanted[name], axes.get(name, range(len(part)))
            given = read_part(path, key, tuple(part[i] for i in order)).transpose(np.argsort(order))
            with np.errstate(over="ignore"):
                values = given.astype(dtype, "C", copy=False)
            if dtype == vb.float16 and np.isinf(values).any():
                raise ValueError(
                    f"{who}: {key} has values that float16 cannot hold. Use bfloat16 or float32."
                )
            return values

        def read(name: str) -> jax.Array:
            shape = types[name].shape
            if mesh is None:
                return vb.tensor(part_of(name, (slice(None),) * len(shape))).array
            with x64(dtype == vb.float64):
                return jax.make_array_from_callback(
                    shape, planned[name], lambda part: part_of(name, part or ())
                )

        if mesh is not None:
            planned = layouts(empty, {name: kind.shape for name, kind in types.items()}, mesh, rules)
        elif rules is not None:
            raise ValueError(f"{who}: rules say how to split over a mesh. Pass mesh= too.")

        model: Self = vb.combine({name: read(name) for name in largest_first}, empty)
        untrained = dict.fromkeys(name.partition(".")[0] for name in types if name not in wanted)
        model._initialise(*(getattr(model, layer) for layer in untrained))
        model.config = config | model.config
        return model.eval()

    def save_pretrained(self, folder: Source) -> None:
        """Write config.json and model.safetensors, which `from_pretrained` and `transformers` load."""
        if adapted(self):
            raise ValueError("save_pretrained: the model has adapters. Call layers.merge_lora or save_lora.")
        axes, arrays = self._their_axes(), {}
        for name, values in self._saved_weights().items():
            arrays[self._their_name(name)] = values.transpose(axes[name]) if name in axes else values
        dtype = next(iter(arrays.values())).dtype.name
        config = {
            key: value for key, value in self.config.items() if value is not None and key != "torch_dtype"
        }
        config |= self._saved_settings() | {"architectures": [self._architecture()], "dtype": dtype}
        write_with_settings(Path(folder, "model.safetensors"), arrays, Path(folder, "config.json"), config)

    def _saved_weights(self) -> dict[str, Any]:
        return {name: parameter.numpy() for name, parameter in self.named_parameters()}

    def _saved_settings(self) -> Config:
        """What the file must say besides `config`, or in its place."""
        return {}


def _fits(value: Any, default: Any) -> bool:
    """No number is negative. The layers check their own sizes."""
    if default is None or type(default) is int:
        return value is None or (type(value) is int and value >= 0)
    if type(default) is float:
        return type(value) in (int, float) and 0 <= value < math.inf
    return type(value) is type(default) or (value is None and type(default) is dict)


def _current(key: str, family: Family) -> str:
    """A name in a file, without the prefix, and with today's names for a norm's weights."""
    return (
        key.removeprefix(family.prefix).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
    )


def _without_weights(make: Any) -> tuple[dict[str, Any], Any]:
    """The types of a new model's parameters, and the rest of it for `vb.combine`. Nothing is allocated."""
    rest = []

    def traced(key: jax.Array) -> Any:
        with vb.rng(key):
            parameters, empty = make().partition()
        rest.append(empty)
        return parameters

    return jax.eval_shape(traced, jax.random.key(0)), rest[0]
