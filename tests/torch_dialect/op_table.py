"""PyTorch's own table of ops, `op_db`, with each float32 sample run through both sides."""

import functools
import operator
import types

import jax
import torch as real
from torch.testing._internal.common_methods_invocations import op_db

import vbtensor.torch as ours

from .peer import difference, gradients, in_float64, judged, leaves, seeds_for, tally, to_ours

# Their values are random or undefined, so only shapes and dtypes can agree. They do not count as equal.
RANDOM = {
    "bernoulli", "cauchy", "empty", "empty_like", "exponential", "geometric", "log_normal", "multinomial",
    "new_empty", "nn.functional.alpha_dropout", "nn.functional.dropout", "nn.functional.dropout2d",
    "nn.functional.dropout3d", "nn.functional.feature_alpha_dropout", "nn.functional.rrelu", "normal",
    "rand_like", "randint", "randint_like", "randn", "randn_like", "resize_", "resize_as_", "uniform",
}  # fmt: skip


def _vectors(result):
    """Each is fixed only up to its sign, and those that complete a basis not even so."""
    u, values, v = result
    return u[..., : values.shape[-1]].abs(), values, v[..., : values.shape[-1], :].abs()


_UNIQUE_PART = {
    "linalg.svd": _vectors,
    "svd": lambda result: _vectors((*result[:2], result[2].mT)),
    "linalg.eigh": lambda result: (result[0], result[1].abs()),
    "linalg.eig": lambda result: (result[0], result[1].abs()),
}
OPS = {
    ".".join(filter(None, [op.name, op.variant_test_name])): op
    for op in op_db
    if real.float32 in op.supported_dtypes("cpu") and not op.name.startswith(("torch.", "jiterator"))
    if op.name.startswith("__") or not op.name.startswith("_")
}


def _counterpart(op):
    """The table wraps some ops in a function of its own, which then gets the dialect as its `torch`."""
    function = op.op
    if str(getattr(function, "__module__", "")).startswith("torch.testing"):
        names = function.__globals__ | {"torch": ours, "wrapper_set_seed": lambda f, *a, **k: f(*a, **k)}
        return types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    is_method = getattr(real.Tensor, op.name, None) is function or op.name.endswith("_")
    return operator.attrgetter(f"Tensor.{op.name}" if is_method else op.name)(ours)


def _compare(op, sample, wide):
    given = [sample.input, *sample.args], sample.kwargs
    given = in_float64(given) if wide else given
    inputs, tolerance = to_ours(given), 1e-8 if wide else 1e-4
    got, wanted = _counterpart(op)(*inputs[0], **inputs[1]), op.op(*given[0], **given[1])
    if op.name in RANDOM or (sample.kwargs.get("dropout_p") and sample.kwargs.get("training", True)):
        return difference(wanted, got, tolerance, only_forms=True)
    if (
        op.name == "nn.functional.multi_head_attention_forward"
        and sample.args[9]
        and sample.kwargs.get("training", True)
    ):
        return difference(wanted, got, tolerance, only_forms=True)
    forms = difference(wanted, got, tolerance, only_forms=True)
    wanted, got = map(_UNIQUE_PART.get(op.name, lambda result: result), (wanted, got))
    if found := forms or difference(wanted, got, tolerance):
        return found
    if not op.supports_autograd:
        return None
    seeds = seeds_for(wanted)
    try:
        slopes = gradients(real, wanted, given, seeds)
    except (RuntimeError, NotImplementedError):  # PyTorch has none for this sample
        return None
    if any(seed is not None and not y.requires_grad for y, seed in zip(leaves(got), seeds, strict=True)):
        return "a result has no gradient"
    found = difference(slopes, gradients(ours, got, inputs, to_ours(seeds)), tolerance)
    return found and f"gradient: {found}"


def outcome(name):
    """(samples that are equal, samples that are refused, what went wrong)."""
    op = OPS[name]
    jax.clear_caches()  # or the programs of all these samples would fill the memory
    real.manual_seed(0)
    samples = list(op.sample_inputs("cpu", real.float32, requires_grad=op.supports_autograd))
    try:
        _counterpart(op)
    except AttributeError:
        return 0, len(samples), []
    return tally([judged(functools.partial(_compare, op, sample)) for sample in samples])
