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
from vbtensor.core.context import context
from vbtensor.core.tape import Node
from vbtensor.core.tracing import is_traced
from vbtensor.kernels import losses

from .batches import Columns, readable
from .evaluation import batches_of, length_of
from .loader import DataLoader
from .nested import leaves_of, tensors_in
from .optimizers import Optimizer
from .scoring import Scored

_MOST_BYTES = 2**28  # of one array; of a larger one, evenly spaced rows are read


def of_data(what: str, data: Iterable[Any]) -> dict[str, Any]:
    """The values that are at hand without running the user's code. How they are batched plays no part."""
    if jax.process_count() > 1:  # hosts share a checkpoint, but not their data
        return {}
    source = getattr(data, "dataset", data)
    found: dict[str, Any] = {}
    if source is not data:
        found[f"the number of {what} samples"] = length_of(source)
    items = (
        [source.arrays]
        if isinstance(source, Columns)
        else [source]
        if hasattr(source, "__array__")
        else source
    )
    if hasattr(source, "tensors"):  # PyTorch's TensorDataset
        items = [source.tensors]
    if isinstance(items, list | tuple):
        found[f"the checksum of the {what} data"] = checksum(items)
    return found


def of_batching(data: Iterable[Any]) -> dict[str, Any]:
    names = ("batch_size", "shuffle", "seed", "drop_last", "shard") if isinstance(data, DataLoader) else ()
    # Hosts that share a checkpoint each have a shard of their own.
    found = {
        f"the loader's {n}": repr(getattr(data, n)[1] if n == "shard" else getattr(data, n)) for n in names
    }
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
        found |= {f"{name}{where}": value for name, value in group._description().items()}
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


def _settings(module: vb.Module) -> Iterator[str]:
    yield module.extra_repr()
    for name, value in vars(module).items():
        if isinstance(value, list) and any(map(callable, value)):  # the functions among a Sequential's layers
            yield from (getattr(f, "__name__", "") for f in value if not isinstance(f, vb.Module))
        elif isinstance(value, list | np.ndarray | np.generic) and np.size(value):
            yield f"{name} with the checksum {checksum([value])}"


def of_loss(scored: Scored, prediction: Any) -> str:
    """The ops from the prediction to the loss, with their constants. A name would say too little."""
    seen = {id(edge[0]) for x in tensors_in(prediction) if (edge := getattr(x, "_edge", None))}
    nodes, stack = [], [scored.loss._edge]
    while stack:
        if (edge := stack.pop()) and isinstance(node := edge[0], Node) and id(node) not in seen:
            seen.add(id(node))
            nodes.append(node)
            stack += node.parents
    ops = [_spelled(node) for node in sorted(nodes, key=lambda node: node.order) if node.op.name != "astype"]
    weights = (getattr(term.class_weights, "_value", term.class_weights) for term in scored.terms)
    constant = [w for w in weights if w is not None and not any(map(is_traced, jax.tree.leaves(w)))]
    return ", ".join(ops + [f"class weights {checksum([w])}" for w in constant])


def _spelled(node: Node) -> str:
    inputs = list(node.inputs or ())
    if (capture := context.capture) is not None:
        constants = [x for x in inputs if isinstance(x, np.ndarray)]
        # Of tensors, only a built-in loss's settings: any other may be state that has yet to be loaded.
        if getattr(node.op.kernel, "__module__", None) == losses.__name__:
            fixed = {id(s.first_value): s.tensor for s in capture.slots.values() if not s.first_history[0]}
            constants += [fixed[id(x)]._value for x in inputs[2:] if id(x) in fixed]
        inputs += [x.item() if x.size == 1 else checksum([x]) for x in map(np.asarray, constants)]
    numbers = [x if isinstance(x, str) else f"{x:.6g}" for x in inputs if isinstance(x, int | float | str)]
    options = [f"{k}={v!r}" for k, v in node.op.options.items() if isinstance(v, int | float | str)]
    return f"{node.op.name}({', '.join(numbers + options)})"
