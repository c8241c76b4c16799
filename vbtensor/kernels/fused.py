"""Ops whose forward and backward pass are one native kernel each, without losing any other derivative.

`custom_vjp` would forbid forward mode, and a native kernel has no derivative of its own. So the op is three
primitives: itself, its tangent and that tangent's transpose. The first and the last have a native form.
Everything else, such as `jvp`, `vmap` or a second derivative, is derived from the plain form.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad

from .primitive import Form, define


def define_fused(
    name: str, plain: Form, forward: Form, backward: Form, inputs: int, outputs: int = 1, form: str = "native"
) -> Form:
    """A function from `inputs` float arrays, and options, to a list of `outputs` arrays.

    `plain` and `forward` give a list of the outputs, then of any arrays kept for the backward pass.
    `backward(*inputs, *kept, *cotangents)` gives a list of each input's gradient. `form` says
    what the two are to `define`: "native" or "cuda".
    """

    def visible(*arrays: jax.Array, **options: Any) -> Any:
        return plain(*arrays, **options)[:outputs]

    def plain_tangent(*arrays: jax.Array, **options: Any) -> Any:
        return jax.jvp(partial(visible, **options), arrays[:inputs], arrays[-inputs:])[1]

    def plain_backward(*arrays: jax.Array, **options: Any) -> Any:
        return list(jax.vjp(partial(visible, **options), *arrays[:inputs])[1](list(arrays[-outputs:])))

    op = define(name, plain, plain, True, **{form: forward})
    tangent = _differentiable(f"{name}_tangent", plain_tangent)
    gradient = _differentiable(f"{name}_backward", plain_backward, **{form: backward})

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> Any:
        results = op.bind(*primals, **options)
        kept = results[outputs:]
        moved = tangent.bind(*primals, *kept, *map(ad.instantiate_zeros, tangents), **options)
        return results, [*moved, *(ad.Zero(jax.typeof(array).to_tangent_aval()) for array in kept)]

    def transpose(cotangents: Sequence[Any], *arrays: Any, **options: Any) -> list[Any]:
        known, linear = arrays[:-inputs], arrays[-inputs:]
        grads = gradient.bind(*known, *map(ad.instantiate_zeros, cotangents), **options)
        wanted = [grad if ad.is_undefined_primal(x) else None for grad, x in zip(grads, linear, strict=True)]
        return [None] * len(known) + wanted

    ad.primitive_jvps[op] = jvp
    ad.primitive_transposes[tangent] = transpose
    return lambda *arrays, **options: op.bind(*arrays, **options)[:outputs]


def _differentiable(name: str, plain: Form, **tuned: Form) -> Primitive:
    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> Any:
        return jax.jvp(partial(plain, **options), tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))

    primitive = define(name, plain, plain, True, **tuned)
    ad.primitive_jvps[primitive] = jvp
    return primitive
