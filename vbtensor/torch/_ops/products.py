"""Matrix and tensor products."""

from __future__ import annotations

import string
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp

import vbtensor as vb

from .._core.calls import Number, alike, axis_of, lifted, number, of_jax, public, same_dtype
from .._core.state import State, wrap

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cross", "dot", "einsum", "ger", "inner", "kron",
    "matmul", "mm", "mv", "outer", "spmm", "tensordot", "vdot",
]  # fmt: skip


@public
def matmul(input: Tensor, other: Tensor) -> Tensor:
    if not isinstance(input, State) or not isinstance(other, State):
        raise TypeError("matmul takes two tensors")
    same_dtype("matmul", input, other)
    return wrap(vb.matmul(input._native(), other._native()))


def _of_ranks(name: str, a: Tensor, b: Tensor, *ranks: int) -> Tensor:
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2]:
        raise RuntimeError(
            f"{name} takes {ranks[0]}-D and {ranks[1]}-D tensors, got {list(a.shape)} and {list(b.shape)}."
        )
    return matmul(a, b)


@public
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _of_ranks("mm", input, mat2, 2, 2)


@public
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _of_ranks("bmm", input, mat2, 3, 3)


@public
def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _of_ranks("mv", input, vec, 2, 1)


@public
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return _of_ranks("dot", input, tensor, 1, 1)


@public
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return dot(input.conj(), other)


@public
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    if (input.ndim, vec2.ndim) != (1, 1):
        raise RuntimeError(f"outer takes two vectors, got {list(input.shape)} and {list(vec2.shape)}.")
    return input[:, None] * vec2


ger, spmm = outer, mm


def _added_to(name: str, product: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def add(input: Tensor, *factors: Any, beta: Number = 1, alpha: Number = 1, **named: Tensor) -> Tensor:
        """beta * input + alpha * product. With beta 0, a NaN in the input does not count."""
        if len(factors) == 4:  # the old order
            beta, alpha, *factors = factors  # type: ignore[assignment]
        y = product(*factors, *(named[key] for key in sorted(named)))
        y, x = y if number(alpha) == 1 else y * alpha, input.to(y.dtype).expand(y.shape)
        return y + (
            x.masked_fill(x.new_ones((), dtype=bool), 0) if beta == 0 else x if beta == 1 else x * beta
        )

    add.__name__ = name
    return public(add)


addmm, addmv, addr = _added_to("addmm", mm), _added_to("addmv", mv), _added_to("addr", outer)
baddbmm, addbmm = _added_to("baddbmm", bmm), _added_to("addbmm", lambda a, b: bmm(a, b).sum(0))  # type: ignore[has-type]


@public
def einsum(*args: Any) -> Tensor:
    if isinstance(args[0], str):
        equation, *operands = args
        operands = operands[0] if isinstance(operands[0], list | tuple) else operands  # type: ignore[assignment]
    else:
        letters = string.ascii_uppercase + string.ascii_lowercase
        lists = (*args[1::2], *args[-1:] * (len(args) % 2))
        terms = ["".join("..." if i is Ellipsis else letters[i] for i in term) for term in lists]
        operands = list(args[: len(args) // 2 * 2 : 2])
        equation = "->".join([",".join(terms[: len(operands)]), *terms[len(operands) :]])
    return lifted(vb.einsum, equation.replace(" ", ""), *alike(*operands))  # type: ignore[no-any-return]


@public
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    same_dtype("tensordot", a, b)
    dims = dims.tolist() if hasattr(dims, "tolist") else dims
    for i, j in zip(*((range(-dims, 0), range(dims)) if isinstance(dims, int) else dims), strict=False):
        a, b = (
            a.sum(i, True) if b.shape[j] == 1 else a,
            b.sum(j, True) if a.shape[i] == 1 else b,
        )  # 1 broadcasts
    return lifted(vb.tensordot, a, b, dims)  # type: ignore[no-any-return]


@public
def inner(input: Tensor, other: Tensor) -> Tensor:
    return tensordot(input, other, ([-1], [-1])) if input.ndim and other.ndim else input * other


@public
def kron(input: Tensor, other: Tensor) -> Tensor:
    return wrap(of_jax(jnp.kron)(*alike(input, other)))


@public
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    axis = input.shape.index(3) if dim is None else axis_of(dim, input.ndim)
    return lifted(vb.linalg.cross, input, other, axis=axis - input.ndim)  # type: ignore[no-any-return]
