"""Giving the same thing to PyTorch and to the dialect, and comparing what comes back."""

import contextlib
import io
import warnings
from collections import Counter

import numpy as np
import torch as real

import vbtensor.torch as ours


def to_ours(x, seen=None):
    """PyTorch's values as the dialect's. A tensor keeps its strides, and one met twice stays one."""
    seen = {} if seen is None else seen
    if isinstance(x, real.Tensor):
        if id(x) not in seen:
            seen[id(x)] = x, _tensor(x)
        return seen[id(x)][1]
    if isinstance(x, real.dtype | real.memory_format | real.layout):
        return getattr(ours, str(x).removeprefix("torch."))
    if isinstance(x, real.device):
        return ours.device(str(x))
    if isinstance(x, real.Size):
        return ours.Size(x)
    if isinstance(x, real.nn.Module):
        real.save(x, file := io.BytesIO())
        return ours.load(io.BytesIO(file.getvalue()), weights_only=False)
    if isinstance(x, real.nn.utils.rnn.PackedSequence):
        return ours.nn.utils.rnn.PackedSequence(*to_ours(tuple(x), seen))
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(to_ours(item, seen) for item in x)
    if isinstance(x, dict):
        return {key: to_ours(item, seen) for key, item in x.items()}
    if getattr(x, "__module__", None) in ("torch.nn.functional", "torch._C._nn") and hasattr(x, "__name__"):
        return getattr(ours.nn.functional, x.__name__)
    return x


def _tensor(x):
    if x.layout != real.strided:
        raise NotImplementedError("a sparse tensor")
    plain = x.detach().resolve_conj().resolve_neg()
    flat = plain.as_strided([plain.untyped_storage().nbytes() // plain.itemsize], [1], 0)
    is_whole = plain.is_contiguous() and flat.numel() == plain.numel()
    made = ours.tensor(values(plain if is_whole else flat), dtype=to_ours(x.dtype))
    if not is_whole:
        made = made.as_strided(plain.shape, plain.stride(), plain.storage_offset()).detach()
    return made.requires_grad_(x.requires_grad)


def values(x):
    x = x.detach().resolve_conj().resolve_neg()
    return np.array((x.float() if "bfloat16" in str(x.dtype) else x).numpy(force=True))


def leaves(nest):
    if isinstance(nest, dict):
        nest = list(nest.values())
    return [leaf for item in nest for leaf in leaves(item)] if isinstance(nest, list | tuple) else [nest]


def mapped(function, nest):
    """The nest with `function` of each of PyTorch's tensors and dtypes."""
    if isinstance(nest, real.Tensor | real.dtype):
        return function(nest)
    if isinstance(nest, dict):
        return {key: mapped(function, item) for key, item in nest.items()}
    return type(nest)(mapped(function, item) for item in nest) if type(nest) in (list, tuple) else nest


def in_float64(nest):
    def widened(x):
        if isinstance(x, real.dtype):
            return real.float64 if x == real.float32 else x
        return x.detach().double().requires_grad_(x.requires_grad) if x.dtype == real.float32 else x

    return mapped(widened, nest)


def difference(wanted, got, tolerance, only_forms=False):
    """What differs between two nests, or None."""
    wanted, got = leaves(wanted), leaves(got)
    if len(wanted) != len(got):
        return f"{len(got)} results for {len(wanted)}"
    for i, (a, b) in enumerate(zip(wanted, got, strict=True)):
        if isinstance(a, real.Tensor) != isinstance(b, ours.Tensor) or (a is None) != (b is None):
            return f"result {i} is a {type(b).__name__}, not a {type(a).__name__}"
        if isinstance(a, real.Tensor):
            forms = [(tuple(x.shape), str(x.dtype)) for x in (a, b)]
            if forms[0] != forms[1]:
                return f"result {i} is {forms[1]}, not {forms[0]}"
            a, b = values(a), values(b)
        if a is None or only_forms:
            continue
        is_exact = np.asarray(a).dtype.kind not in "fc"
        if not (np.array_equal(a, b) if is_exact else np.allclose(b, a, tolerance, tolerance, True)):
            return f"result {i} is {np.ravel(b)[:6]}, not {np.ravel(a)[:6]}"
    return None


def gradients(torch, outputs, inputs, seeds):
    """Of the outputs that have a seed, for the inputs that require one."""
    pairs = [(y, seed) for y, seed in zip(leaves(outputs), seeds, strict=True) if seed is not None]
    sources = [x for x in leaves(inputs) if getattr(x, "requires_grad", False)]
    if not pairs or not sources:
        return []
    ys, seeds = zip(*pairs, strict=True)
    return list(torch.autograd.grad(ys, sources, seeds, materialize_grads=True))


def seeds_for(outputs):
    return [real.randn_like(y) if getattr(y, "requires_grad", False) else None for y in leaves(outputs)]


def judged(compare):
    """("equal", "refused", "raised" or "differs", the details) for `compare(wide)`, which gives a difference.

    What differs in float32 by more than 1e-4 is rounding only if it agrees in float64 to 1e-8.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            found = compare(False)
        except NotImplementedError as error:
            return "refused", str(error)
        except Exception as error:
            return "raised", f"{type(error).__name__}: {error}"
        if found is not None:
            with contextlib.suppress(Exception):  # with no float64 form, the first verdict stands
                found = found if compare(True) else None
    return ("equal", "") if found is None else ("differs", found)


def tally(verdicts):
    """(equal, refused, what went wrong)."""
    counts = Counter(kind for kind, _ in verdicts)
    wrong = [
        f"sample {i} {kind}: {text}"
        for i, (kind, text) in enumerate(verdicts)
        if kind in ("raised", "differs")
    ]
    return counts["equal"], counts["refused"], wrong
