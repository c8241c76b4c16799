"""Batched products and `einsum` of two operands in C++, which transposes nothing, also for the gradients."""

import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from . import native
from .tuned import Form, Tuned


class Axes(NamedTuple):
    """The letters of two operands and their result. Each letter stands once in two or three of them."""

    a: str
    b: str
    result: str

    @classmethod
    def of(cls, subscripts: str, *operands: Any) -> "Axes | None":
        """None for any other kind of `einsum`, as with a diagonal or broadcasting."""
        named = len(subscripts.partition(",")[0].replace(" ", "").replace("...", ""))
        spare = "".join(x for x in string.ascii_letters if x not in subscripts)
        subscripts = (
            subscripts.replace("...", spare[: max(jnp.ndim(operands[0]) - named, 0)]) if operands else ""
        )
        found = re.fullmatch("([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]+)", subscripts.replace(" ", ""))
        if not found or [*map(jnp.ndim, operands)] != [len(found[1]), len(found[2])]:
            return None
        axes, (a, b) = cls(*found.groups()), operands
        pairs = {*zip(axes.a + axes.b, a.shape + b.shape, strict=True)}
        is_plain = all(len(set(each)) == len(each) for each in axes) and len(dict(pairs)) == len(pairs)
        return axes if is_plain and min(map("".join(axes).count, "".join(axes))) >= 2 else None

    def sizes(self, a: Array, b: Array) -> dict[str, int]:
        return dict(zip(self.a + self.b, a.shape + b.shape, strict=True))


def _plain(a: Array, b: Array, *, axes: Axes) -> Array:
    return jnp.einsum("{},{}->{}".format(*axes), a, b)


def _layout(axes: Axes, sizes: dict[str, int]) -> dict[str, Any]:
    """The options of `native/contraction.cc`. The result must end in an axis that only b has."""
    steps = [
        {x: math.prod(map(sizes.__getitem__, each[i + 1 :])) for i, x in enumerate(each)} for each in axes
    ]
    ends = (axes.result[i:] for i in range(len(axes.result)))
    columns = next(end for end in ends if end in axes.b and not set(end) & set(axes.a))

    def described(letters: Sequence[str]) -> list[int]:
        return [len(letters), *(n for x in letters for n in (sizes[x], *(each.get(x, 0) for each in steps)))]

    return {
        "batch": described([x for x in axes.result if x in axes.b and x not in columns]),
        "rows": described([x for x in axes.result if x not in axes.b]),
        "depth": described([x for x in axes.a if x not in axes.result]),
        "columns": math.prod(sizes[x] for x in columns),
        "step": steps[1][columns[-1]],
    }


def _ordered(a: Array, b: Array, axes: Axes) -> tuple[Array, Array, Axes]:
    return (b, a, Axes(axes.b, axes.a, axes.result)) if axes.result[-1] in axes.a else (a, b, axes)


def _in_cpp(a: Array, b: Array, *, axes: Axes) -> Any:
    a, b, axes = _ordered(a, b, axes)
    sizes = axes.sizes(a, b)
    result = jax.ShapeDtypeStruct([sizes[x] for x in axes.result], a.dtype)
    return native.call("contraction", "contract", result, a, b, **_layout(axes, sizes))


def _suits_cpp(a: Array, b: Array, *, axes: Axes) -> bool:
    """Each product must fill the vectors, and repay packing b."""
    a, b, axes = _ordered(a, b, axes)
    if axes.result[-1] in axes.a or a.dtype != b.dtype or not jnp.issubdtype(a.dtype, jnp.floating):
        return False
    layout = _layout(axes, axes.sizes(a, b))
    count, *sides = *(math.prod(layout[name][1::4]) for name in ("batch", "rows", "depth")), layout["columns"]
    return bool(min(sides) >= 8 and math.prod(sides) >= max(2**12, 2**20 // count))


_contract = Tuned(
    "contract", _plain, Form("cpu", _in_cpp, _suits_cpp, "contraction", widens=True), Form("cpu", _plain)
)
_contract.linear(
    lambda grad, b, axes: _contract(grad, b, axes=Axes(axes.result, axes.b, axes.a)),
    lambda grad, a, axes: _contract(a, grad, axes=Axes(axes.a, axes.result, axes.b)),
)


def _suits_einsum(*operands: Any, subscripts: str) -> bool:
    axes = Axes.of(subscripts, *operands)
    return axes is not None and _suits_cpp(*operands, axes=axes)


def _einsum(*operands: Array, subscripts: str) -> Any:
    return _contract(*operands, axes=Axes.of(subscripts, *operands))


def _spelt(a: Any, b: Any) -> str:
    """A product of batches as an `einsum`."""
    batch = string.ascii_uppercase[: max(jnp.ndim(a), jnp.ndim(b), 2) - 2]
    return "{}ik,{}kj->{}ij".format(*(batch[len(batch) + 2 - jnp.ndim(x) :] for x in (a, b)), batch)


einsum = Tuned(
    "einsum",
    lambda *operands, subscripts: jnp.einsum(subscripts, *operands),
    Form("cpu", _einsum, _suits_einsum, "contraction", widens=True, whole=True),
)
batched = Tuned(
    "matmul",
    jnp.matmul,
    Form(
        "cpu",
        lambda a, b: _einsum(a, b, subscripts=_spelt(a, b)),
        lambda a, b: _suits_einsum(a, b, subscripts=_spelt(a, b)),
        "contraction",
        widens=True,
        whole=True,
    ),
)
