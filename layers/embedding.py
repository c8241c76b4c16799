"""A table of vectors, looked up by id."""

import jax
import jax.numpy as jnp

import vbtensor as vb
from vbtensor.core.dispatch import apply
from vbtensor.core.faults import Range, saturate
from vbtensor.core.keywords import pytorch_keywords
from vbtensor.kernels.precision import at_least_float32
from vbtensor.ops.arguments import as_int, as_shape, checked_indices
from vbtensor.ops.random import sample


class Embedding(vb.Module):
    """weight[ids], from integers of any shape to (..., embedding_dim). An id outside the table raises.

    `weight` starts standard normal. The row `padding_idx` starts at 0 and gets no gradient.
    """

    @pytorch_keywords(
        "max_norm", "norm_type", "scale_grad_by_freq", "sparse", "_weight", "_freeze", "device", "dtype"
    )
    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        super().__init__()
        shape = as_shape("Embedding", (num_embeddings, embedding_dim), 1)
        self.num_embeddings, self.embedding_dim = shape
        table = sample("normal", shape, vb.float32, 0, 1)
        if padding_idx is not None:
            if not -shape[0] <= as_int("Embedding", "padding_idx", padding_idx) < shape[0]:
                raise ValueError(
                    f"Embedding: padding_idx {padding_idx} is outside a table of {shape[0]} rows."
                )
            padding_idx %= shape[0]
            table[padding_idx] = 0
        self.padding_idx = padding_idx
        self.weight = vb.Parameter(table)

    def forward(self, ids: vb.TensorLike) -> vb.Tensor:
        rows = self.weight.shape[0]
        message = f"Embedding: id {{}} is outside the vocabulary of {rows} (0 to {rows - 1})."
        ids = checked_indices("Embedding", "ids", ids, Range(0, rows, message))
        vectors: vb.Tensor = apply(_embedding, self.weight, ids, padding=self.padding_idx)
        return vectors


def _embedding(table: jax.Array, ids: jax.Array, *, padding: int | None) -> jax.Array:
    """Inside a JAX transform no check can raise, so there a bad id gives NaN."""
    ids = saturate(ids)
    # In float32, or the gradient of a common id would be summed in half precision.
    rows = at_least_float32(table).at[ids].get(mode="fill", wrap_negative_indices=False).astype(table.dtype)
    return (
        rows if padding is None else jnp.where((ids == padding)[..., None], jax.lax.stop_gradient(rows), rows)
    )
