"""JAX primitives that have a plain form for every platform and a tuned one for the CPU.

A primitive keeps an op whole until XLA is handed the program. So its derivative is the rule given here and
never the derivative of a tuned loop, and forward mode and `vmap` still work, which `custom_vjp` would forbid.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Form = Callable[..., Any]


def define(
    name: str,
    plain: Form,
    cpu: Form,
    multiple_results: bool = False,
    native: Form | None = None,
    cuda: Form | None = None,
) -> Primitive:
    """A primitive that runs `cpu` on one CPU device and `plain` everywhere else.

    Each form takes arrays by position and hashable options by keyword. `native` is tried before `cpu`, and
    gives None where it does not apply. `cuda` calls one of NVIDIA's libraries.
    """
    primitive = Primitive(name)
    primitive.multiple_results = multiple_results

    @partial(jax.jit, static_argnums=0)
    def run(options: tuple[tuple[str, Any], ...], *arrays: jax.Array) -> Any:
        return primitive.bind(*arrays, **dict(options))

    def evaluate(*arrays: jax.Array, **options: Any) -> Any:
        with jax.disable_jit(False):  # or `run` would call this function again
            return run(tuple(options.items()), *arrays)

    def describe(*avals: Any, **options: Any) -> Any:
        results = jax.make_jaxpr(partial(plain, **options))(*avals).out_avals
        return results if multiple_results else results[0]

    def batch(arrays: Sequence[jax.Array], axes: Sequence[int | None], **options: Any) -> Any:
        results = jax.vmap(partial(plain, **options), tuple(axes))(*arrays)
        return results, [0] * len(results) if multiple_results else 0

    def lower_for_cpu(context: Any, *operands: Any, **options: Any) -> Any:
        # The tuned forms loop over the batch, which would make every device gather all of a sharded one.
        # They also do arithmetic on sizes, which `jax.export` may have left symbolic.
        alone = getattr(context.module_context.axis_context, "num_devices", 1) == 1
        sizes = [size for aval in (*context.avals_in, *context.avals_out) for size in aval.shape]
        in_xla = cpu if alone and all(isinstance(size, int) and size > 0 for size in sizes) else plain
        # An exported program must run where vbtensor's libraries are not loaded.
        here = alone and not context.module_context.lowering_parameters.for_export

        def form(*arrays: jax.Array, **options: Any) -> Any:
            results = native(*arrays, **options) if native and here else None
            return in_xla(*arrays, **options) if results is None else results

        return mlir.lower_fun(form, multiple_results)(context, *operands, **options)

    def lower_for_cuda(context: Any, *operands: Any, **options: Any) -> Any:
        exported = context.module_context.lowering_parameters.for_export
        return mlir.lower_fun(plain if exported or not cuda else cuda, multiple_results)(
            context, *operands, **options
        )

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(describe)
    batching.primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, mlir.lower_fun(plain, multiple_results))
    mlir.register_lowering(primitive, lower_for_cpu, platform="cpu")
    if cuda:
        mlir.register_lowering(primitive, lower_for_cuda, platform="cuda")
    return primitive


def partitioned(*arrays: Any) -> bool:
    """Whether any is typed by a mesh, as under `jax.shard_map` or with explicit sharding.

    JAX must then see the plain form: it alone sums the gradient of an operand that the devices share.
    """
    meshes = (jax.typeof(array).sharding.mesh for array in arrays if isinstance(array, jax.Array))
    return any(mesh.manual_axes or mesh.explicit_axes for mesh in meshes)


def define_adjoints(primitive: Primitive, first: Form, second: Form | None = None) -> None:
    """Make a two-operand primitive, linear in each operand that is given an adjoint, differentiable.

    An adjoint is called as `adjoint(cotangent, other_operand, own_shape, **options)`.
    """

    def transpose(cotangent: Any, a: Any, b: Any, **options: Any) -> tuple[Any, Any]:
        if isinstance(cotangent, ad.Zero):
            return None, None
        if ad.is_undefined_primal(a):
            return first(cotangent, b, a.aval.shape, **options), None
        assert second is not None
        return None, second(cotangent, a, b.aval.shape, **options)

    ad.defjvp(
        primitive,
        lambda tangent, a, b, **options: primitive.bind(tangent, b, **options),
        second and (lambda tangent, a, b, **options: primitive.bind(a, tangent, **options)),
    )
    ad.primitive_transposes[primitive] = transpose
