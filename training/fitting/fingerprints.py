"""Short descriptions of a run's data, model, loss and optimizer, which tell its checkpoint from another's.

Each is a dict from what an error calls a thing to a plain value. What cannot be known is left out.
"""

import copy
import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

import vbtensor as vb
from vbtensor.extend import layout_of, tally

from ..data.batches import Columns, readable
from ..data.loader import DataLoader
from ..optim.optimizer import Optimizer
from .nested import leaves_of, tensors_in
from .scoring import Scored
from .sources import batches_of, length_of

OWN_LOSS = "the one that the model returns"
_MOST_BYTES = 2**28  # of one array; of a larger one, evenly spaced rows are read


def of_data(what: str, data: Iterable[Any]) -> dict[str, Any]:
    """The values that are at hand without running the user's code. How they are batched plays no part."""
    if jax.process_count() > 1:  # hosts share a checkpoint, but not their data
        return {}
    source = getattr(data, "dataset", data)
    found: dict[str, Any] = {}
    if source is not data:
        found[f"the number of {what} samples"] = length_of(source)
    items = source
    if hasattr(source, "tensors"):  # PyTorch's TensorDataset
        items = [source.tensors]
    elif isinstance(source, Columns) or hasattr(source, "__array__"):
        items = [source.arrays if isinstance(source, Columns) else source]
    if isinstance(items, list | tuple):
        found[f"the checksum of the {what} data"] = checksum(items)
    return found


def of_batching(data: Iterable[Any]) -> dict[str, Any]:
    names = ("batch_size", "shuffle", "seed", "drop_last", "shard") if isinstance(data, DataLoader) else ()
    # Hosts that share a checkpoint each have a shard of their own.
    found = {
        f"the loader's {n}": repr(getattr(data, n)[1] if n == "shard" else getattr(data, n)) for n in names
    }
    if isinstance(data, DataLoader) and (sampler := data._own_order()) is not None:
        found["the loader's shuffle"] = f"a {type(sampler).__name__}"
    return found | {"the number of batches": length_of(data)}


def checksum(items: Iterable[Any]) -> str:
    """Of the numbers in each field of these samples or batches."""
    sums: dict[int, int] = {}
    for item in items:
        for field, leaf in enumerate(_fields(item)):
            array = np.atleast_1d(readable(leaf))
            if not array.dtype.hasobject:
                rows = np.ascontiguousarray(array[:: array.nbytes // _MOST_BYTES + 1])
                sums[field] = zlib.crc32(rows.reshape(-1).view(np.uint8).data, sums.get(field, 0))
    return f"{zlib.crc32(repr(list(sums.values())).encode()):08x}"


def _fields(item: Any) -> Iterator[Any]:
    if isinstance(item, list) and item and isinstance(item[0], int | float):
        yield from [item] if all(isinstance(x, int | float) for x in item) else leaves_of(item)
    elif isinstance(item, tuple | list | Mapping):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from _fields(part)
    elif isinstance(item, int | float | str) or hasattr(item, "__array__"):
        yield item.detach() if hasattr(item, "detach") else item


def can_repeat(data: object) -> bool:
    """Whether a batch can be asked for again, which shows what the data set's code and `transform` do."""
    return isinstance(data, DataLoader) and jax.process_count() == 1


def of_batch_again(loader: Any, position: Mapping[str, Any], expected: str) -> str | None:
    """The checksum of the batch at `position`, unless it is as expected or is another one each time."""
    seen = set()
    for _ in range(4):
        twin = copy.copy(loader)
        twin.load_state_dict(position)
        with batches_of(twin) as batches:
            seen.add(checksum(itertools.islice(batches, 1)))
        if expected in seen or len(seen) > 1:
            return None
    return seen.pop()


def of_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    found: dict[str, Any] = {"the optimizer": optimizer._kind}
    for index, group in enumerate(optimizer.param_groups):
        where = f" of group {index}" if len(optimizer.param_groups) > 1 else ""
        found |= {f"{name}{where}": value for name, value in group.description().items()}
    return found


def of_model(model: vb.Module) -> dict[str, Any]:
    """What its weights do not tell. The attributes of a user's own class may be anything, such as a date."""
    found: dict[str, Any] = {"the number of modules": len(list(model.modules()))}
    for name, module in model.named_modules():
        kind = type(module)
        built_in = kind.__module__.startswith("vbtensor.")
        found[f"the module {name}" if name else "the model"] = (
            f"{kind.__name__}({', '.join(filter(None, _settings(module)))})"
            if built_in
            else "one of your own"
        )
    return found | {f"{name}.requires_grad": str(p.requires_grad) for name, p in model.named_parameters()}


def of_frozen(model: vb.Module, optimizer: Optimizer) -> dict[str, str]:
    """The weights that the optimizer leaves alone, such as a pretrained backbone."""

    def is_here(p: vb.Tensor) -> bool:
        return (layout := layout_of(p)) is None or layout.is_fully_addressable

    trained = {id(p) for group in optimizer.param_groups for p in group["params"] if p.requires_grad}
    return {
        name: checksum([p]) for name, p in model.named_parameters() if id(p) not in trained and is_here(p)
    }


def _settings(module: vb.Module) -> Iterator[str]:
    yield module.extra_repr()
    for name, value in vars(module).items():
        if isinstance(value, list) and any(map(callable, value)):  # the functions among a Sequential's layers
            yield from (getattr(f, "__name__", "") for f in value if not isinstance(f, vb.Module))
        elif isinstance(value, list | np.ndarray | np.generic) and np.size(value):
            yield f"{name} with the checksum {checksum([value])}"


def of_loss(scored: Scored, prediction: Any) -> str:
    """The ops from the prediction to the loss, with their constants. A name would say too little."""
    return tally.describe(scored.loss, scored.terms, tensors_in(prediction), lambda x: checksum([x]))
