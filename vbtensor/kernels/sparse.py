"""Products with a sparse matrix, given as its values and its pattern.

Three products are each other's derivatives, so every order of gradient is as fast as the first and none
makes the matrix dense.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from . import sparse_cpu, sparse_native, sparse_xla
from .primitive import define, partitioned
from .sparse_pattern import Pattern

Product = Callable[[jax.Array, jax.Array, Pattern], jax.Array]


def sparse_dense(values: jax.Array, dense: jax.Array, pattern: Pattern) -> jax.Array:
    """sparse @ dense, for `dense` of shape (columns,) or (..., columns, width)."""
    axis = max(dense.ndim - 2, 0)
    dense = jnp.moveaxis(dense, axis, 0)
    width = dense.shape[1:]
    result = _promoted(_sparse_dense, values, dense.reshape(len(dense), math.prod(width)), pattern)
    return jnp.moveaxis(result.reshape(len(result), *width), 0, axis)


def dense_sparse(dense: jax.Array, values: jax.Array, pattern: Pattern) -> jax.Array:
    """dense @ sparse, for `dense` of shape (..., rows). A zero input adds nothing, whatever its weights."""
    *batch, rows = dense.shape
    result = _promoted(_dense_sparse, dense.reshape(math.prod(batch), rows), values, pattern)
    return result.reshape(*batch, pattern.shape[1])


def transposed_values(values: jax.Array, pattern: Pattern) -> jax.Array:
    """The values in the order of `pattern.T`."""
    return sparse_xla.take(values, pattern.own.transposing)


def to_dense(values: jax.Array, pattern: Pattern) -> jax.Array:
    """The matrix with its zeros; repeated entries add."""
    total = jnp.zeros(pattern.shape, _working_dtype(values.dtype))
    return total.at[pattern.own.rows, pattern.own.columns].add(values).astype(values.dtype)


def _working_dtype(dtype: Any) -> Any:
    """Half precision is summed in float32 and rounded once."""
    return jnp.promote_types(dtype, jnp.float32) if jnp.issubdtype(dtype, jnp.floating) else dtype


def _promoted(product: Product, a: jax.Array, b: jax.Array, pattern: Pattern) -> jax.Array:
    dtype = jnp.result_type(a, b)
    working = _working_dtype(dtype)
    return product(a.astype(working), b.astype(working), pattern).astype(dtype)


def _bilinear(
    name: str, plain: Product, cpu: Product, first: Product, second: Product, native: Any = None
) -> Product:
    """A product as a primitive; `first` and `second` give its adjoints from (cotangent, other, pattern)."""

    def on_leaves(form: Product) -> Callable[..., jax.Array]:
        return lambda a, b, *leaves, tree: form(a, b, tree.unflatten(leaves))

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], tree: Any) -> tuple[Any, Any]:
        (a, b, *leaves), (da, db, *_) = primals, tangents
        pairs = [pair for pair in ((da, b), (a, db)) if not any(isinstance(x, ad.Zero) for x in pair)]
        terms = [primitive.bind(*pair, *leaves, tree=tree) for pair in pairs]
        return primitive.bind(*primals, tree=tree), sum(terms[1:], terms[0])

    def transpose(cotangent: Any, a: Any, b: Any, *leaves: jax.Array, tree: Any) -> list[Any]:
        results: list[Any] = [None] * (2 + len(leaves))
        if isinstance(cotangent, ad.Zero):
            return results
        if ad.is_undefined_primal(a):
            results[0] = first(cotangent, b, tree.unflatten(leaves))
        else:
            results[1] = second(cotangent, a, tree.unflatten(leaves))
        return results

    def product(a: jax.Array, b: jax.Array, pattern: Pattern) -> jax.Array:
        if partitioned(a, b):
            return plain(a, b, pattern)
        leaves, tree = jax.tree.flatten(pattern)
        result: jax.Array = primitive.bind(a, b, *leaves, tree=tree)
        return result

    primitive = define(name, on_leaves(plain), on_leaves(cpu), native=native and on_leaves(native))
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
    return product


def _transposed_dense(values: jax.Array, dense: jax.Array, pattern: Pattern) -> jax.Array:
    return _sparse_dense(transposed_values(values, pattern), dense, pattern.T)


_sparse_dense: Product = _bilinear(
    "sparse_dense",
    sparse_xla.sparse_dense,
    sparse_cpu.sparse_dense,
    lambda cotangent, dense, pattern: _sampled_product(cotangent, dense, pattern),
    lambda cotangent, values, pattern: _transposed_dense(values, cotangent, pattern),
    sparse_native.sparse_dense,
)
_dense_sparse: Product = _bilinear(
    "dense_sparse",
    sparse_xla.dense_sparse,
    sparse_cpu.dense_sparse,
    lambda cotangent, values, pattern: _sparse_dense(values, cotangent.T, pattern).T,
    lambda cotangent, dense, pattern: _sampled_product(dense.T, cotangent.T, pattern),
    sparse_native.dense_sparse,
)
# left @ right.T at the pattern's entries only.
_sampled_product: Product = _bilinear(
    "sampled_product",
    sparse_xla.sampled_product,
    sparse_cpu.sampled_product,
    _sparse_dense,
    _transposed_dense,
)
