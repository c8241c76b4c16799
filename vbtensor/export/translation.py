"""From a trace to a drawing, step by step."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from ..core.context import Mode, x64
from ..core.op import Op
from .drawing import BODY, Drawing, Value
from .primitives import PRIMITIVES
from .rules import RULES, TWINS
from .tracing import WHOLE_OP, Trace

_LITERAL: Any = Literal
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat", "remat2"}


def drawn(trace: Trace) -> Drawing:
    d, types = Drawing(), trace.program.in_avals
    arguments = [d.new(each.shape, each.dtype) for each in types[: len(types) - len(trace.held)]]
    held = [d.given(array, name) for name, array in trace.held]
    results = _steps(d, trace.program, [*arguments, *held], None)
    for y in results:
        if isinstance(y, Exception):
            raise y
    d.inputs, d.outputs = (
        [x.name for x in arguments],
        [d.add("Identity", [y], y.shape, y.dtype).name for y in results],
    )
    d.tidy()
    return d


def _steps(d: Drawing, program: Any, operands: Sequence[Any], source: str | None) -> list[Any]:
    """A step that has no form gives its error as its results, which matters only if those are used."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(d.given, constants), *operands], strict=True))

    def value(x: Any) -> Any:
        return d.given(np.asarray(x.val).astype(x.aval.dtype)) if type(x) is _LITERAL else values[x]

    for step in jaxpr.eqns:
        inputs = list(map(value, step.invars))
        here = d.source = _source(step) if step.primitive is WHOLE_OP or source is None else source
        results: Any = [x for x in inputs if isinstance(x, Exception)][:1] * len(step.outvars)
        try:
            if not results or step.primitive.name in _CALLS:
                results = _step(d, step, inputs, here)
                results = [
                    y if isinstance(y, Exception) else d.cast(y, made.aval.dtype)
                    for y, made in zip(
                        [results] if isinstance(results, Value) else results, step.outvars, strict=True
                    )
                ]
        except NotImplementedError as error:
            refusal = NotImplementedError(f"export_onnx: {here} has no form in ONNX, as it needs {error}.")
            results = [refusal] * len(step.outvars)
        values |= zip(step.outvars, results, strict=True)
    return list(map(value, jaxpr.outvars))


def _source(step: Any) -> str:
    module = f" in {stack}" if (stack := str(step.source_info.name_stack)) else ""
    if step.primitive is WHOLE_OP:
        return f"{step.params['op'].name}{module} ({step.params['line']})"
    return f"{step.params.get('name', step.primitive.name)}{module}"


def _step(d: Drawing, step: Any, inputs: list[Any], source: str) -> Any:
    name, options = step.primitive.name.replace("-", "_"), step.params
    if any(jnp.issubdtype(x.aval.dtype, jnp.complexfloating) for x in (*step.invars, *step.outvars)):
        raise NotImplementedError("complex numbers")
    if step.primitive is WHOLE_OP:
        op, rest = options["op"], iter(inputs)
        operands = [next(rest) if is_given else None for is_given in options["given"]]
        if op.kernel in RULES and (
            results := RULES[op.kernel](d, step.outvars[0].aval, *operands, **op.options)
        ):
            return results
        types = tuple(x.aval for x in step.invars)
        return _steps(d, _formula(op, options["given"], types, options["wide"]), inputs, source)
    if name in _CALLS:
        return _steps(d, options.get("jaxpr") or options["call_jaxpr"], inputs, source)
    if name == "cond":
        return _branches(d, options["branches"], inputs, source)
    if name == "scan":
        return _loop(d, step, inputs, source)
    if name not in PRIMITIVES:
        raise NotImplementedError(f"JAX's {name}")
    return PRIMITIVES[name](d, *inputs, **options)


@functools.lru_cache(maxsize=1024)
def _formula(op: Op, given: tuple[bool, ...], types: tuple[Any, ...], wide: bool) -> Any:
    def formula(*arrays: Any) -> Any:
        rest = iter(arrays)
        return TWINS.get(op.kernel, op.kernel)(
            *(next(rest) if each else None for each in given), **op.options
        )

    with x64(wide), Mode(plain_forms=True):
        return jax.make_jaxpr(formula)(*types)


def _branches(d: Drawing, branches: Any, inputs: list[Any], source: str) -> Any:
    """All of them are computed, unless the choice is fixed."""
    which, *operands = inputs
    if (known := d.number(which)) is not None:
        return _steps(d, branches[known], operands, source)
    results = zip(*(_steps(d, branch, operands, source) for branch in branches), strict=True)
    errors_first: Any = ([*(y for y in cases if isinstance(y, Exception)), cases][0] for cases in results)
    return [y if isinstance(y, Exception) else PRIMITIVES["select_n"](d, which, *y) for y in errors_first]


def _loop(d: Drawing, step: Any, inputs: list[Any], source: str) -> Any:
    """It also goes through a count, which gives a loop without inputs its length."""
    options, body = step.params, step.params["jaxpr"]
    jaxpr = getattr(body, "jaxpr", body)
    moving = sum(a.aval.ndim != b.aval.ndim for a, b in zip(step.invars, jaxpr.invars, strict=True))
    carried = sum(a.aval.ndim == b.aval.ndim for a, b in zip(step.outvars, jaxpr.outvars, strict=True))
    fixed = len(inputs) - moving - carried
    names = [d.held(x) for x in (*inputs[fixed:], d.iota((options["length"],), 0))]
    inner = [d.new(x.aval.shape, x.aval.dtype) for x in jaxpr.invars[fixed:]]
    d.add_several(BODY, [], [*inner, d.new((), "int64")])
    results = _steps(d, body, [*inputs[:fixed], *inner], source)
    if errors := [y for y in results if isinstance(y, Exception)]:
        d.add_several("Scan", [], [], results=[])
        return errors[:1] * len(results)
    made = [d.add("Identity", [y], y.shape, y.dtype).name for y in results]
    outputs, back = [d.new(y.aval.shape, y.aval.dtype) for y in step.outvars], int(options["reverse"])
    directions = {
        "scan_input_directions": [back] * (moving + 1),
        "scan_output_directions": [back] * (len(made) - carried),
    }
    directions = {key: each for key, each in directions.items() if each}
    return d.add_several("Scan", names, outputs, results=made, num_scan_inputs=moving + 1, **directions)
