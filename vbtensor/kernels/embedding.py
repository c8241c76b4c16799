"""Looking rows up in a table."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ..core.faults import saturate
from ..core.op import takes_complex
from . import native
from .precision import at_least_float32
from .tuned import Form, Tuned
from .two_passes import two_passes


@takes_complex
def embedding(table: Array, ids: Array, *, padding: int | None) -> Array:
    """Inside a JAX transform no check can raise, so there a bad id gives NaN."""
    ids = saturate(ids)
    # In float32, or the gradient of a common id would be summed in half precision.
    rows: Array = _look_up(at_least_float32(table), ids)[0].astype(table.dtype)
    return rows if padding is None else jnp.where((ids == padding)[..., None], lax.stop_gradient(rows), rows)


def _plain(table: Array, ids: Array) -> list[Array]:
    return [table.at[ids].get(mode="fill", wrap_negative_indices=False)]


def _backward(table: Array, ids: Array, grad: Array) -> Any:
    narrow = jnp.clip(ids, -1, len(table)) if ids.dtype.itemsize > 4 else ids
    return native.call("embedding", "embedding_backward", [table], grad, narrow.astype(jnp.int32))


def _is_large(table: Array, ids: Array) -> bool:
    return table.dtype.kind == "f" and table.ndim == 2 and table.size >= 2**20 and len(table) < 2**31


_in_cpp = two_passes(
    "embedding", _plain, Form("cpu", _plain, source="embedding"), _backward, inputs=1, fixed=1
)
_look_up = Tuned("embedding", _plain, Form("cpu", _in_cpp, _is_large, "embedding", whole=True))
