"""A model's ops at one size, as a JAX program in which each op is one step, with its name and options."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive

from ..compiler.bodies import Body
from ..core import nests
from ..core.context import Mode, no_grad, x64
from ..core.op import Op
from ..core.tracing import users_line
from ..core.variable import Facade, Variable, wrap
from ..module import Module, as_native
from ..ops.creation import asarray, tensor
from ..ops.random import random_state_kept

Array = np.ndarray[Any, Any]

WHOLE_OP = Primitive("vbtensor_op")
WHOLE_OP.multiple_results = True
WHOLE_OP.def_abstract_eval(lambda *_, types, **__: [jax.core.ShapedArray(*each) for each in types])


def _noted(op: Op, arrays: list[Any], wide: bool) -> Any:
    results = op.result_types(arrays, wide)
    types = tuple((each.shape, each.dtype) for each in jax.tree.leaves(results))
    given = tuple(x is not None for x in arrays)
    operands = (x for x in arrays if x is not None)
    made = WHOLE_OP.bind(*operands, op=op, given=given, wide=wide, types=types, line=users_line())
    return tuple(made) if isinstance(results, tuple) else made[0]


class Trace(NamedTuple):
    """The program takes the arguments and then `held`, which has each array with its name, if any."""

    program: Any
    held: list[tuple[str | None, Array]]


class Subject:
    """A model and its example. `arrays` are the tensors in that, and `owners` the argument of each."""

    def __init__(self, model: Callable[..., Any], args: Any) -> None:
        if not callable(model):
            raise TypeError(f"export_onnx: the first argument is a {type(model).__name__}; give the model.")
        self._model = as_native(model)
        owner = as_native(getattr(model, "__self__", model))
        self._module = owner if isinstance(owner, Module) else Module()
        self._leaves: list[Any] = []
        self._structures, self._places, self.owners = [], [], []
        for number, argument in enumerate(args if isinstance(args, tuple) else (args,)):
            first = len(self._leaves)
            self._structures.append(nests.flatten(_natively(argument), self._leaves))
            for place in range(first, len(self._leaves)):
                if hasattr(self._leaves[place], "shape") and not np.isscalar(self._leaves[place]):
                    self._places.append(place)
                    self.owners.append(number)
        if not self._places:
            raise TypeError("export_onnx: args holds no tensor. Give the example inputs as a tuple of them.")
        self.arrays = [asarray(self._leaves[place]).numpy() for place in self._places]
        self._names = {id(x): name for name, x in reversed(self._module.state_dict(keep_vars=True).items())}
        self._values: dict[int, tuple[Variable, Array]] = {}

    def argument_names(self) -> list[str]:
        """As the model calls them."""
        model = self._model._stands_for() if isinstance(self._model, Module) else self._model
        names: list[str] = []
        with contextlib.suppress(ValueError):  # a function written in C
            parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
            names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        return [names[owner] if owner < len(names) else "input" for owner in self.owners]

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self._module.modules()]
        try:
            self._module.eval()
            with no_grad():
                yield
        finally:
            for module, mode in modes:
                module.training = mode

    def _call(self, *tensors: Any) -> list[Any]:
        given = dict(zip(self._places, tensors, strict=True))
        leaves = (given.get(place, leaf) for place, leaf in enumerate(self._leaves))
        results: list[Any] = []
        returned = self._model(*(nests.unflatten(each, leaves) for each in self._structures))
        nests.flatten(_natively(returned), results)
        results = [y for y in results if y is not None]
        if not results or not all(isinstance(y, Variable) for y in results):
            kinds = [type(y).__name__ for y in results]
            raise TypeError(f"export_onnx: the model must return tensors, and it returns {kinds}.")
        return results

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        with random_state_kept():
            return [y.numpy() for y in self._call(*map(tensor, arrays))]

    def trace(self, shapes: Sequence[tuple[int, ...]]) -> Trace:
        types = [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, self.arrays, strict=True)]
        try:
            with Mode(exporter=_noted):
                body = Body(self._call, [wrap(each) for each in types])
        except RuntimeError as error:
            if "needs the values" not in str(error) and "depends on values" not in str(error):
                raise
            raise ValueError(
                "export_onnx: the model reads a tensor's values in Python, which a file would freeze: "
                f"{str(error).partition(', and while')[0].rstrip('.')}. To choose, use vb.where or vb.cond."
            ) from error
        if body.written:
            name = self._names.get(id(body.inputs[body.written[0]]))
            deed = f"changes {name}" if name else "draws random numbers or changes a tensor"
            raise ValueError(
                f"export_onnx: the model {deed}, "
                "which a file cannot. Put it in evaluation mode, and pass noise and state as arguments."
            )
        for x in body.inputs:
            if id(x) not in self._values:
                self._values[id(x)] = x, np.asarray(x._read())
        held = [(self._names.get(id(x)), self._values[id(x)][1]) for x in body.inputs]
        held += [(None, np.asarray(x)) for x in body.constants]
        types += [jax.ShapeDtypeStruct(x.shape, x.dtype) for _, x in held]
        with x64(body.wide):
            return Trace(jax.make_jaxpr(lambda *arrays: body.pure(arrays)[0][0])(*types), held)


def _natively(nest: Any) -> Any:
    """With the library's tensors for an edge's. As a nest, one of those shows its inner layout."""
    if isinstance(nest, Facade):
        return nest._native()
    if isinstance(nest, dict):
        return {key: _natively(each) for key, each in nest.items()}
    if isinstance(nest, tuple | list):
        return getattr(type(nest), "_make", type(nest))(map(_natively, nest))
    return nest
