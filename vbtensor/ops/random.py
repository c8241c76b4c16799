"""Random tensors. The generator's key is a tensor like any other, so `vb.jit` carries it as state."""

from __future__ import annotations

import contextlib
import math
import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core import deferred
from ..core.context import Mode, context
from ..core.devices import DeviceLike
from ..core.dispatch import TensorLike, apply
from ..core.dtypes import FLOATS, INEXACT, INTEGERS, DTypeLike, as_dtype, float32, int64
from ..core.faults import Range
from ..core.tracing import is_traced, uncommitted
from ..core.variable import Variable
from ..kernels.dropout import dropout as dropout_kernel, normal, uniform
from ..kernels.elementwise import divide
from .arguments import Shape, as_array, as_float, as_int, as_shape, checked_indices, dtype_or
from .creation import finish, like, tensor
from .placement import astype, clone, snapshot

if TYPE_CHECKING:
    from ..tensors import Tensor


class _Key(Variable):
    """Two uint32: the state of a Threefry generator."""

    __slots__ = ()
    _portable = True

    def __reduce__(self) -> tuple[Any, ...]:
        return _Key._new, (np.array(self._host("Copying a generator")),)


def _key_data(seed: int) -> np.ndarray[Any, Any]:
    return np.array(divmod(as_int("manual_seed", "the seed", seed) % 2**64, 2**32), np.uint32)


_global_key = _Key._new(_key_data(secrets.randbits(64)))


def _generator() -> Variable:
    return _global_key if context.key is None else context.key


def manual_seed(seed: int) -> None:
    """Restart the random numbers. Without a seed, each run of a program gets its own."""
    _generator()._write(_key_data(seed))
    deferred.set_counts()


def get_rng_state() -> np.ndarray[Any, Any]:
    """The generator's state, two uint32, for `set_rng_state`."""
    return np.array(_generator()._host("get_rng_state"))


def set_rng_state(state: TensorLike) -> None:
    """Go back to a state from `get_rng_state`."""
    array = np.array(state)
    if array.shape != (2,) or array.dtype != np.uint32:
        raise ValueError(f"set_rng_state: a state is two uint32, got {array.dtype} {array.shape}.")
    _generator()._write(array)


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    """Take back the draws of a block, without reading the state from the device."""
    generator = _generator()
    before = generator._read()
    try:
        yield
    finally:
        generator._write(before)


def rng(key: jax.Array | int) -> Mode:
    """Draw from a JAX key, or from a seed, in a `with` block. Inside a JAX transform this is the only way."""
    if isinstance(key, int | np.integer):
        return Mode(key=_Key._new(_key_data(key)))
    data = jax.random.key_data(key)
    if data.shape != (2,):
        raise ValueError(
            f"rng: expected one key from jax.random.key(seed), got key data of shape {data.shape}."
        )
    return Mode(key=_Key._new(data))


def _typed(key: jax.Array) -> jax.Array:
    typed: jax.Array = jax.random.wrap_key_data(key, impl="threefry2x32")
    return typed


def _split(key: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jax.random.key_data(jax.random.split(_typed(key))))


def next_key() -> Tensor:
    """A fresh key, as two uint32, for a kernel that draws random numbers."""
    generator = _generator()
    # A compiled step may have tied it to a device, and the next user may be elsewhere.
    state, fresh = apply(_split, uncommitted(generator._writable()._share()))
    generator._write(state._share())
    return fresh  # type: ignore[no-any-return]


def _draw(key: jax.Array, *, sampler: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    # Drawn flat: XLA takes far longer to compile Threefry for an array with many axes.
    if sampler is jax.random.uniform and np.dtype(dtype).kind == "c":
        return jax.lax.complex(*_draw(key, sampler=sampler, shape=(2, *shape), dtype=jnp.finfo(dtype).dtype))  # type: ignore[no-untyped-call]
    if sampler is jax.random.uniform and dtype == float32:
        return uniform(key, math.prod(shape)).reshape(shape)
    if sampler is jax.random.normal and jnp.promote_types(dtype, float32) == float32:
        # Drawn in half precision, the tails would be cut off.
        return normal(key, math.prod(shape)).astype(dtype).reshape(shape)
    flat: jax.Array = sampler(_typed(key), (math.prod(shape),), dtype)
    return flat.reshape(shape)


def _floats(name: str, sampler: Any, shape: Any, dtype: Any, device: DeviceLike, grad: bool) -> Tensor:
    sizes, dtype = as_shape(name, shape), dtype_or(float32, dtype)
    if dtype not in INEXACT:
        raise TypeError(f"{name}: dtype must be a float, got {dtype}. For integers, use vb.randint.")
    return finish(apply(_draw, next_key(), sampler=sampler, shape=sizes, dtype=dtype), device, grad)


def rand(
    *shape: Shape, dtype: DTypeLike | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """Uniform samples from [0, 1)."""
    return _floats("rand", jax.random.uniform, shape, dtype, device, requires_grad)


def randn(
    *shape: Shape, dtype: DTypeLike | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """Samples from the standard normal distribution."""
    return _floats("randn", jax.random.normal, shape, dtype, device, requires_grad)


def rand_like(
    x: TensorLike, dtype: DTypeLike | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`rand` with the shape, dtype and device of x."""
    shape, dtype, device = like(x, dtype, device)
    return rand(shape, dtype=dtype, device=device, requires_grad=requires_grad)


def randn_like(
    x: TensorLike, dtype: DTypeLike | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`randn` with the shape, dtype and device of x."""
    shape, dtype, device = like(x, dtype, device)
    return randn(shape, dtype=dtype, device=device, requires_grad=requires_grad)


def _randint(key: jax.Array, low: Any, last: Any, *, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """`low` plus 0 to `last`, in unsigned arithmetic that wraps round to the signed answer."""
    bits = _draw(key, sampler=jax.random.bits, shape=shape, dtype=last.dtype)
    drawn: jax.Array = low + jnp.where(bits <= last, bits, bits % (last + 1))
    return drawn.astype(f"int{8 * drawn.dtype.itemsize}").astype(dtype)


def randint(
    low: int,
    high: Shape | None = None,
    size: Shape | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Uniform int64 from [low, high): `randint(low, high, size)` or `randint(high, size)`."""
    bounds: Any = (low, high)
    if high is None or (size is None and isinstance(high, tuple | list)):
        bounds, size = (0, low), high if size is None else size
    if size is None:
        raise TypeError("randint: give a size, as in vb.randint(0, 10, (3,)), or () for one number.")
    first, stop = (as_int("randint", "a bound", bound) for bound in bounds)
    dtype, sizes = dtype_or(int64, dtype), as_shape("randint", [size])
    if dtype not in INTEGERS or not np.iinfo(dtype).min <= first < stop <= np.iinfo(dtype).max + 1:
        raise ValueError(
            f"randint: [{first}, {stop}) must be a non-empty range of integers that fit {dtype}."
        )
    # A remainder of 32 random bits, as in `jax.random.randint`, would favour the low end of a wide range.
    bits = 32 if stop - first <= 2**12 and first >= -(2**31) and stop <= 2**31 else 64
    operands = (np.array(n % 2**bits, f"uint{bits}") for n in (first, stop - first - 1))
    return finish(apply(_randint, next_key(), *operands, shape=sizes, dtype=dtype), device, False)


def _randperm(key: jax.Array, *, n: int) -> jax.Array:
    return jax.random.permutation(_typed(key), n).astype(jnp.int32)


def randperm(n: int, device: DeviceLike = None) -> Tensor:
    """The int64 numbers 0 to n - 1 in a random order."""
    n = as_int("randperm", "n", n, 0)
    return finish(astype(apply(_randperm, next_key(), n=n), int64), device, False)


def _fewest_choices(weights: jax.Array) -> jax.Array:
    usable = (weights >= 0) & jnp.isfinite(weights)
    counts = jnp.where(usable.all(-1), (weights > 0).sum(-1), 0)
    return counts.min(initial=2**31 - 2).astype(jnp.int32)


def _multinomial(key: jax.Array, weights: jax.Array, *, count: int, replacement: bool) -> jax.Array:
    weights = weights.astype(jnp.promote_types(weights.dtype, jnp.float32))
    if replacement and count > 1:  # by the distribution function, which needs no (count, choices) array
        totals = jnp.cumsum(divide(weights, weights.max(-1, keepdims=True)), -1)
        # XLA adds in a tree, so rounding could give a weight of 0 a step of its own.
        totals = jax.lax.cummax(jnp.where(weights > 0, totals, 0), weights.ndim - 1)
        draws = 1 - jax.random.uniform(_typed(key), (*weights.shape[:-1], count), weights.dtype)
        search = jnp.vectorize(jnp.searchsorted, signature="(n),(k)->(k)")
        return search(totals, draws * totals[..., -1:]).astype(jnp.int32)  # type: ignore[no-any-return]
    scores = jnp.log(weights) + jax.random.gumbel(_typed(key), weights.shape, weights.dtype)
    return jax.lax.top_k(scores, count)[1].astype(jnp.int32)


def multinomial(weights: TensorLike, num_samples: int, replacement: bool = False) -> Tensor:
    """int64 indices into the last axis, drawn in proportion to `weights`: (..., num_samples)."""
    array, count = as_array(weights), as_int("multinomial", "num_samples", num_samples, 1)
    needed = 1 if replacement else count
    if not array.ndim or array.shape[-1] < needed:
        raise ValueError(f"multinomial: cannot draw {count} samples from weights of shape {array.shape}.")
    array = snapshot(array) if isinstance(array, Variable) else array
    message = (
        f"multinomial: a row has {{}} usable weights and needs {needed}. Weights must be finite and not "
        "negative: pass probabilities, not logits."
    )
    valid = Range(needed, 2**31 - 1, message, error=ValueError)
    checked_indices("multinomial", "counts", apply(_fewest_choices, array), valid)
    return astype(apply(_multinomial, next_key(), array, count=count, replacement=replacement), int64)


def _log_gamma(key: jax.Array, concentration: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.loggamma(_typed(key), concentration, shape, concentration.dtype)


def log_gamma(concentration: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Logarithms of draws from Gamma(concentration, 1), which may be too small to hold.

    They have a gradient.
    """
    return apply(_log_gamma, next_key(), concentration, shape=shape)


def _outside_unit(p: Any) -> jax.Array:
    return (~((p >= 0) & (p <= 1))).astype(jnp.int32)  # type: ignore[no-any-return]


def check_dropout(p: Any) -> None:
    if isinstance(p, Variable):
        valid = Range(0, 1, "dropout: p must be from 0 to 1.", error=ValueError)
        checked_indices("dropout", "flags", apply(_outside_unit, p), valid)
    elif not 0 <= as_float("dropout", "p", p) <= 1:
        raise ValueError(f"dropout: p must be from 0 to 1, got {p}.")


def dropout(x: TensorLike, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each value with probability p and scale the rest by 1 / (1 - p); x itself if not training."""
    array = as_array(x)
    check_dropout(p)
    if not training:
        return array if isinstance(array, Variable._plain) else clone(array)
    if array.dtype not in FLOATS:
        raise TypeError(f"dropout: x must be a float tensor, got {array.dtype}. Call .float() first.")
    return apply(dropout_kernel, array, next_key(), p)  # type: ignore[no-any-return]


def sample(distribution: str, shape: Shape, dtype: DTypeLike, shift: float, scale: float) -> Tensor:
    """`shift + scale * x` for "uniform" or "normal" x, for initialisers.

    Eagerly NumPy draws them, seeded from the key: XLA would compile a generator for every weight's shape,
    which takes seconds for a large model. So a traced call gives other numbers, of the same distribution.
    """
    if as_dtype(dtype) not in FLOATS:
        raise TypeError(f"{distribution}_: only a float tensor can be filled, and this is {as_dtype(dtype)}.")
    key, sizes = next_key(), as_shape(distribution, [shape])
    if is_traced(key._read()):
        sampler = jax.random.uniform if distribution == "uniform" else jax.random.normal
        return apply(_draw, key, sampler=sampler, shape=sizes, dtype=as_dtype(dtype)) * scale + shift  # type: ignore[no-any-return]
    generator = np.random.default_rng(key.numpy())
    draw = generator.random if distribution == "uniform" else generator.standard_normal
    return tensor(draw(sizes, np.float64 if dtype == np.float64 else np.float32) * scale + shift, dtype)
