"""activation(x) * values, as in a gated MLP. Its backward pass keeps only those two, where XLA keeps four."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ..core.rewrites import fuses
from . import native
from .elementwise import gelu, multiply, swish
from .endings import Ending, ended, ending_of
from .tuned import Form, Tuned
from .two_passes import two_passes


@fuses(swish, multiply)
def swish_multiply(x: Array, values: Any) -> Any:
    return _gate(x, values, ending=ending_of(swish))


@fuses(gelu, multiply)
def gelu_multiply(x: Array, values: Any, *, approximate: bool) -> Any:
    return _gate(x, values, ending=ending_of(gelu, approximate=approximate))


def _suits_cpp(x: Array, values: Any, *, ending: Ending) -> bool:
    is_alike = (jnp.shape(values), jnp.result_type(values)) == (x.shape, x.dtype)
    return is_alike and x.size >= 2**15 and jnp.issubdtype(x.dtype, jnp.floating)


def _forward(*arrays: Array, ending: int) -> Any:
    return native.call("gate", "gate", [arrays[0]], *arrays, ending=ending)


def _backward(*arrays: Array, ending: int) -> Any:
    return native.call("gate", "gate_backward", list(arrays[:2]), *arrays, ending=ending)


_passes = two_passes(
    "gate",
    lambda x, values, settings, ending: [multiply(ended(x, settings, ending), values)],
    Form("cpu", _forward, source="gate", widens=True, halves=True),
    _backward,
    inputs=2,
    fixed=1,
)


def _in_cpp(x: Array, values: Array, *, ending: Ending) -> Any:
    return _passes(x, values, ending.settings(x), ending=ending.kind)[0]


_gate = Tuned(
    "gate",
    lambda x, values, ending: multiply(ending(x), values),
    Form("cpu", _in_cpp, _suits_cpp, "gate", widens=True, halves=True, whole=True),
)
