"""Which fields of a batch go to the model, and which is the target."""

import inspect
from collections.abc import Mapping
from typing import Any

import vbtensor as vb

TARGET_KEYS = "labels", "label", "target"


def check_batch(caller: str, batch: object, loss: object) -> None:
    if isinstance(batch, dict):
        if loss is not None and (len(batch) < 2 or sum(key in batch for key in TARGET_KEYS) != 1):
            raise TypeError(
                f"{caller}: a batch has the keys {list(batch)}. One must be the target, named one of "
                f"{TARGET_KEYS}, and the others the names of the model's arguments."
            )
    elif not isinstance(batch, (tuple, list)) or len(batch) < 1 + (loss is not None):
        raise TypeError(
            f"{caller}: a batch is a {type(batch).__name__}, but must be a tuple of arrays, (input, target) "
            "or (input, ..., target), or a dict. For an autoencoder, use DataLoader((x, x), ...)."
        )


def inputs_of(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: value for key, value in batch.items() if key not in TARGET_KEYS}
    return batch[:-1]


def target_of(batch: Any) -> Any:
    if isinstance(batch, dict):
        return next((batch[key] for key in TARGET_KEYS if key in batch), None)
    return batch[-1]


def called(model: vb.Module, inputs: Any) -> Any:
    return model(**inputs) if isinstance(inputs, dict) else model(*inputs)


def names_arguments(batch: object, model: vb.Module) -> bool:
    """Whether it is a dict batch as in `fit`, and not a dict that the model takes as its one input."""
    if not isinstance(batch, Mapping):
        return False
    names = inspect.signature(model.forward).parameters.keys()
    return bool(inputs := inputs_of(dict(batch))) and inputs.keys() <= names and len(batch) + len(names) > 2
