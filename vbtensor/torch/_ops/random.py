"""Random tensors. They have PyTorch's distributions, and not its numbers for a seed."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Self, Unpack

import jax
import numpy as np

import vbtensor as vb

from ...core.context import Mode, context
from ...core.dispatch import apply
from ...core.dtypes import FLOATS, DType
from ...ops import random as draws
from ...ops.arguments import refuse
from .._core import devices
from .._core.calls import Operand, converted, lifted, like, number, overwrite, public, sizes_of, spread
from .._core.host import from_host
from .._core.making import Options, beside, dtype_in, finish, finish_like
from .._core.state import State, run_python_each_time, wrap
from .creation import Sizes

if TYPE_CHECKING:
    from .._tensor import Tensor

__all__ = [
    "Generator", "bernoulli", "default_generator", "get_rng_state", "initial_seed", "manual_seed",
    "multinomial", "normal", "poisson", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm", "seed", "set_rng_state",
]  # fmt: skip


class Generator:
    """A stream of random numbers of its own."""

    def __init__(self, device: devices.DeviceLike = "cpu") -> None:
        self.device, self._seed = devices.device(device or "cpu"), 67280421310721
        self._key: Any = draws._Key._new(draws._key_data(self._seed))

    def manual_seed(self, seed: int) -> Self:
        self._seed = int(seed)
        if self._key is None:
            vb.manual_seed(self._seed)
        else:
            self._key._write(draws._key_data(self._seed))
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(63))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        with _drawing_from(self):
            return wrap(from_host(vb.get_rng_state().view(np.uint8)))

    def set_state(self, new_state: Tensor) -> Self:
        """PyTorch's own state, from a checkpoint, serves as a seed."""
        state = np.array(new_state._native().numpy())
        with _drawing_from(self):
            vb.set_rng_state(
                state.view(np.uint32) if state.size == 8 else np.random.SeedSequence(state).generate_state(2)
            )
        return self


default_generator = Generator()
default_generator._key = None
manual_seed, seed = default_generator.manual_seed, default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


def _drawing_from(generator: Generator | None) -> AbstractContextManager[None]:
    return nullcontext() if generator is None or generator._key is None else Mode(key=generator._key)


def _on_host(generator: Generator | None) -> np.random.Generator:
    """NumPy's generator, seeded from this one, which moves on."""
    run_python_each_time("it draws random numbers on the host")
    key = draws._generator() if generator is None or generator._key is None else generator._key
    made = np.random.default_rng(key._host("Drawing a random number"))
    key._write(made.integers(2**32, size=2, dtype=np.uint32))
    return made


def _floats(draw: Callable[..., vb.Tensor]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def make(
        *sizes: Sizes,
        size: Sequence[int] | None = None,
        generator: Generator | None = None,
        **options: Unpack[Options],
    ) -> Tensor:
        with _drawing_from(generator):
            return finish(draw(sizes_of(sizes) if size is None else size, dtype=dtype_in(options)), options)

    def make_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
        options = beside(input, options)
        with _drawing_from(generator):
            return finish_like(input, draw(input._t.shape, dtype=dtype_in(options)), options)

    make.__name__, make_like.__name__ = draw.__name__, f"{draw.__name__}_like"
    return public(make), public(make_like)


rand, rand_like = _floats(vb.rand)
randn, randn_like = _floats(vb.randn)


def _integers(
    low: Any, high: Any, shape: Sequence[int], dtype: DType, generator: Generator | None
) -> vb.Tensor:
    """Plain code mostly indexes its data with them, so there they are drawn on the host."""
    low, high = int(low), int(high)
    if context.capture is None:
        return from_host(np.asarray(_on_host(generator).integers(low, high, shape)).astype(dtype))
    with _drawing_from(generator):
        return converted(vb.randint(low, high, tuple(shape)), dtype)


@public
def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    return finish(_integers(low, high, sizes_of([size]), dtype_in(options, vb.int64), generator), options)


@public
def randint_like(
    input: Tensor,
    low: Any = 0,
    high: Any = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    (low, high), options = (0, low) if high is None else (low, high), beside(input, options)
    return finish_like(input, _integers(low, high, input._t.shape, dtype_in(options), generator), options)


@public
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    with _drawing_from(generator):
        order = vb.randperm(n) if context.capture else from_host(_on_host(None).permutation(int(n)))
    return finish(converted(order, dtype_in(options, vb.int64)), options)


@public
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    with _drawing_from(generator):
        return lifted(vb.multinomial, input, num_samples, replacement)  # type: ignore[no-any-return]


def _uniform_for(x: State, generator: Generator | None) -> vb.Tensor:
    with _drawing_from(generator):
        return vb.rand(x._t.shape, dtype=vb.float64 if x._t.dtype == vb.float64 else vb.float32)


@public
def bernoulli(input: Tensor, p: Operand | None = None, *, generator: Generator | None = None) -> Tensor:
    given = input if p is None else p
    chances: Any = spread(given, input._order) if isinstance(given, State) else given
    refuse(
        (chances < 0) | (chances > 1) | (chances != chances),
        "bernoulli: p must be from 0 to 1.",
        RuntimeError,
    )
    hits = converted(_uniform_for(input, generator) < chances, input._t.dtype)
    return like(input, hits + 0 * chances if p is None and input.requires_grad else hits)


@public
def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    size: Any = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    tensors = [x for x in (mean, std) if isinstance(x, State)]
    if tensors:
        size, options = vb.broadcast_shapes(*(x.shape for x in tensors)), beside(tensors[0], options)
    refuse(
        (std._native() if isinstance(std, State) else std) < 0,
        "normal: std must not be negative.",
        RuntimeError,
    )
    # A draw has a gradient of 0 for both.
    mean, std = (x.detach() + 0 * x if getattr(x, "requires_grad", False) else x for x in (mean, std))
    return mean + std * randn(size, generator=generator, **options)  # type: ignore[no-any-return]


def _poisson(key: jax.Array, rate: jax.Array) -> jax.Array:
    return jax.random.poisson(draws._typed(key), rate).astype(rate.dtype)


@public
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    with _drawing_from(generator):
        return like(input, apply(_poisson, draws.next_key(), input._held()))


def _fill(x: Tensor, values: vb.Tensor) -> Tensor:
    return overwrite(x, wrap(converted(values, x._t.dtype), x._order))


def _sampled(x: Tensor, kind: str, shift: Any, scale: Any, generator: Generator | None) -> Tensor:
    if not scale >= 0:
        raise RuntimeError(f"{kind}_: the spread must not be negative, got {scale}.")
    with _drawing_from(generator):
        if x._t.dtype in FLOATS:
            return _fill(x, draws.sample(kind, x._t.shape, x._t.dtype, float(shift), float(scale)))
        return _fill(
            x, (vb.rand if kind == "uniform" else vb.randn)(x._t.shape, dtype=x._t.dtype) * scale + shift
        )


def _uniform_(
    input: Tensor, start: float = 0, to: float = 1, *, generator: Generator | None = None
) -> Tensor:
    return _sampled(input, "uniform", number(start), number(to) - number(start), generator)


def _normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    return _sampled(input, "normal", number(mean), number(std), generator)


def _log_normal_(
    input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    return _normal_(input, mean, std, generator=generator).exp_()


def _bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    return overwrite(input, bernoulli(input, p, generator=generator))


def _random_(
    input: Tensor, start: int | None = None, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    dtype = input._t.dtype
    if to is None:
        most = (
            1 if dtype.kind == "b" else vb.iinfo(dtype).max if dtype.kind in "iu" else 2 / vb.finfo(dtype).eps
        )
        start, to = 0, int(most) + 1 if start is None else start
    return _fill(input, _integers(start or 0, to, input._t.shape, dtype, generator))


def _exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    return _fill(input, -vb.log(vb.clip(_uniform_for(input, generator), 2.0**-64)) / lambd)


def _geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    return _fill(input, vb.floor(vb.log1p(-_uniform_for(input, generator)) / math.log1p(-p)) + 1)


def _cauchy_(
    input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    return _fill(input, median + sigma * vb.tan(math.pi * (_uniform_for(input, generator) - 0.5)))
