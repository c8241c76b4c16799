"""`Tuned`: the one way to give a kernel quicker forms. Its table says which of them runs when."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..core.context import context
from ..core.dtypes import bfloat16
from . import native
from .precision import at_least_float32

Function = Callable[..., Any]
PLAIN_FORM = "fell_back"  # the scope by which `vb.profile` knows that no form suited


def always(*arrays: Any, **options: Any) -> bool:
    return True


def fallen_back(plain: Function) -> Function:
    def marked(*operands: Any, **options: Any) -> Any:
        with jax.named_scope(PLAIN_FORM):
            return plain(*operands, **options)

    return marked


class Form(NamedTuple):
    """A row of a table. `run` and `when` take what the plain form does, and `when` looks only at types."""

    platform: Literal["cpu", "cuda"]
    run: Function
    when: Callable[..., bool] = always
    source: str | None = None  # the file in `native/` that it calls, without ".cc"
    takes_empty: bool = False
    widens: bool = False  # the C++ takes half precision too, as float32
    halves: bool = False  # and is given its operands as they are, if the first is bfloat16
    reads_half: int | None = None  # the place of an operand that it takes as bfloat16, with no copy
    whole: bool = False  # it is made of kernels with rules, which fall back by themselves where they must


class Tuned:
    """A kernel that runs the first of `forms` that fits, or else `plain`, which is also their oracle.

    A form is offered only operands whose sizes are known, and as a rule not 0. JAX differentiates the form
    that is chosen, unless the kernel is given a rule (`linear`, `constant`, `rule`). It then stays whole
    until XLA is handed the program, and keeps forward mode and `vmap`, which `custom_vjp` would forbid.
    """

    def __init__(self, name: str, plain: Function, *forms: Form, multiple_results: bool = False) -> None:
        self.plain, self.forms = plain, forms
        self.outline = plain  # gives results of the right types. Another may be quicker to trace
        self._fall_back = fallen_back(plain) if forms else plain
        self._primitive = Primitive(name)
        self._primitive.multiple_results = multiple_results

    def __call__(self, *operands: Any, **options: Any) -> Any:
        """Operands are arrays or pytrees of them, and options are hashable."""
        arrays, tree = jax.tree.flatten(operands)
        if context.plain_forms or _partitioned(arrays):
            return self.plain(*operands, **options)
        if self._primitive in ad.primitive_jvps:
            return self._primitive.bind(*arrays, tree=tree, **options)
        chosen = {platform: self._choose(platform, operands, options) for platform in ("cpu", "cuda")}
        if (form := chosen["cpu"]) and form.whole and not chosen["cuda"]:
            return form.run(*operands, **options)
        branches = {platform: partial(form.run, **options) for platform, form in chosen.items() if form}
        if not branches:
            return self._fall_back(*operands, **options)
        return lax.platform_dependent(*operands, **branches, default=partial(self.plain, **options))

    def _choose(
        self,
        platform: str,
        operands: Sequence[Any],
        options: dict[str, Any],
        results: Sequence[Any] = (),
        portable: bool = False,
    ) -> Form | None:
        arrays = jax.tree.leaves(operands)
        sizes = [size for array in (*arrays, *results) for size in np.shape(array)]
        if not all(isinstance(size, int) for size in sizes):  # `jax.export` may have left them symbolic
            return None
        for form in self.forms:
            foreign = form.source is not None or form.platform == "cuda"
            if (
                form.platform == platform
                and not (portable and foreign)
                and (form.takes_empty or 0 not in sizes)
                and form.when(*operands, **options)
                and (form.source is None or native.has(form.source, arrays, form.widens, form.halves))
            ):
                return form
        return None

    def linear(self, *adjoints: Function) -> None:
        """It is linear in each of its first operands. Their `adjoints` take the cotangent and the others."""

        def transpose(cotangent: Any, *operands: Any, **options: Any) -> dict[int, Any]:
            (i,) = (i for i in range(len(adjoints)) if ad.is_undefined_primal(operands[i]))
            return {i: adjoints[i](cotangent, *operands[:i], *operands[i + 1 :], **options)}

        def term(i: int, tangent: Any, *operands: Any, **options: Any) -> Any:
            return self(*operands[:i], tangent, *operands[i + 1 :], **options)

        self.terms(*(partial(term, i) for i in range(len(adjoints))), transpose=transpose)

    def terms(self, *terms: Function | None, transpose: Function) -> None:
        """Its tangent is the sum of `term(tangent, *operands)`, one for each of its first operands."""

        def jvp(operands: Sequence[Any], tangents: Sequence[Any], **options: Any) -> Any:
            result, moving = self(*operands, **options), zip(terms, tangents, strict=False)
            parts = [f(t, *operands, **options) for f, t in moving if f and type(t) is not ad.Zero]
            return result, sum(parts[1:], parts[0]) if parts else no_tangent(result)

        self.rule(jvp, transpose)

    def constant(self) -> None:
        """No gradient passes through it."""

        def jvp(operands: Sequence[Any], _: Sequence[Any], **options: Any) -> Any:
            result = self(*operands, **options)
            return result, jax.tree.map(no_tangent, result)

        self.rule(jvp)

    def rule(self, jvp: Function, transpose: Function | None = None) -> None:
        """`jvp(operands, tangents)` gives the result and its tangent. A tangent may be `ad.Zero`.

        Where it is linear, `transpose(cotangent, *operands)` gives cotangents by the operands' places.
        """
        primitive = self._primitive

        def on_arrays(function: Function, *arrays: Any, tree: Any, **options: Any) -> Any:
            return function(*tree.unflatten(arrays), **options)

        plain = partial(on_arrays, self.plain)

        @partial(jax.jit, static_argnums=0)
        def run(options: tuple[tuple[str, Any], ...], *arrays: jax.Array) -> Any:
            return primitive.bind(*arrays, **dict(options))

        def evaluate(*arrays: jax.Array, **options: Any) -> Any:
            with jax.disable_jit(False):  # or `run` would call this function again
                return run(tuple(options.items()), *arrays)

        def describe(*avals: Any, **options: Any) -> Any:
            results = jax.make_jaxpr(partial(on_arrays, self.outline, **options))(*avals).out_avals
            return results if primitive.multiple_results else results[0]

        def batch(arrays: Sequence[jax.Array], axes: Sequence[int | None], /, **options: Any) -> Any:
            results = jax.vmap(partial(plain, **options), tuple(axes))(*arrays)
            return results, [0] * len(results) if primitive.multiple_results else 0

        def transposed(cotangent: Any, *arrays: Any, **options: Any) -> list[Any]:
            assert transpose is not None
            found = (
                {}
                if type(cotangent) is ad.Zero
                else on_arrays(partial(transpose, cotangent), *arrays, **options)
            )
            return [found.get(i) if ad.is_undefined_primal(x) else None for i, x in enumerate(arrays)]

        def lower(platform: str | None, lowered: Any, *values: Any, **options: Any) -> Any:
            # A CPU's forms loop over the batch, which would make every device gather all of a sharded one.
            shared = platform == "cpu" and getattr(lowered.module_context.axis_context, "num_devices", 1) > 1
            # An exported program must run where no other library is loaded.
            exported = lowered.module_context.lowering_parameters.for_export

            def chosen(*operands: Any, **options: Any) -> Any:
                form = None
                if platform and not shared:
                    form = self._choose(platform, operands, options, lowered.avals_out, exported)
                if form and form.widens:
                    return _in_float32(form, operands, options, lowered.avals_out)
                return (form.run if form else self._fall_back if platform else self.plain)(
                    *operands, **options
                )

            lowering = mlir.lower_fun(partial(on_arrays, chosen), primitive.multiple_results)
            return lowering(lowered, *values, **options)

        primitive.def_impl(evaluate)
        primitive.def_abstract_eval(describe)
        batching.primitive_batchers[primitive] = batch
        ad.primitive_jvps[primitive] = lambda arrays, tangents, tree, **options: jvp(
            tree.unflatten(arrays), tree.unflatten(tangents), **options
        )
        if transpose is not None:
            ad.primitive_transposes[primitive] = transposed
        for platform in {None, *(form.platform for form in self.forms)}:
            mlir.register_lowering(primitive, partial(lower, platform), platform=platform)


def _in_float32(form: Form, operands: Sequence[Any], options: dict[str, Any], types: Sequence[Any]) -> Any:
    """Half precision that the C++ does not read is widened, and the results are rounded."""
    as_given = form.halves and operands[0].dtype == bfloat16
    widened = [
        x if as_given or (i == form.reads_half and x.dtype == bfloat16) else jax.tree.map(at_least_float32, x)
        for i, x in enumerate(operands)
    ]
    results, tree = jax.tree.flatten(form.run(*widened, **options))
    return jax.tree.unflatten(tree, [y.astype(each.dtype) for y, each in zip(results, types, strict=True)])


def derived(function: Function, primals: Sequence[Any], tangents: Sequence[Any], **options: Any) -> Any:
    """The rule that JAX derives from `function`. What has no tangent stays out of it."""
    (arrays, tree), leaves = jax.tree.flatten(primals), jax.tree.leaves(tangents, is_leaf=_is_zero)
    moving = {i: tangent for i, tangent in enumerate(leaves) if not _is_zero(tangent)}

    def of(moved: dict[int, Any]) -> Any:
        return function(
            *jax.tree.unflatten(tree, [moved.get(*each) for each in enumerate(arrays)]), **options
        )

    return jax.jvp(of, ({i: arrays[i] for i in moving},), (moving,))


def _is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero


def no_tangent(array: Any) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _partitioned(arrays: Sequence[Any]) -> bool:
    """Whether any is typed by a mesh, as under `jax.shard_map` or with explicit sharding.

    JAX must then see the plain form: it alone sums the gradient of an operand that the devices share.
    """
    meshes = (jax.typeof(array).sharding.mesh for array in arrays if isinstance(array, jax.Array))
    return any(mesh.manual_axes or mesh.explicit_axes for mesh in meshes)
