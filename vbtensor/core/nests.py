"""Nested arguments and results. Unlike `jax.tree`, this keeps the order of dicts and stops at tensors."""

from collections.abc import Iterator
from typing import Any

import jax

from .stateful import Stateful
from .variable import Variable

_WHOLE = Variable, Stateful  # pytrees to JAX, but leaves here


def flatten(nest: Any, leaves: list[Any]) -> Any:
    """Append the leaves of `nest` and give its structure, in which None stands for a leaf."""
    kind = type(nest)
    if nest is None or issubclass(kind, _WHOLE):
        leaves.append(nest)
        return None
    if kind is tuple or kind is list:
        return kind, None, tuple([flatten(item, leaves) for item in nest])
    if kind is dict:
        return kind, tuple(nest), tuple([flatten(item, leaves) for item in nest.values()]) if nest else ()
    if jax.tree_util.all_leaves([nest]):
        leaves.append(nest)
        return None
    children, treedef = jax.tree.flatten(nest, is_leaf=lambda child: child is not nest)
    return kind, treedef, tuple([flatten(child, leaves) for child in children])


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, detail, parts = structure
    children = [unflatten(part, leaves) for part in parts]
    if detail is None:
        return kind(children)
    return dict(zip(detail, children, strict=True)) if kind is dict else detail.unflatten(children)
