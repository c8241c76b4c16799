"""Making one differentiable form of a forward and a backward kernel from C++ or cuDNN.

Such a kernel has no derivative of its own, and `custom_vjp` would forbid forward mode. So the form is three
tuned kernels: itself, its tangent and that tangent's transpose. The first and the last are foreign. All else,
such as `jvp`, `vmap` or a second derivative, is derived from the plain form.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.interpreters import ad

from .tuned import Form, Function, Tuned, derived, no_tangent


def two_passes(
    name: str,
    plain: Function,
    forward: Form,
    backward: Function,
    inputs: int,
    outputs: int = 1,
    fixed: int = 0,
) -> Function:
    """A function from `inputs` float arrays, `fixed` others and options, to a list of `outputs` arrays.

    `plain` and `forward` give a list of the outputs, then of any arrays kept for the backward pass. An option
    `keeps=False` turns true when that pass will need them.
    `backward(*inputs, *fixed, *kept, *cotangents)` gives a list of each input's gradient. If one of the fixed
    arrays needs a gradient too, the plain form runs.
    """

    def visible(arrays: Sequence[jax.Array], options: dict[str, Any]) -> Function:
        return lambda *moving: plain(*moving, *arrays[inputs : inputs + fixed], **options)[:outputs]

    def plain_tangent(*arrays: jax.Array, **options: Any) -> Any:
        return jax.jvp(visible(arrays, options), arrays[:inputs], arrays[-inputs:])[1]

    def plain_backward(*arrays: jax.Array, **options: Any) -> Any:
        return list(jax.vjp(visible(arrays, options), *arrays[:inputs])[1](list(arrays[-outputs:])))

    op = Tuned(name, plain, forward, multiple_results=True)
    tangent = Tuned(f"{name}_tangent", plain_tangent, multiple_results=True)
    gradient = Tuned(
        f"{name}_backward", plain_backward, forward._replace(run=backward), multiple_results=True
    )
    tangent.outline = lambda *arrays, **options: op(*arrays[: inputs + fixed], **options)[:outputs]
    gradient.outline = lambda *arrays, **_: list(arrays[:inputs])

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> Any:
        if any(type(each) is not ad.Zero for each in tangents[inputs:]):
            return derived(plain, primals, tangents, **options)
        count = None if options.get("keeps", True) else outputs
        options |= {"keeps": True} if count else {}
        results = op(*primals, **options)
        kept = results[outputs:]
        moved = tangent(*primals, *kept, *map(ad.instantiate_zeros, tangents[:inputs]), **options)
        return results[:count], [*moved, *map(no_tangent, kept)][:count]

    def transpose(cotangents: Sequence[Any], *arrays: Any, **options: Any) -> dict[int, Any]:
        known = arrays[:-inputs]
        return dict(
            enumerate(gradient(*known, *map(ad.instantiate_zeros, cotangents), **options), len(known))
        )

    op.rule(jvp)
    tangent.rule(partial(derived, plain_tangent), transpose)
    gradient.rule(partial(derived, plain_backward))
    return lambda *arrays, **options: op(*arrays, **options)[:outputs]
